"""Attention reconstruction (Eq. 14–16 of the Attent paper), scored beside any method."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from attent_jax.core.contracts import Batch, Frozen, Method, StepInfo
from attent_jax.models.slicing import Slicing, map_slices
from attent_jax.models.vit.sliced import Attention

_IMAGES_A_SLICE = 2  # one image's attention weights are 22 MB in ViT-B/16


def _cross_entropy(p: Attention, q: Attention) -> Float[Array, "batch"]:
    """Returns the mean over layers, heads and rows. A real model's weights may underflow to 0."""
    log_q = jnp.log(jnp.maximum(q, jnp.finfo(q.dtype).tiny))
    return -jnp.sum(p * log_q, axis=-1).mean(axis=(1, 2, 3))


def with_reconstruction(method: Method, model: Any) -> Method:
    """Adds a metric: how far the attention is from the source model's on the clean twins."""

    def step(frozen: Frozen, state: Any, batch: Batch) -> tuple[Any, StepInfo]:
        adapted = frozen.weights | method.adapted_weights(frozen, state)

        def score(pairs: Shaped[Array, "batch 2 height width 3"]) -> Float[Array, "batch"]:
            _, corrupted = model.with_attention(adapted, pairs[:, 0])
            _, clean = model.with_attention(frozen.weights, pairs[:, 1])
            return _cross_entropy(clean, corrupted) + _cross_entropy(corrupted, clean)

        assert batch.companions is not None
        pairs = jnp.stack([batch.images, batch.companions], axis=1)
        metric = batch.rows.mean(map_slices(score, pairs, Slicing(_IMAGES_A_SLICE)))
        state, info = method.step(frozen, state, batch._replace(companions=None))
        return state, info._replace(metrics=info.metrics | {"reconstruction": metric})

    return method._replace(step=step)
