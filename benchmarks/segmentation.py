"""The table of docs/segmentation.md: a head on DINOv2-S, adapted and taught on CamVid.

    python benchmarks/segmentation.py CAMVID [PART ...]

CAMVID has classes.txt, and day-train, day-test and dusk with their images and masks. A PART is a
method, "teach" or "picture". Finished runs are kept, and a stopped one goes on.
"""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
from auto_plan import FOUR
from PIL import Image
from results import HERE, NotRunError, runs_folder, write_table

from attent_jax.cli.main import main
from attent_jax.commands.reopening import FinishedRun
from attent_jax.reports.segmentation import overlaid

# Each loss gets the optimiser of `auto`, and learns from every frame.
_UNGATED = ["--recipe", "auto", "--drift", "off", "--method"]
METHODS = {
    "source": ["--method", "source"],
    "tent": [*_UNGATED, "tent"],
    "attent": [*_UNGATED, "attent"],
    "auto": [],
}
STREAMS = {"day-test": ("day-test", None), "dusk": ("dusk", None)}
STREAMS |= {corruption: ("day-test", corruption) for corruption in FOUR}
RUNS = runs_folder() / "segmentation"


def attent(*words: object) -> None:
    if status := main([str(word) for word in words]):
        sys.exit(status)


def adapt(name: str, data: Path, *flags: object, model: str = "model") -> None:
    attent("adapt", "--data", data, "--model", RUNS / model, "--out", RUNS / name, *flags)


def linked(folder: Path, files: list[Path]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        if not (folder / file.name).exists():
            (folder / file.name).symlink_to(file.absolute())
    return folder


def teach(dusk: Path) -> None:
    """`label` chooses three frames of the first half, and CamVid's masks of those teach."""
    frames = sorted((dusk / "images").iterdir())
    first = linked(RUNS / "first half", frames[: len(frames) // 2])
    second = linked(RUNS / "second half", frames[len(frames) // 2 :])
    if not (RUNS / "taught model").exists():
        adapt("to teach", first)
        attent("label", run := RUNS / "to teach")
        chosen = [dusk / "masks" / frame.name for frame in (run / "to_mask").iterdir()]
        masks = ("--masks", linked(RUNS / "three masks", chosen), "--ignore", 11)
        attent("teach", run, *masks, "--out", RUNS / "taught model")
    masks = ("--masks", dusk / "masks", "--ignore", 11)
    adapt("source untaught", second, *masks, *METHODS["source"])
    for method in ("source", "auto"):
        adapt(f"{method} taught", second, *masks, *METHODS[method], model="taught model")


def picture() -> None:
    """Draws docs/segmentation.jpg: a public photo under noise, with the two answers."""
    photo = linked(RUNS / "photo", [HERE.parent / "attent_jax/commands/demo_photos/camera.webp"])
    corrupt = ("--corrupt", "gaussian_noise:5")
    for method in ("source", "auto"):
        adapt(f"{method} photo", photo, *corrupt, *METHODS[method])
    [pixels] = FinishedRun(str(RUNS / "auto photo"), {}).pixels_at([0])
    masks = (Image.open(RUNS / f"{x} photo/masks/camera.png") for x in ("source", "auto"))
    panels = [pixels, *(overlaid(pixels, np.asarray(mask)) for mask in masks)]
    Image.fromarray(np.hstack(panels)).reduce(2).save(
        HERE.parent / "docs/segmentation.jpg", quality=90
    )


def mean_ious(stream: str) -> list[str]:
    files = [RUNS / f"{method} {stream}" / "result.json" for method in METHODS]
    if not files[0].exists():
        raise NotRunError(stream)
    return [f"{json.loads(x.read_text())['mean_iou']:.2f}" if x.exists() else "" for x in files]


if __name__ == "__main__":
    camvid, parts = Path(sys.argv[1]), sys.argv[2:] or [*METHODS, "teach"]
    fit = ["--model", "facebook/dinov2-small", "--classes", camvid / "classes.txt", "--ignore", 11]
    if not (RUNS / "model/finetuning.json").exists():
        attent(
            "finetune", "--head-only", "--data", camvid / "day-train", *fit, "--out", RUNS / "model"
        )
    for method in (part for part in parts if part in METHODS):
        for stream, (data, corruption) in STREAMS.items():
            corrupt = ["--corrupt", corruption] if corruption else []
            adapt(f"{method} {stream}", camvid / data, "--ignore", 11, *corrupt, *METHODS[method])
    if "teach" in parts:
        teach(camvid / "dusk")
    if "picture" in parts:
        picture()
    rows = {stream: partial(mean_ious, stream) for stream in (*STREAMS, "untaught", "taught")}
    write_table("segmentation", ["stream", *METHODS], rows)
