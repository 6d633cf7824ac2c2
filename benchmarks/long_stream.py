"""The memory of `attent adapt` along a long stream, on a tiny model.

python benchmarks/long_stream.py --images 500000
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

ROOT = Path(__file__).parent.parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=500_000)
    count = parser.parse_args().images
    with tempfile.TemporaryDirectory() as temporary:
        data, log = Path(temporary, "stream.npz"), Path(temporary, "log")
        images = np.random.default_rng(0).integers(0, 256, (count, 16, 16, 3), np.uint8)
        np.savez(data, images=images, labels=np.arange(count) % 12)
        command = [sys.executable, ROOT / "run.py", "adapt", "--data", data, "--method", "tent"]
        command += ["--model", ROOT / "tests/data/checkpoints/hf", "--out", Path(temporary, "run")]
        peaks: dict[int, int] = {}  # resident bytes, by the last count of images that was printed
        with log.open("w") as file:
            process = psutil.Popen(command, stdout=file)
            while process.poll() is None:
                resident = process.memory_info().rss
                for seen in map(int, re.findall(r"(\d+)/\d+ images", log.read_text())[-1:]):
                    peaks[seen] = max(resident, peaks.get(seen, 0))
                time.sleep(0.1)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
    for seen, peak in peaks.items():
        print(f"from {seen:,} images: {peak / 1e6:.0f} MB" + " (writing the run)" * (seen == count))


if __name__ == "__main__":
    main()
