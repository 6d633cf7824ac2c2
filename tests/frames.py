"""Oblong frames of coloured regions, their masks, and a tiny segmenter that is fitted to them."""

import numpy as np
from PIL import Image

from attent_jax.cli.main import main
from tests import samples

NAMES = ["<b>road</b>", "sky", "car", "never"]
UNLABELLED = 9
_COLOURS = np.array([[170, 70, 70], [70, 170, 70], [70, 70, 170]])


def frame_and_mask(seed, size=(90, 60)):
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.permutation(np.arange(6, dtype=np.uint8) % 3).reshape(2, 3))
    mask = np.array(coarse.resize(size, Image.Resampling.NEAREST))
    frame = _COLOURS[mask] + rng.normal(0, 12, 3) + rng.normal(0, 25, (*mask.shape, 3))
    mask[:5] = UNLABELLED
    return frame.clip(0, 255).astype(np.uint8), mask


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path)
    return path


def write_frames(root, seeds, change=lambda frame: frame, **options):
    for seed in seeds:
        frame, mask = frame_and_mask(seed, **options)
        save(root / f"images/{seed}.png", change(frame))
        save(root / f"masks/{seed}.png", mask)
    return root


def make_segmenter(folder):
    backbone = samples.to_google_layout(samples.random_hf_tensors(depth=3), heads=2)
    (folder / "classes.txt").write_text("\n".join(NAMES))
    words = ["finetune", "--head-only", "--data", write_frames(folder / "day", range(100, 148))]
    words += ["--model", samples.save_npz(folder / "backbone.npz", backbone), "--image-size", 24]
    words += [
        "--classes",
        folder / "classes.txt",
        "--ignore",
        UNLABELLED,
        "--out",
        folder / "model",
    ]
    assert main(list(map(str, words))) == 0
    return folder / "model"


def masks_of(run):
    return [np.asarray(Image.open(run.folder / name)) for name in run.column("mask")]
