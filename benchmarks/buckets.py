"""Counts the real gcsfs's requests to an emulator, and times the loader against a slow one.

python -m benchmarks.buckets PHOTOS      # ImageNet's, in class folders
"""

import multiprocessing
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

from attent_jax.assembly.images import open_images
from attent_jax.core.resize import PAPER_RESIZE
from attent_jax.core.settings import DataSettings
from attent_jax.data.batches import load_batches
from tests import samples
from tests.emulator import BUCKET, Emulator, use_emulator
from tests.processes import start_hosts, succeed

DELAY, IMAGES = 0.05, 3000


def count_requests(emulator, photos, folder):
    tensors = samples.random_hf_tensors(classes=1000)
    model = samples.save_npz(folder / "tiny.npz", samples.to_google_layout(tensors, heads=2))
    words = ["evaluate", "table2", "--model", f"vit-b16={model}", "--data", f"imagenet-c={photos}"]
    words += ["--method", "source", "--corruption", "none", "--limit", 64]

    def counted(name, *flags):
        emulator.requests.clear()
        prepare = partial(use_emulator, emulator.address)
        succeed(
            start_hosts(
                folder, 2, [*words, "--out", f"gs://{BUCKET}/{name}", *flags], prepare=prepare
            )
        )
        compiled = emulator.count(under=f"{name}/.compiled")
        lists, data = emulator.count("list", "photos"), emulator.count(under="photos")
        return Counter(lists=lists, images=data - lists, out=emulator.count(under=name) - compiled)

    two, six = counted("two", "--seed", "0,1"), counted("six", "--seed", "0,1,2,3,4,5")
    again = counted("six", "--seed", "0,1,2,3,4,5")
    print(f"On two hosts, two cells: {dict(two)}. Six: {dict(six)}. Again: {dict(again)}")
    reads = six["images"] + six["lists"] - two["images"] - two["lists"]
    print(f"An image takes {reads / 4 / 64:.1f} requests")
    print(f"A cell takes {(six['out'] - two['out']) / 4:.0f}", flush=True)


def print_rate(address, data):
    use_emulator(address)
    segments = open_images(data, DataSettings()).segments(224, PAPER_RESIZE)
    segments *= -(-IMAGES // len(segments[0].order))
    started = time.perf_counter()
    count = sum(len(batch.ids) for batch in load_batches(segments, 64))
    print(f"{data}: {count / (time.perf_counter() - started):.0f} images a second", flush=True)


if __name__ == "__main__":
    server, local = Emulator(), sys.argv[1]
    remote = server.upload(Path(local), "photos")
    if "--no-counts" not in sys.argv:
        count_requests(server, remote, Path(tempfile.mkdtemp()))
    server.delay = DELAY
    for place in (local, remote) * ("--no-rates" not in sys.argv):
        loader = multiprocessing.get_context("spawn").Process(
            target=print_rate, args=(server.address, place)
        )
        loader.start()
        loader.join()
