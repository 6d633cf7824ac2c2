"""Runs whose true gain is known, for the tests of `score`."""

import csv
import json
from typing import NamedTuple

import numpy as np
from PIL import Image

from tests.conftest import Run
from tests.world import dimmed, scenes

NAMES = [f"kind {chr(ord('a') + n)}" for n in range(24)]


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


class Scored(NamedTuple):
    run: Run
    truth: dict  # each file's class
    before: dict  # the unadapted answers, by an independent model

    @property
    def folder(self):
        return self.run.folder

    @property
    def after(self):
        files = (file.removeprefix("'") for file in self.run.column("file"))
        return dict(zip(files, self.run.column("prediction", int), strict=True))

    @property
    def gain(self):
        after = self.after
        return 100 * np.mean(
            [(after[f] == x) - (self.before[f] == x) for f, x in self.truth.items()]
        )

    @property
    def verdict(self):
        return json.loads((self.folder / "score.json").read_text())

    def filled_in(self, count=None, spell=str):
        rows = read_rows(self.folder / "to_label.csv")
        for row in rows[:count]:
            row["label"] = spell(self.truth[row["file"].removeprefix("'").removeprefix("./")])
        return rows


def recovered(attent, world, *flags, files=None, names=NAMES):
    """Recolouring undoes the dimming of a flat folder."""
    files = files or [f"{number:03}.png" for number in range(96)]
    folder, clean, out = attent.new_path(), scenes(len(files)), attent.new_path()
    folder.mkdir()
    for file, image in zip(files, dimmed(clean), strict=True):
        Image.fromarray(image).save(folder / file)
    (classes := folder.with_suffix(".json")).write_text(json.dumps(names))
    model = ("--model", world.model, "--stats", world.stats, "--classes", classes)
    method = ("--method", "recolour", "--recolour", "patches", "--batch-size", 32)
    attent("adapt", "--data", folder, "--out", out, *model, *method, *flags)
    by_file = (
        dict(zip(files, world.classes(x).tolist(), strict=True)) for x in (clean, dimmed(clean))
    )
    return Scored(Run(out), *by_file)
