"""Supervised training of every weight, as the paper's source models had (its Section 4.2).

It is no test-time method, and the only step that is given labels.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from attent_jax.core.contracts import Batch, Frozen, Images, Method, Model, StepInfo, Weights
from attent_jax.methods.descent import clipped_sgd, descend, skipping_bad_steps
from attent_jax.models.slicing import in_slices, joined

Logits = Float[Array, "batch classes"]


class TrainingState(NamedTuple):
    params: Weights
    optimizer: Any


def training(
    model: Model,
    micro_batch: int,
    schedule: Callable[[Any], Any],
    momentum: float,
    clip_norm: float,
) -> Method:
    """Cross-entropy is a sum over images, so accumulating its gradient changes nothing."""
    optimizer = skipping_bad_steps(clipped_sgd(schedule, momentum, clip_norm or jnp.inf))

    def summed_loss(
        params: Weights, images: Images, labels: Int[Array, "batch"], mask: Bool[Array, "batch"]
    ) -> tuple[Float[Array, ""], Logits]:
        logits = model(params, images).logits
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return jnp.where(mask, losses, 0).sum(), logits

    def step(frozen: Frozen, state: TrainingState, batch: Batch) -> tuple[TrainingState, StepInfo]:
        def accumulate(sums: Any, part: tuple[Array, ...]) -> tuple[Any, Logits]:
            (loss, logits), gradient = jax.value_and_grad(summed_loss, has_aux=True)(
                state.params, *part
            )
            return optax.tree.add(sums, (loss, gradient)), logits

        rows = batch.rows
        assert batch.companions is not None
        parts = tuple(
            in_slices(x, micro_batch) for x in (batch.images, batch.companions, rows.mask)
        )
        zeros = (jnp.zeros(()), optax.tree.zeros_like(state.params))
        sums, logits = jax.lax.scan(accumulate, zeros, parts)
        loss, gradient = optax.tree.scale(1 / rows.count(), rows.over_devices(sums))
        params, optimizer_state, metrics = descend(optimizer, *state, gradient)
        info = StepInfo(joined(logits, len(batch.images)), metrics | {"loss": loss})
        return TrainingState(params, optimizer_state), info

    return Method(
        init=lambda frozen: TrainingState(frozen.weights, optimizer.init(frozen.weights)),
        step=step,
        predict=lambda frozen, state, images: model(state.params, images).logits,
        adapted_weights=lambda frozen, state: state.params,
    )
