"""Kills runs at random moments, and compares what they end with to an unbroken run.

python -m tests.soak --kills 200
"""

import argparse
import csv
import json
import os
import random
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp

from tests.processes import Started, succeed
from tests.samples import HF, photo


def write_stream(path, images):
    pixels = np.stack([photo(seed, 16, 16) for seed in range(images)])
    np.savez(path, images=pixels, labels=np.arange(images) % 12)
    return path


def assert_same_run(folder, expected, tolerance=1e-4):
    """Device counts sum in other orders, so the numbers may differ in their last digits."""
    for table, inexact in (("predictions", {"confidence"}), ("steps", {"loss", "grad_norm"})):
        ours, theirs = (
            list(csv.DictReader((run / f"{table}.csv").read_text("utf-8").splitlines()))
            for run in (folder, expected)
        )
        for name in theirs[0]:
            columns = [[row[name] for row in rows] for rows in (ours, theirs)]
            if name in inexact:
                numbers = [[float(cell or "nan") for cell in column] for column in columns]
                np.testing.assert_allclose(*numbers, atol=tolerance)
            else:
                assert columns[0] == columns[1], name
    assert {path.name for path in folder.iterdir()} == {path.name for path in expected.iterdir()}
    ours, theirs = (json.loads((run / "result.json").read_text()) for run in (folder, expected))
    for key in ("images", "error", "segments", "unreadable", "fingerprints"):
        assert ours[key] == theirs[key], key
    if (expected / "params").exists():
        params = [ocp.PyTreeCheckpointer().restore(run / "params") for run in (folder, expected)]
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=tolerance), *params)


def _half_written(folder):
    with suppress(FileNotFoundError):
        return any(path.name.startswith(".partial-") for path in folder.iterdir())
    return False


def _stamp(path):
    with suppress(FileNotFoundError):
        return path.stat().st_mtime_ns
    return None


def _wait_for_a_moment(started, out, rng):
    """Most of a start is loading, so most kills wait for the first checkpoint."""
    checkpoint = out / ".unfinished" / "checkpoint.npz"
    before, kind = _stamp(checkpoint), rng.choice(["loading", "stepping", "saving", "saving"])
    if kind == "loading":
        started.process.join(rng.uniform(0, 1.5))
        return
    was_publishing = _half_written(out)

    def has_moved():
        time.sleep(0.002)
        return _stamp(checkpoint) != before or (_half_written(out) and not was_publishing)

    started.until(has_moved)
    time.sleep(rng.uniform(0, 0.06))
    if kind == "saving":
        started.until(lambda: _half_written(checkpoint.parent) or _half_written(out))


def soak(folder, kills, images, seed=0, device_counts=(1, 2, 3, 4)):
    """Returns how many kills fell where, and how many runs were compared."""
    rng, counts = random.Random(seed), Counter()
    inputs = ["--data", write_stream(folder / "stream.npz", images), "--model", HF]
    succeed([Started(["collect", *inputs, "--out", folder / "stats"], folder / "log")])
    command = ["adapt", *inputs, "--stats", folder / "stats", "--corrupt", "gaussian_noise:5"]
    command += ["--method", "attent+tent", "--batch-size", 7, "--lr", 0.01]
    succeed([Started([*command, "--out", folder / "unbroken"], folder / "log")])

    while counts["kills"] < kills:
        out, status = folder / f"run{counts['runs']}", None
        while status != 0:
            words = [*command, "--out", out, "--checkpoint-every", rng.randint(1, 3)]
            started = Started(words, folder / "log", devices=rng.choice(device_counts))
            if counts["kills"] < kills:
                _wait_for_a_moment(started, out, rng)
                started.process.kill()
            status = started.status()
            assert status in (0, -9), started.stderr
            if status:
                counts["kills"] += 1
                counts["in a save"] += _half_written(out / ".unfinished")
                counts["in the last writing"] += _half_written(out)
        assert_same_run(out, folder / "unbroken")
        counts["runs"] += 1
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--images", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{temporary}/compiled"
        found = soak(Path(temporary), options.kills, options.images, options.seed)
    print("Each run ended as the unbroken one did:", dict(found))
