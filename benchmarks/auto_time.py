"""Times the auto recipe against the source model, and updates `results/auto_time.csv`.

    python benchmarks/auto_time.py --data DATA --work WORK

The folders are those of `auto.py`. Run nothing beside it. The two methods take turns on each batch,
so a busy moment slows both. Compiling is not counted.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
from auto import Runner
from results import write_table

from attent_jax import Batch

STREAMS = ("shuffled gaussian_noise:5 512", "shuffled clean 128")
METHODS = ("source", "auto")


def timed(runner, stream):
    batches = [Batch.of(images) for images, _ in runner.streams.batches(stream, 16)]
    states, steps, seconds = {}, {}, np.zeros((len(batches), len(METHODS)))
    for name in METHODS:
        _, states[name], step = runner.method(name)
        steps[name] = step.lower(runner.frozen, states[name], batches[0]).compile()
    for row, batch in enumerate(batches):
        for column, name in enumerate(METHODS):
            started = time.perf_counter()
            states[name], _ = jax.block_until_ready(steps[name](runner.frozen, states[name], batch))
            seconds[row, column] = time.perf_counter() - started
    source, auto = seconds.sum(axis=0)
    each = " ".join(f"{ours / theirs:.2f}" for theirs, ours in seconds)
    return [f"{source:.1f}", f"{auto:.1f}", f"{auto / source:.2f}", each]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--precision", default="float32")
    runner = Runner("vit-b", parser.parse_args())
    header = ("stream", "source, s", "auto, s", "ratio", "ratio in each batch")
    write_table("auto_time", header, {x: partial(timed, runner, x) for x in STREAMS})


if __name__ == "__main__":
    main()
