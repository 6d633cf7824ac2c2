"""Checks and times one accelerator, with random weights and no network, in under 8 minutes.

    python benchmarks/accelerator.py --out figures.jsonl

It compares the step's gradient with the CPU's, and times ViT-B/16 at batch 64 and 256 in each
precision, beside the device's matrix-multiply rate, and `auto` on 512 shifted images. Where PyTorch
is installed, it then times the steps there, eager and compiled. Each figure is appended to --out as
it is made. What has not ended by --seconds is stopped, and the exit status is 1 if that happened or
a gradient was wrong.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from accelerator_jobs import SIZES

HERE = Path(__file__).parent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("accelerator.jsonl"), help="to append to")
    parser.add_argument("--size", choices=SIZES, default="base", help="small suits a CPU")
    parser.add_argument("--seconds", type=float, default=460, help="the limit for all of it")
    parser.add_argument(
        "--libraries", nargs="+", choices=["jax", "torch"], default=["jax", "torch"]
    )
    options = parser.parse_args()
    deadline, whole = time.monotonic() + options.seconds, True
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE.parent), *sys.path])}
    environment.pop("JAX_PLATFORMS", None)  # the gradient's check needs the CPU too
    options.out.touch()
    earlier = len(options.out.read_text().splitlines())

    # Each library has a process of its own, because JAX keeps most of the device's memory.
    for library in options.libraries:
        if importlib.util.find_spec(library) is None:
            print(f"{library} is not installed, and is left out")
            continue
        command = [sys.executable, HERE / f"accelerator_{library}.py", options.size, options.out]
        try:
            done = subprocess.run(command, env=environment, timeout=deadline - time.monotonic())
            whole &= done.returncode == 0
        except subprocess.TimeoutExpired:
            print(f"{library} ran out of time: run the rest with --libraries {library}")
            whole = False
    figures = [json.loads(line) for line in options.out.read_text().splitlines()[earlier:]]
    print(f"{len(figures)} figures were added to {options.out}")
    return 0 if whole and all(figure.get("agrees", True) for figure in figures) else 1


if __name__ == "__main__":
    raise SystemExit(main())
