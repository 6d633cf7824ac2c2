"""A run under a shift, for the tests of `label` and `teach`."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from attent_jax.cli.main import main
from attent_jax.models.load import load_checkpoint
from tests.scored import read_rows, write_rows

NAMES = ["red", "green", "blue", "grey, or gray"]
COLOURS = np.array([[190, 70, 70], [70, 190, 70], [70, 70, 190], [120, 120, 120], [210, 210, 40]])


def coloured(classes, seed):
    """An image's class is its colour. The fifth, yellow, is one that the model does not have."""
    rng = np.random.default_rng(seed)
    blotches = rng.normal(0, 22, (len(classes), 4, 4, 3)).repeat(4, axis=1).repeat(4, axis=2)
    return (COLOURS[classes][:, None, None] + blotches).clip(0, 255).astype(np.uint8)


def other_camera(images):
    """Has a green cast, which makes the model sure and wrong."""
    return (images * 0.45 + [20, 125, 20]).astype(np.uint8)


def save(folder, files, images):
    for file, image in zip(files, images, strict=True):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / file)
    return folder


def run_command(*words):
    assert main(list(map(str, words))) == 0


class Shifted(NamedTuple):
    model: Path
    data: Path
    run: Path
    truth: dict  # each file's class

    @property
    def sheet(self):
        return self.run / "labels.csv"

    def fill_in(self, spell=NAMES.__getitem__):
        rows = read_rows(self.sheet)
        write_rows(self.sheet, [x | {"label": spell(self.truth[x["file"]])} for x in rows])

    def labels(self):
        return {row["file"]: row["label"] for row in read_rows(self.sheet)}


def make_shifted(folder, backbone):
    classes = np.arange(160) % 4
    np.savez(folder / "day.npz", images=coloured(classes, 0), labels=classes)
    (folder / "names.json").write_text(json.dumps(NAMES))
    fit = ("--head-only", "--model", backbone, "--label-names", folder / "names.json")
    run_command("finetune", *fit, "--data", folder / "day.npz", "--out", folder / "model")
    classes = np.random.default_rng(1).integers(4, size=96)
    files = [f"{number:02}.png" for number in range(96)]
    data = save(folder / "night", files, other_camera(coloured(classes, 1)))
    flags = ("--model", folder / "model", "--method", "source", "--batch-size", 16)
    run_command("adapt", "--data", data, *flags, "--out", folder / "run")
    truth = dict(zip(files, classes.tolist(), strict=True))
    return Shifted(folder / "model", data, folder / "run", truth)


def teaching(model):
    return json.loads((model / "teaching.json").read_text())


def names_of(model):
    return list(load_checkpoint(str(model)).class_names)
