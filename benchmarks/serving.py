"""Measures `attent serve` over HTTP, on loopback. Each figure is added to --out as it is found.

python -m benchmarks.serving speed --data PHOTOS --model M --stats STATS  # latency, throughput
python -m benchmarks.serving gain --data PHOTOS --model M --stats STATS   # shifts at half load
python -m benchmarks.serving rivals --data PHOTOS --model M --stats STATS # for the gain
python -m benchmarks.serving soak                                         # memory, tiny model
python -m benchmarks.serving kills                                        # 30 kills, tiny model
python -m benchmarks.serving reopening                                    # 2,000 streams

PHOTOS are ImageNet's, in class folders. Run `speed` and `gain` on a machine that does nothing else.
"""

import argparse
import http.client
import io
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from attent_jax import Adapter
from attent_jax.api.teaching import digest_of
from attent_jax.assembly.images import open_images
from attent_jax.cli.main import main as attent
from attent_jax.core.settings import DataSettings
from attent_jax.data.batches import load_batches
from attent_jax.data.corruptions.catalogue import parse_corrupt_flag
from attent_jax.data.labels.matching import match_labels
from attent_jax.models.load import load_checkpoint
from attent_jax.stored.adapters import header_in_autosave

CLIENTS, KILLS = 8, 30


def record(options, **figures):
    print(line := json.dumps(figures), flush=True)
    with Path(options.out).open("a") as file:
        file.write(line + "\n")


def as_file(image):
    Image.fromarray(image).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


class Client:
    def __init__(self, port):
        self._connection = http.client.HTTPConnection("127.0.0.1", port)

    def ask(self, path, body=None):
        self._connection.request("GET" if body is None else "POST", path, body)
        response = self._connection.getresponse()
        answer = json.loads(response.read())
        assert response.status == 200, answer
        return answer

    def predict(self, file, stream):
        return self.ask(f"/predict?stream={stream}", file)


