"""The small models of each family, and what their own libraries computed from them."""

from functools import cache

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


@cache
def _compiled(config):
    return jax.jit(SlicedViT(ViT(config), Slicing(4)), static_argnames=("entropy", "class_tokens"))


def outputs_of(checkpoint, images=IMAGES, **asked):
    return _compiled(checkpoint.config)(checkpoint.weights, images, **asked)
