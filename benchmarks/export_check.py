"""How far transformers' logits for an exported folder are from this project's.

python benchmarks/export_check.py EXPORT RUN PHOTOS

RUN is the run that was exported, and PHOTOS have the model's size.
"""

import sys
from pathlib import Path

import jax
import numpy as np
import torch
from PIL import Image
from transformers import ViTForImageClassification

from attent_jax import load
from attent_jax.stored.runs import load_params, read_result

export, run, photos = map(Path, sys.argv[1:])
files = sorted(photos.rglob("*.JPEG"))[:8]
images = np.stack([np.asarray(Image.open(file).convert("RGB")) for file in files])
model, frozen = load(read_result(run)["settings"]["model"])
source, ours = (
    np.asarray(jax.jit(model)(frozen.weights | adapted, images).logits)
    for adapted in ({}, load_params(run))
)
with torch.no_grad():
    pixels = torch.tensor(images).permute(0, 3, 1, 2) / 127.5 - 1
    theirs = ViTForImageClassification.from_pretrained(export)(pixels).logits.numpy()
print(f"largest difference {np.abs(ours - theirs).max():.1e}")
print(f"adapting moved the logits by up to {np.abs(ours - source).max():.1f}")
