"""Checks `attent` against per-step values from an independent PyTorch implementation.

    python benchmarks/reference.py DATA [--devices 4]

reference_steps.json has those values and names their photos. DATA/imagenet-train holds photos of
github.com/EliSchwartz/imagenet-sample-images, and DATA/imagenet-val-originals ImageNet's first 50
validation photos, each in a folder named by its WordNet id. Other flags are passed to `attent`.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

RUN = Path(__file__).parent.parent / "run.py"
TOLERANCES = {"loss": 0.0005, "grad_norm": 0.02}


def column(path: Path, name: str) -> np.ndarray:
    with path.open(newline="") as file:
        return np.array([float(row[name]) for row in csv.DictReader(file)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--devices", type=int, default=1, help="CPU devices to simulate")
    options, extra_flags = parser.parse_known_args()
    reference = json.loads(Path(__file__).with_name("reference_steps.json").read_text())
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(options.devices)}

    def attent(*words: object) -> None:
        command = [sys.executable, RUN, *words, "--batch-size", reference["batch_size"]]
        command = [str(word) for word in [*command, *extra_flags]]
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)

    agrees = True
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        for part in ("source", "target"):
            (work / part).mkdir()
            for number, file in enumerate(reference[part]):
                shutil.copyfile(options.data / file, work / part / f"{number:04}.jpg")
        reading = ("--exif", "ignore", "--preprocess", "paper")
        attent("collect", "--data", work / "source", "--out", work / "stats", *reading)
        for method, expected in reference["methods"].items():
            run = work / method
            attent(
                *("adapt", "--data", work / "target", "--stats", work / "stats", "--out", run),
                *("--method", method, "--lr", reference["lr"], "--no-shuffle", *reading),
            )
            gaps = {
                name: np.abs(column(run / "steps.csv", name) / expected[name] - 1).max()
                for name in TOLERANCES
            }
            predictions = run / "predictions.csv"
            same = np.array_equal(column(predictions, "prediction"), expected["prediction"])
            confidence = np.abs(column(predictions, "confidence") - expected["confidence"]).max()
            devices = json.loads((run / "result.json").read_text())["device_count"]
            print(
                f"{method} on {devices} device(s): loss within {gaps['loss']:.5%}, gradient norm "
                f"within {gaps['grad_norm']:.4%}, confidence within {confidence:.5f}, "
                f"{'the same' if same else 'OTHER'} predictions",
                flush=True,
            )
            agrees &= same and all(gaps[name] <= limit for name, limit in TOLERANCES.items())
    return 0 if agrees else 1


if __name__ == "__main__":
    raise SystemExit(main())