@contextmanager
def server(model, stats, *flags, state=None):
    """Yields the port and the process, once it is warm."""
    with tempfile.TemporaryDirectory() as folder:
        words = ["serve", "--model", model, "--stats", stats, "--state", state or folder, *flags]
        command = [sys.executable, "run.py", *map(str, words), "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                ready = next(line for line in process.stdout if line.startswith("Ready"))
                yield int(re.search(r":(\d+)", ready)[1]), process
            finally:
                process.terminate()
                process.wait()


def seconds_of(call, *arguments):
    started = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - started


def speed(options):
    photos = sorted(Path(options.data).rglob("*.*"))
    files = [photo.read_bytes() for photo in photos[:: len(photos) // options.images]]
    _latency(options, files[:90])
    _throughput(options, files)


def _latency(options, files):
    """The two take turns. A stream gets 15 images, so that neither's steps slow the other."""
    adapter = Adapter(options.model, stats=options.stats, background=True)
    with adapter, server(options.model, options.stats) as (port, _):
        adapter.predict(files[0])
        client, direct, served = Client(port), [], []
        for number, file in enumerate(files):
            direct.append(seconds_of(adapter.stream(str(number // 15)).predict, file))
            served.append(seconds_of(client.predict, file, number // 15))
        learning = [seconds_of(client.predict, file, "one") for file in files]
    direct, served, learning = map(np.median, (direct, served, learning))
    record(
        options, direct=direct, served=served, ratio=served / direct, with_steps=learning / direct
    )


def _throughput(options, files):
    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "data")).mkdir()
        for number, file in enumerate(files):
            (data / f"{number}.jpg").write_bytes(file)
        words = ["adapt", "--method", "source", "--model", options.model, "--data", str(data)]
        attent([*words, "--out", f"{folder}/compiling", "--limit", "64"])
        attent([*words, "--out", f"{folder}/run", "--limit", str(len(files) // 64 * 64)])
        rate = json.loads(Path(folder, "run/result.json").read_text())["images_per_second"]

    def send(number):
        client = Client(port)
        for file in files[number::CLIENTS]:
            client.predict(file, number)

    source = ("--method", "source")
    with (
        server(options.model, options.stats, *source) as (port, _),
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        served = len(files) / seconds_of(lambda: list(pool.map(send, range(CLIENTS))))
    record(options, adapt_rate=rate, served_rate=served, share=served / rate)


def _shifted_streams(options):
    reading = DataSettings(limit=options.images, seed=options.seed)
    opened = open_images(options.data, reading, parse_corrupt_flag(options.corrupt))
    checkpoint = load_checkpoint(options.model)
    batches = list(load_batches(opened.segments_for(checkpoint), options.images))
    to_class = match_labels(opened.datasets[0], None, 1000)
    return [batch.images for batch in batches], np.array(list(map(to_class, batches[0].labels)))


def gain(options):
    streams, labels = _shifted_streams(options)
    files = [list(map(as_file, images)) for images in streams]

    def send(number):
        """Counts from when an image was due, so that waiting behind an earlier one counts too."""
        client, found = Client(port), []
        for turn, file in enumerate(files[number]):
            due = start + 2 * idle * (len(files) * turn + number)
            time.sleep(max(due - time.perf_counter(), 0))
            found.append((client.predict(file, number)["index"], time.perf_counter() - due))
        return found

    flags = ("--preprocess", "none", *options.flags.split())
    with server(options.model, options.stats, *flags) as (port, _), ThreadPoolExecutor() as pool:
        client = Client(port)
        times = [
            seconds_of(client.predict, x, f"idle{n // 7}") for n, x in enumerate(files[0][:210])
        ]
        # A shared host has slow spells, which would make the load lighter than half.
        idle = np.median(np.reshape(times[: len(times) // 10 * 10], (-1, 10)), axis=1).min()
        start = time.perf_counter() + 0.5
        answers, seconds = np.array(list(pool.map(send, range(len(files))))).transpose(2, 0, 1)
        steps = [len(each["steps"]) for each in Client(port).ask("/streams")["streams"][:3]]
    median, p99 = np.percentile(seconds, [50, 99]) / idle
    accuracies = np.mean(answers == labels, axis=1).tolist()
    record(
        options,
        flags=options.flags,
        idle=idle,
        median=median,
        p99=p99,
        steps=steps,
        served=np.mean(accuracies),
        each=accuracies,
    )


def rivals(options):
    """The accuracy on the same streams with no adapting, and with steps that answers wait for."""
    streams, labels = _shifted_streams(options)
    for name, method in {"blocking": "auto", "unadapted": "source"}.items():
        adapter = Adapter(options.model, stats=options.stats, method=method, preprocess="none")
        found = [
            [x.index for x in adapter.stream(str(n)).predict_each(own)]
            for n, own in enumerate(streams)
        ]
        record(options, **{name: np.mean(np.array(found) == labels)})


def _tiny_world():
    from tests.world import dimmed, glared, make_world, scenes

    clean, world = scenes(512), make_world(Path(tempfile.mkdtemp()))
    return world, np.concatenate([dimmed(clean), clean, glared(clean)])


def soak(options):
    (world, images), sizes = _tiny_world(), []
    files = list(map(as_file, images))

    def send(number):
        client = Client(port)
        for turn in range(options.requests // 40):
            answer = client.predict(files[(len(sizes) * 400 + turn) % len(files)], number)
        client.ask("/label", json.dumps({"id": answer["id"], "label": answer["index"]}))

    with server(*world) as (port, process), ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            list(pool.map(send, range(4)))
            sizes.append(round(psutil.Process(process.pid).memory_info().rss / 1e6))
    record(options, requests=options.requests, megabytes_after_each_tenth=sizes)


def kills(options):
    """Each restart must hold every label that was acknowledged before, with its class."""
    (world, images), rng, numbers = _tiny_world(), np.random.default_rng(0), count()
    acknowledged, state = {}, Path(tempfile.mkdtemp())

    def send(stream, has_one):
        client = Client(port)
        with suppress(OSError, http.client.HTTPException):
            while True:
                image = images[(number := next(numbers)) % len(images)]
                answer = client.predict(as_file(image), stream)
                if number % 4 == 0:
                    label = int(image.sum() % 24)
                    client.ask("/label", json.dumps({"id": answer["id"], "label": label}))
                    acknowledged[stream, digest_of(image)] = label
                    has_one.set()

    lost = set()
    for _ in range(KILLS):
        flags, has_one = options.flags.split(), threading.Event()
        with server(*world, *flags, state=state) as (port, process), ThreadPoolExecutor(3) as pool:
            senders = [pool.submit(send, stream, has_one) for stream in "abc"]
            has_one.wait(60)
            time.sleep(rng.uniform(0, 0.6))
            process.kill()
            for sender in senders:
                sender.result()
        saves = [header_in_autosave(file) for file in state.glob("*.npz")]
        stored = {x["stream"]: x.get("taught", {}).get("labels", {}) for x in saves}
        lost |= {key for key, x in acknowledged.items() if stored.get(key[0], {}).get(key[1]) != x}
    record(options, kills=KILLS, acknowledged=len(acknowledged), lost=len(lost))


def reopening(options):
    (world, images), state = _tiny_world(), tempfile.mkdtemp()

    def opened():
        return Adapter(
            world.model, stats=world.stats, autosave=state, autosave_every=3600, max_streams=2000
        )

    adapter = opened()
    for number in range(2000):
        adapter.stream(str(number)).predict(images[0])
    closing = seconds_of(adapter.close)
    record(options, streams=2000, closing=closing, opening=seconds_of(opened))


if __name__ == "__main__":
    works = {work.__name__: work for work in (speed, gain, rivals, soak, kills, reopening)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=works)
    for name in ("--data", "--model", "--stats"):
        parser.add_argument(name)
    parser.add_argument("--out", default="serving.jsonl")
    parser.add_argument("--images", type=int, default=256, help="for each stream")
    parser.add_argument("--corrupt", default="gaussian_noise:5,defocus_blur:5,fog:5")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--requests", type=int, default=50_000)
    parser.add_argument("--flags", default="", help="further ones for the server")
    given = parser.parse_args()
    works[given.work](given)
