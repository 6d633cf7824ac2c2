"""Affine maps that may be put into a ViT as further weights: x → x + x·kernel + bias.

Place 0 is the pixel patches. Place n is the patch tokens after n blocks.
"""

import jax.numpy as jnp

from attent_jax.core.contracts import Weights

_PREFIX = "map_"


def map_name(place: int) -> str:
    return f"{_PREFIX}{place}"


def without_maps(weights: Weights) -> Weights:
    return {path: value for path, value in weights.items() if not path.startswith(_PREFIX)}


def fold_patch_map(weights: Weights) -> Weights:
    """The embedding is affine too, so it takes the patches' map in exactly."""
    if f"{map_name(0)}/kernel" not in weights:
        return weights
    others = dict(weights)
    kernel, bias = (others.pop(f"{map_name(0)}/{leaf}") for leaf in ("kernel", "bias"))
    embedding = weights["embedding/kernel"]
    matrix = embedding.reshape(len(kernel), -1)
    change = jnp.dot(kernel, matrix, precision="highest").reshape(embedding.shape)
    return others | {
        "embedding/kernel": embedding + change,
        "embedding/bias": weights["embedding/bias"] + jnp.dot(bias, matrix, precision="highest"),
    }
