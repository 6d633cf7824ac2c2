"""The time and memory of `label` and `teach` on a run of 50,000 images.

    python benchmarks/teaching_size.py sketch vit-fog

Adapting to that many would take hours, so it repeats a run of `teaching_runs.py`. The images become
links under new names, and the features get a little noise.
"""

import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from teaching_runs import run_folder

from attent_jax.assembly.images import open_images
from attent_jax.core.settings import DataSettings

IMAGES = 50_000


def enlarged(name: str, folder: Path) -> dict[str, str]:
    """Writes the run and its images, and returns each image's label."""
    run, data = shutil.copytree(run_folder(name, "auto"), folder / "run"), folder / "data"
    result = json.loads((run / "result.json").read_text())
    rows = list(csv.DictReader((run / "predictions.csv").open()))
    places = np.arange(IMAGES) % len(rows)
    many = [rows[place] | {"file": f"{n:05}.jpg", "label": ""} for n, place in enumerate(places)]
    data.mkdir()
    for row, place in zip(many, places, strict=True):
        (data / row["file"]).symlink_to(Path(result["settings"]["data"], rows[place]["file"]))
    with (run / "predictions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in many)])
    features = np.load(run / "features.npy")
    noise = np.random.default_rng(0).standard_normal((IMAGES, features.shape[1]), np.float32)
    spread = features.std(axis=0, dtype=np.float32)
    np.save(run / "features.npy", (features[places] + 0.3 * spread * noise).astype(np.float16))
    result["images"] = IMAGES
    result["settings"] |= {"data": str(data), "shuffle": False, "limit": None}
    result["fingerprints"] |= open_images(str(data), DataSettings()).fingerprints
    (run / "result.json").write_text(json.dumps(result))
    return {row["file"]: rows[place]["label"] for row, place in zip(many, places, strict=True)}


def timed(*words: object) -> str:
    command = [sys.executable, Path(__file__).parent.parent / "run.py", *words]
    started, process = time.perf_counter(), subprocess.Popen(list(map(str, command)))
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{words[0]} {time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB"


for name in sys.argv[1:]:
    with tempfile.TemporaryDirectory() as temporary:
        truth, run = enlarged(name, Path(temporary)), Path(temporary, "run")
        figures = [timed("label", run, "--no-page")]
        files = [line.partition(",")[0] for line in (run / "labels.csv").read_text().split()[1:]]
        (run / "labels.csv").write_text(
            "\n".join(["file,label", *(f"{x},{truth[x]}" for x in files)])
        )
        figures.append(timed("teach", run, "--out", Path(temporary, "model")))
        print(name, *figures, sep="; ", flush=True)
