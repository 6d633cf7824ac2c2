"""Online gradient descent on a weighted sum of losses (Algorithm 1 of the Attent paper)."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from attent_jax.core.contracts import (
    Batch,
    Frozen,
    Images,
    Loss,
    Method,
    Model,
    Outputs,
    StepInfo,
    Weights,
)
from attent_jax.core.rows import Rows


class DescentState(NamedTuple):
    """Hyperparameters are leaves of the state, so a sweep over them can share one compilation."""

    params: Weights
    optimizer: optax.ApplyIfFiniteState
    loss_weights: Float[Array, "losses"]
    knobs: list[dict[str, Float[Array, ""]]]  # of each loss


def clipped_sgd(
    lr: optax.ScalarOrSchedule, momentum: float, clip_norm: float
) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(clip_norm), optax.sgd(lr, momentum))


def skipping_bad_steps(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """A gradient that is not finite changes nothing, however many come in a row."""
    return optax.apply_if_finite(optimizer, max_consecutive_errors=jnp.iinfo(jnp.int32).max)


def descend(
    optimizer: optax.GradientTransformation, params: Weights, state: Any, gradient: Weights
) -> tuple[Weights, Any, dict[str, Array]]:
    """One step of an optimiser that is `skipping_bad_steps`, and its metrics."""
    updates, state = optimizer.update(gradient, state)
    metrics = {"grad_norm": optax.tree.norm(gradient), "skipped": ~state.last_finite}
    return optax.apply_updates(params, updates), state, metrics


def descent(
    model: Model,
    losses: Sequence[Loss],
    select: Callable[[Weights], Weights],
    *,
    lr: float,
    momentum: float,
    clip_norm: float,
) -> Method:
    """Predicts each batch, then moves the selected weights. A `clip_norm` of 0 never clips."""
    loss_weights = [loss.weight for loss in losses]
    reads_entropy = any(loss.reads_entropy for loss in losses)
    optimizer = skipping_bad_steps(
        optax.inject_hyperparams(clipped_sgd)(
            lr=float(lr), momentum=float(momentum), clip_norm=float(clip_norm or math.inf)
        )
    )

    def init(frozen: Frozen) -> DescentState:
        # Only this subtree is differentiated, which also spares the other weights' gradients.
        params = select(frozen.weights)
        knobs = [{name: jnp.float32(x) for name, x in loss.knobs.items()} for loss in losses]
        return DescentState(params, optimizer.init(params), jnp.float32(loss_weights), knobs)

    def step(frozen: Frozen, state: DescentState, batch: Batch) -> tuple[DescentState, StepInfo]:
        rows = batch.rows

        def total_loss(params: Weights) -> tuple[Float[Array, ""], Outputs]:
            outputs = model(frozen.weights | params, batch.images, entropy=reads_entropy, rows=rows)
            terms = [
                loss.evaluate(outputs, frozen.statistics, rows, **knobs)
                for loss, knobs in zip(losses, state.knobs, strict=True)
            ]
            return jnp.sum(state.loss_weights * jnp.stack(terms)), outputs

        (total, outputs), gradient = jax.value_and_grad(total_loss, has_aux=True)(state.params)
        params, optimizer_state, metrics = descend(
            optimizer, state.params, state.optimizer, rows.whole_gradient(gradient)
        )
        for loss in losses:
            metrics |= loss.observe(outputs, frozen.statistics, rows)
        info = StepInfo(outputs.logits, metrics | {"loss": total})
        return state._replace(params=params, optimizer=optimizer_state), info

    def predict(
        frozen: Frozen, state: DescentState, images: Images
    ) -> Float[Array, "batch classes"]:
        every_row = Rows(jnp.ones(len(images), bool))
        return model(frozen.weights | state.params, images, rows=every_row).logits

    return Method(init, step, predict, adapted_weights=lambda state: state.params)
