"""`attent demo`: corrupt a stream of photos, win answers back, and show the report."""

import os
from collections.abc import Sequence
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from attent_jax.assembly.images import open_images
from attent_jax.commands.adapt import adapt
from attent_jax.commands.options import Adapt, Demo, GivenLabels, Score
from attent_jax.commands.score import score
from attent_jax.core.errors import InputError
from attent_jax.core.progress import say
from attent_jax.core.resize import PAPER_RESIZE
from attent_jax.core.settings import DataSettings
from attent_jax.data.batches import load_batches, report_unreadable
from attent_jax.data.corruptions.catalogue import check_known, parse_corruption
from attent_jax.data.corruptions.filters import Bytes
from attent_jax.data.decode import decode
from attent_jax.data.pipeline import resize_and_crop
from attent_jax.reports.figures import save_recovery_figure
from attent_jax.reports.verdict.answers import Answers, read_answers
from attent_jax.stored.runs import BASELINE, read_result
from attent_jax.stored.tables import write_csv

# In demo_photos/. NOTICE says who took them.
_PHOTOS = ("chelsea", "coffee", "rocket", "astronaut", "camera", "coins")
_IMAGES, _SIDE = 64, 224


def demo(settings: Demo) -> None:
    check_known([parse_corruption(settings.corrupt)])
    photos = _bundled_photos() if settings.data is None else _own_photos(settings.data)
    if not os.access(".", os.W_OK):
        raise InputError(f"the demo cannot be saved in {Path.cwd()}: go to another folder")
    names = (Path("attent-demo" + f"-{number}" * (number > 1)) for number in count(1))
    folder = next(x for x in names if not (x.exists() or x.with_suffix(".png").exists()))
    _write_stream(photos, folder / "photos")

    say("First, the model answers the clean photos.")
    clean = _run(folder, "clean", method="source")
    say("", f"Then it meets them under {settings.corrupt}, with and without the auto recipe.")
    adapted = _run(folder, "run", recipe="auto", baseline=True, corrupt=settings.corrupt)
    unadapted = read_answers(folder / "run" / BASELINE, read_result(folder / "run"))

    say("", "Its own answers to the clean photos stand in for labels.")
    labels = folder / "clean_answers.csv"
    write_csv(labels, ("file", "label"), zip(clean.files, clean.answers, strict=True))
    score(Score(str(folder / "run"), given=GivenLabels(str(labels), first_label=0)))

    lost, still = (np.array(x.answers) != np.array(clean.answers) for x in (unadapted, adapted))
    save_recovery_figure(lost, still, settings.corrupt, folder.with_suffix(".png"))
    say(
        "",
        f"Of {len(lost)} answers, {settings.corrupt} cost the unadapted model {lost.sum()}. "
        f"Adapting won {(lost & ~still).sum()} of them back, and lost {(still & ~lost).sum()} "
        "others.",
        f"{folder.with_suffix('.png')} shows that along the stream. So few scenes are an "
        "illustration, not a measurement.",
    )


def _bundled_photos() -> list[Bytes]:
    folder = files(__package__) / "demo_photos"
    stored = ((folder / f"{name}.webp").read_bytes() for name in _PHOTOS)
    return [np.asarray(decode(file, apply_exif=False)) for file in stored]


def _own_photos(data: str) -> list[Bytes]:
    opened = open_images(data, DataSettings(limit=_IMAGES))
    if opened.datasets[0].corruption is not None:
        raise InputError(f"--data {data} is corrupted already: give clean photos")
    [batch] = load_batches(opened.segments(_SIDE, PAPER_RESIZE), _IMAGES, skip_unreadable=True)
    report_unreadable(list(batch.unreadable.values()), len(batch.images))
    return list(batch.images)


def _write_stream(photos: Sequence[Bytes], folder: Path) -> None:
    """Writes the photos themselves, and then seeded crops and mirror images of them."""
    folder.mkdir(parents=True)
    for index in range(_IMAGES):
        photo, rng = photos[index % len(photos)], np.random.default_rng(index)
        if index >= len(photos):
            side = int(min(photo.shape[:2]) * rng.uniform(0.6, 1))
            top, left = rng.integers(np.array(photo.shape[:2]) - side + 1)
            photo = photo[top : top + side, left : left + side][:, :: rng.choice([1, -1])]
        image = Image.fromarray(photo).convert("RGB")
        image = (
            image if image.size == (_SIDE, _SIDE) else resize_and_crop(image, PAPER_RESIZE, _SIDE)
        )
        image.save(folder / f"{index:02}.png")


def _run(folder: Path, name: str, **flags: Any) -> Answers:
    paths = {"data": str(folder / "photos"), "out": str(folder / name)}
    adapt(Adapt.of(paths | flags | {"preprocess": "none", "batch_size": 16, "shuffle": True}))
    return read_answers(folder / name, read_result(folder / name))
