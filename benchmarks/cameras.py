"""Measures an `Adapter` that is left running.

python benchmarks/cameras.py latency --data PHOTOS [--model M --stats STATS]
python benchmarks/cameras.py streams --data PHOTOS     # the memory of each further stream
python -m benchmarks.cameras soak                      # a tiny model: memory, and 50 kills

PHOTOS are ImageNet's, in class folders.
"""

import argparse
import gc
import multiprocessing
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import psutil

from attent_jax import Adapter
from attent_jax.assembly.images import open_images
from attent_jax.core.resize import PAPER_RESIZE
from attent_jax.core.settings import DEFAULT_MODEL, DataSettings
from attent_jax.data.batches import load_batches
from attent_jax.data.corruptions.catalogue import parse_corruption
from attent_jax.data.labels.matching import match_labels

SHIFTS = ("gaussian_noise:5", "defocus_blur:5", "fog:5")
FRAMES, KILLS = 100_000, 50


def megabytes():
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def feeds(data, count):
    opened = open_images(data, DataSettings(limit=count), list(map(parse_corruption, SHIFTS)))
    batches = list(load_batches(opened.segments(224, PAPER_RESIZE), count))
    to_class = match_labels(opened.datasets[0], None, 1000)
    return [batch.images for batch in batches], np.array(list(map(to_class, batches[0].labels)))


def make(options, **settings):
    return Adapter(options.model, stats=options.stats, recipe="auto", preprocess="none", **settings)


def timed(stream, image, due):
    """Counts from when the frame was due, so that waiting behind an earlier one counts too."""
    time.sleep(max(due - time.perf_counter(), 0))
    return stream.predict(image).index, time.perf_counter() - due


def latency(options):
    images, labels = feeds(options.data, options.images)
    with make(options, background=True) as adapter:
        adapter.warm_up()
        idle = [
            timed(adapter.stream(f"idle {n // 15}"), images[0][n], time.perf_counter())[1]
            for n in range(30)
        ]
        usual, start = np.median(idle), time.perf_counter() + 0.5

        def serve(number):
            stream, dues = (
                adapter.stream(SHIFTS[number]),
                start + 2 * usual * (3 * np.arange(len(labels)) + number),
            )
            return [timed(stream, *each) for each in zip(images[number], dues, strict=True)]

        with ThreadPoolExecutor(3) as threads:
            answers, seconds = np.array(list(threads.map(serve, range(3)))).transpose(2, 0, 1)
        status = [adapter.status[name] for name in SHIFTS]
    median, p99 = np.percentile(seconds, [50, 99])
    print(
        f"idle {usual:.3f} s; at {0.5 / usual:.1f} a second: median {median:.3f}, 99th percentile",
        f"{p99:.3f} ({p99 / usual:.1f} times), worst {seconds.max():.3f}; learnt from",
        f"{sum(x.learnt for x in status)}, dropped {sum(x.dropped for x in status)} ",
        f"of {answers.size}; accuracy {np.mean(answers == labels):.1%}",
        flush=True,
    )
    if options.compare:
        blocking = make(options)
        for name in ("blocking", "unadapted"):
            streams = [blocking.stream(f"{name} {n}") for n in range(3)]
            for stream in streams * (name == "unadapted"):
                stream.freeze()
            found = [
                [x.index for x in s.predict_each(own)]
                for s, own in zip(streams, images, strict=True)
            ]
            print(f"{name}: accuracy {np.mean(np.array(found) == labels):.1%}", flush=True)


def streams(options):
    images, _ = feeds(options.data, 31)
    compiled, sizes = [], []
    with make(options, background=True) as adapter:
        adapter.warm_up()
        jax.monitoring.register_event_duration_secs_listener(
            lambda name, *_, **__: compiled.append("backend_compile" in name)
        )
        for number in range(5):
            list((stream := adapter.stream(str(number))).predict_each(images[number % 3]))
            while not stream.status.learnt:
                time.sleep(0.1)
            now = stream._feed.now()
            own = sum(x.nbytes for x in jax.tree.leaves((now.state, now.waiting))) / 1e6
            sizes.append(round(megabytes()))
    print(f"{own:.1f} MB of arrays a stream; the process: {sizes}; {sum(compiled)} compiled")


def tiny_adapter(world, **settings):
    return Adapter(world.model, stats=world.stats, recipe="auto", background=True, **settings)


def serve_until_killed(world, folder, images, is_up):
    adapter = tiny_adapter(world, autosave=folder, autosave_every=0.01)
    adapter.warm_up()
    is_up.set()
    for number in range(10**9):
        adapter.stream("abc"[number % 3]).predict(images[number % len(images)])


def soak(_):
    from tests.world import dimmed, glared, make_world, scenes

    folder, clean = Path(tempfile.mkdtemp()), scenes(256)
    world, sizes = make_world(folder), []
    images = np.concatenate([dimmed(clean), clean, glared(clean)])
    with tiny_adapter(world, autosave=folder / "long", autosave_every=1) as adapter:
        adapter.warm_up()
        for number in range(FRAMES):
            adapter.stream("abc"[number % 3]).predict(images[number % len(images)])
            sizes += [round(megabytes())] if (number + 1) % 10_000 == 0 else []
        print(f"MB after each 10,000 frames: {sizes}; {adapter.status['a']}", flush=True)

    context, rng, answered = multiprocessing.get_context("forkserver"), np.random.default_rng(0), 0
    context.set_forkserver_preload(["attent_jax.api.adapter", "orbax.checkpoint"])
    for _ in range(KILLS):
        is_up, state = context.Event(), folder / "killed"
        process = context.Process(target=serve_until_killed, args=(world, state, images, is_up))
        process.start()
        assert is_up.wait(300)
        time.sleep(rng.uniform(0.2, 0.8))
        process.kill()
        process.join()
        with tiny_adapter(world, autosave=state) as restarted:
            saved = [feed.now() for feed in restarted._service.feeds()]
        assert all(x.answered == x.learnt + x.dropped + len(x.waiting) for x in saved)
        before, answered, files = answered, sum(x.answered for x in saved), list(state.iterdir())
        assert before <= answered and len(files) <= 4, files
    print(f"{KILLS} kills: every restart was whole, with {len(files)} files and {answered} answers")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["latency", "streams", "soak"])
    parser.add_argument("--data")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--stats")
    parser.add_argument("--images", type=int, default=256, help="for each stream")
    parser.add_argument("--compare", action="store_true", help="also without the background")
    given = parser.parse_args()
    {"latency": latency, "streams": streams, "soak": soak}[given.work](given)
