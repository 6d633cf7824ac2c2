"""Quantities of one image, which models, losses and source statistics share."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.errors import InputError


def prediction_entropy(logits: Float[Array, "*batch classes"]) -> Float[Array, "*batch"]:
    """Returns −Σ p log p, from logits so that p = 0 has a finite gradient."""
    log_p = jax.nn.log_softmax(logits)
    return -jnp.sum(jnp.exp(log_p) * log_p, axis=-1)


def unit_length(vectors: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
    return vectors / jnp.maximum(jnp.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def of_each_image(features: Float[Array, "batch *places width"]) -> Float[Array, "batch width"]:
    """A pixel-wise head reads features at each place, and their mean stands for the image."""
    return features if features.ndim < 3 else features.mean(axis=range(1, features.ndim - 1))


def squash(features: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
    """Returns CFA's bounded features: tanh of a LayerNorm that has no scale or bias."""
    centred = features - features.mean(axis=-1, keepdims=True)
    return jnp.tanh(centred / jnp.sqrt(features.var(axis=-1, keepdims=True) + 1e-5))


def entropy_of(p: Float[Array, "*batch outcomes"]) -> Float[Array, "*batch"]:
    """Returns −Σ p log p. A p that has underflowed to zero adds nothing, even to the gradient."""
    return -jnp.sum(p * jnp.log(jnp.where(p > 0, p, 1)), axis=-1)


def normalise_pixels(config: Any, images: Array) -> Float[Array, "batch height width 3"]:
    if images.shape[-1] != 3:
        raise InputError(
            f"images of the shape {images.shape[1:]} are not RGB with the channels last: give "
            "(batch, height, width, 3), as `images.transpose(0, 2, 3, 1)` makes of channels first"
        )
    scaled = images.astype(jnp.float32) / 255
    return (scaled - jnp.array(config.pixel_mean)) / jnp.array(config.pixel_std)
