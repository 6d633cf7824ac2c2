"""Online gradient descent on a weighted sum of losses (Algorithm 1 of the Attent paper)."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from attent_jax.core.contracts import Batch, Frozen, Images, Loss, Method, Model, StepInfo, Weights


class DescentState(NamedTuple):
    """Hyperparameters are leaves of the state, so a sweep over them can share one compilation."""

    params: Weights
    optimizer: optax.ApplyIfFiniteState
    loss_weights: Float[Array, "losses"]


def clipped_sgd(lr: float, momentum: float, clip_norm: float) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(clip_norm), optax.sgd(lr, momentum))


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
    optimizer = optax.apply_if_finite(
        optax.inject_hyperparams(clipped_sgd)(
            lr=float(lr), momentum=float(momentum), clip_norm=float(clip_norm or math.inf)
        ),
        max_consecutive_errors=jnp.iinfo(jnp.int32).max,  # never give in to a bad gradient
    )

    def init(frozen: Frozen) -> DescentState:
        # Only this subtree is differentiated, which also spares the other weights' gradients.
        params = select(frozen.weights)
        return DescentState(params, optimizer.init(params), jnp.array(loss_weights, jnp.float32))

    def step(frozen: Frozen, state: DescentState, batch: Batch) -> tuple[DescentState, StepInfo]:
        def total_loss(params: Weights) -> tuple[Float[Array, ""], Float[Array, "batch classes"]]:
            outputs = model(frozen.weights | params, batch.images, entropy=reads_entropy)
            terms = [loss.evaluate(outputs, frozen.statistics, batch.rows) for loss in losses]
            return jnp.sum(state.loss_weights * jnp.stack(terms)), outputs.logits

        (loss, logits), gradient = jax.value_and_grad(total_loss, has_aux=True)(state.params)
        gradient = batch.rows.whole_gradient(gradient)
        updates, optimizer_state = optimizer.update(gradient, state.optimizer)
        metrics = {
            "loss": loss,
            "grad_norm": optax.tree.norm(gradient),
            "skipped": ~optimizer_state.last_finite,
        }
        params = optax.apply_updates(state.params, updates)
        return state._replace(params=params, optimizer=optimizer_state), StepInfo(logits, metrics)

    def predict(
        frozen: Frozen, state: DescentState, images: Images
    ) -> Float[Array, "batch classes"]:
        return model(frozen.weights | state.params, images).logits

    return Method(init, step, predict, adapted_weights=lambda state: state.params)
