"""Writes what `label` and `teach` store, from the model and the images in `stored/2/auto`.

    python -m tests.data.make_taught tests/data/stored/2/taught

It refuses a folder that exists.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np

from attent_jax import Adapter
from attent_jax.stored.labels import LabelSheet
from tests.data.make_auto import attent
from tests.world import World, scenes

AUTO = Path("../auto")
MODEL, STATS, DATA = (AUTO / name for name in ("model.npz", "stats", "in-a-shift.npz"))


def make(folder):
    folder.mkdir()
    os.chdir(folder)
    attent(f"adapt --data {DATA} --model {MODEL} --stats {STATS} --no-shuffle --out run")
    result = json.loads(Path("run/result.json").read_text())
    del result["working_folder"]
    Path("run/result.json").write_text(json.dumps(result, indent=2))

    attent("label run --no-page --count 20")
    files = [row.partition(",")[0] for row in Path("run/predictions.csv").read_text().split()[1:]]
    sheet, truth = LabelSheet(Path("run"), files), World(MODEL, STATS).classes(scenes(64))
    for image in sheet.read():
        sheet.set(image, str(truth[image]), "")
    Path("run/.labels.lock").unlink(missing_ok=True)
    attent("teach run --out model")

    images, adapter = np.load(DATA)["images"], Adapter(MODEL, stats=STATS, method="source")
    for image, label in zip(images[:6], [*truth[:5].tolist(), "fox"], strict=True):
        adapter.teach(image, label)
    adapter.save("adapter.npz")
    streams = {"adapter": adapter, "model": Adapter("model")}
    expected = {
        name: [answer.confidence for answer in stream.predict_each(images[:32])]
        for name, stream in streams.items()
    }
    Path("expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    make(Path(sys.argv[1]))
