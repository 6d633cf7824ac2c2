"""Feeds an `Adapter` one photo at a time: its time to answer, and its agreement with a run.

python benchmarks/service.py PHOTOS RUN '{"recipe": "fast"}'

PHOTOS have the model's size, as `attent corrupt` writes them. RUN is `attent adapt` on the same.
"""

import argparse
import csv
import json
import time
from pathlib import Path

import numpy as np

from attent_jax import Adapter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("settings", nargs="?", type=json.loads, default={"method": "attent+tent"})
    options = parser.parse_args()
    with (options.run / "predictions.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    adapter = Adapter(preprocess="none", **options.settings)
    answers, seconds = [], []
    for row in rows:
        started = time.perf_counter()
        answers.append(adapter.predict(options.photos / row["file"]))
        seconds.append(time.perf_counter() - started)
    pairs = list(zip(answers, rows, strict=True))
    same = sum(answer.index == int(row["prediction"]) for answer, row in pairs)
    gap = max(abs(answer.confidence - float(row["confidence"])) for answer, row in pairs)
    print(f"{same} of {len(rows)} answers are the run's; confidences differ by up to {gap:.1e}")
    slow = {
        number: round(x, 1) for number, x in enumerate(seconds, 1) if x > 3 * np.median(seconds)
    }
    print(f"median {np.median(seconds):.2f} s; the slow ones, by their number: {slow}")


if __name__ == "__main__":
    main()
