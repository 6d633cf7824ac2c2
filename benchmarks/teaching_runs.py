"""Makes the models and the runs that `teaching.py` measures on, with the product's own commands.

    python benchmarks/teaching_runs.py DATA tuning     # or `reported`, or the names of some shifts

DATA holds `pacs`, `street`, `aerial` and `trailcam` with a folder for each part and class, ImageNet
photos in `imagenet-train` and `imagenet-val`, and CIFAR as `cifar10-train.npz` and so on. Finished
runs are kept, so the script can be stopped and started again.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from results import runs_folder

from attent_jax.cli.main import main

DINO, SIGLIP = "facebook/dinov2-small", "google/siglip-base-patch16-224"
VIT_S = "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"
CIFAR_NAMES = "airplane automobile bird cat deer dog frog horse ship truck"


class Shift(NamedTuple):
    backbone: str
    source: str  # DINOv2's head is fitted to these images. The others' statistics come from them
    data: str
    flags: str = ""


def _corrupted(corruption: str) -> Shift:
    return Shift(VIT_S, "imagenet-train", "imagenet-val", f"--corrupt {corruption} --limit 400")


TUNING = {
    "art": Shift(DINO, "pacs/photo-train", "pacs/art"),
    "outlines": Shift(DINO, "pacs/photo-train", "made/outlines"),
    "cifar-speckle": Shift(DINO, "made/cifar10", "made/cifar10-a", "--corrupt speckle_noise:5"),
    "cifar-tiled": Shift(DINO, "made/cifar10", "made/cifar10-tiled"),
    "fifty-blur": Shift(DINO, "made/fifty", "made/fifty-a", "--corrupt gaussian_blur:4"),
    "vit-speckle": _corrupted("speckle_noise:5 --seed 1"),
    "siglip-tiled": Shift(SIGLIP, "made/cifar10", "made/cifar10-tiled"),
}
FIVE = {
    "sketch": Shift(DINO, "pacs/photo-train", "pacs/sketch"),
    "art": TUNING["art"],
    "street": Shift(DINO, "street/day", "street/dusk"),
    "aerial": Shift(DINO, "aerial/near", "aerial/far"),
    "trailcam": Shift(DINO, "trailcam/day", "trailcam/night"),
}
CORRUPTIONS = ("gaussian_noise", "defocus_blur", "fog", "jpeg_compression")
REPORTED = FIVE | {
    "clean": Shift(DINO, "pacs/photo-train", "pacs/photo-test"),
    "fifty": Shift(DINO, "made/fifty", "made/fifty-b", "--corrupt pixelate:3"),
    "siglip-aerial": Shift(SIGLIP, "aerial/near", "aerial/far"),
    "siglip-street": Shift(SIGLIP, "street/day", "street/dusk"),
    **{f"vit-{name}": _corrupted(f"{name}:5") for name in CORRUPTIONS},
}
SHIFTS = TUNING | REPORTED


def _save(images, names, folder: Path) -> None:
    for number, (image, name) in enumerate(zip(images, names, strict=True)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        image.save(folder / name / f"{number}.png")


def make_own_shifts(data: Path, made: Path) -> None:
    def cifar(file: str, classes: int, places: slice):
        images, labels = (np.load(data / f"{file}.npz")[name] for name in ("images", "labels"))
        rows = np.concatenate([np.flatnonzero(labels == n)[places] for n in range(classes)])
        names = CIFAR_NAMES.split() if classes == 10 else [f"kind {n}" for n in range(classes)]
        return images[rows], [names[n] for n in labels[rows]]

    for name, part in {
        "cifar10": ("cifar10-train", 10, slice(24)),
        "cifar10-a": ("cifar10-test", 10, slice(28)),
        "fifty": ("cifar100-train", 50, slice(7)),
        "fifty-a": ("cifar100-train", 50, slice(7, 13)),
        "fifty-b": ("cifar100-train", 50, slice(13, 19)),
    }.items():
        images, names = cifar(*part)
        _save(map(Image.fromarray, images), names, made / name)
    images, names = cifar("cifar10-test", 10, slice(28, 54))
    tiled = (Image.fromarray(np.tile(image, (4, 4, 1))) for image in images)
    _save(tiled, names, made / "cifar10-tiled")

    def outline(photo: Path) -> Image.Image:
        small = Image.open(photo).convert("L").resize((56, 56))
        return ImageOps.autocontrast(small.filter(ImageFilter.CONTOUR)).resize((224, 224))

    photos = (
        sorted((data / "pacs/photo-test").glob("*/*"))[::4]
        + sorted((data / "pacs/art").glob("*/*"))[::2]
    )
    _save(map(outline, photos), [photo.parent.name for photo in photos], made / "outlines")


def attent(*words: object) -> None:
    if status := main([str(word) for word in words]):
        sys.exit(status)


def source_folder(shift: Shift) -> Path:
    """Returns where the fitted model lies, or else the statistics of the published one."""
    name = f"{shift.backbone.partition('/')[2][:6]}-{shift.source.replace('/', '-')}"
    return runs_folder() / "teaching" / name


def run_folder(name: str, method: str) -> Path:
    return runs_folder() / "teaching" / f"{name}-{method}"


def make_run(data: Path, name: str, method: str) -> None:
    shift, made = SHIFTS[name], runs_folder() / "teaching"
    source, images = ((made if x.startswith("made/") else data) / x for x in shift[1:3])
    out, model = source_folder(shift), ("--model", shift.backbone)
    if (run_folder(name, method) / "result.json").exists():
        return
    if shift.backbone == DINO:
        attent("finetune", "--head-only", *model, "--data", source, "--out", out)
        model = ("--model", out)
    else:
        limit = 512 if shift.backbone == VIT_S else 160
        attent("collect", *model, "--data", source, "--for", "auto", "--limit", limit, "--out", out)
        model += ("--stats", out)
    chosen = ("--method", "source", "--batch-size", 16) if method == "source" else ()
    flags = (*model, *chosen, *shift.flags.split(), "--out", run_folder(name, method))
    attent("adapt", "--data", images, *flags)


if __name__ == "__main__":
    data, made = Path(sys.argv[1]), runs_folder() / "teaching" / "made"
    if not (made / "outlines").exists():
        make_own_shifts(data, made)
    for word in sys.argv[2:]:
        names, _, methods = word.partition(":")  # as in `sketch:source`, for one method alone
        for name in {"tuning": TUNING, "reported": REPORTED}.get(names, [names]):
            for method in [methods] if methods else ["source", "auto"]:
                make_run(data, name, method)
