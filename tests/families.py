"""The small models of each family, and what their own libraries computed from them."""

import jax
import numpy as np

from attent_jax.models.load import load_checkpoint
from attent_jax.models.slicing import Slicing
from attent_jax.models.vit.network import ViT
from attent_jax.models.vit.sliced import SlicedViT
from tests.samples import DATA

FAMILIES = DATA / "families"
THEIRS = {**np.load(FAMILIES / "expected.npz"), **np.load(FAMILIES / "expected_google.npz")}
IMAGES = THEIRS["images"]
CLASSES = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "ibis", "jay", "kiwi", "lynx"]


def opened(name, image_size=None):
    """A file without a table of positions does not say its input size."""
    size = image_size or (16 if "sincos" in str(name) else None)
    return load_checkpoint(str(FAMILIES / name), size)


def outputs_of(checkpoint, images=IMAGES, **asked):
    model = SlicedViT(ViT(checkpoint.config), Slicing(4))
    return jax.jit(lambda *inputs: model(*inputs, **asked))(checkpoint.weights, images)
