"""Letting the drift score decide when any method adapts, rests, and starts over."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from attent_jax.core.contracts import Batch, Frozen, Images, Method, StepInfo, Weights
from attent_jax.core.trees import choose
from attent_jax.methods.drift import FEWEST_SCENES, Reading, reach, read_drift
from attent_jax.methods.pacing import idle_metrics
from attent_jax.models.fast_vit import FastViT
from attent_jax.stats.early import SIGNATURE, early_blocks

# The damage is placed by its first scenes, so that a slow change is noticed in the end.
_PLACING_SCENES = 128


class Steered(NamedTuple):
    inner: Any
    damage: Reading  # that `inner` has adapted to; of no scenes at first
    adapting: Bool[Array, ""]


def _pooled(damage: Reading, batch: Reading) -> Reading:
    scenes = damage.scenes + batch.scenes
    position = damage.position + batch.scenes / scenes * (batch.position - damage.position)
    return choose(damage.scenes < _PLACING_SCENES, Reading(position, scenes), damage)


def steered(method: Method, model: FastViT) -> Method:
    """At rest the answers are the source model's, and what was learnt is kept for later."""
    learn = jax.jit(method.step)  # so that it is traced once

    def init(frozen: Frozen) -> Steered:
        nowhere = Reading(jnp.zeros_like(frozen.statistics[SIGNATURE][0]), jnp.zeros(()))
        return Steered(method.init(frozen), nowhere, jnp.array(False))

    def step(frozen: Frozen, state: Steered, batch: Batch) -> tuple[Steered, StepInfo]:
        reading, partway = read_drift(model, frozen, batch)
        damage, enough = state.damage, reading.scenes > FEWEST_SCENES
        gap = jnp.linalg.norm(reading.position - damage.position)
        same = (damage.scenes > 0) & (gap < reach(reading.scenes, damage.scenes))
        # Once adapting, it takes less to go on, or a score near 1 would flicker.
        goes_on = state.adapting & same & (gap < jnp.linalg.norm(reading.position))
        adapting = goes_on | (reading.score > 1)
        restarts = adapting & ~same & (damage.scenes > 0)
        state = choose(restarts, init(frozen), state)

        def rest() -> tuple[Any, StepInfo]:
            logits = model.finish(frozen.weights, partway, early_blocks(model.config) - 1).logits
            return state.inner, StepInfo(logits, idle_metrics(learn, frozen, state.inner, batch))

        def adapt() -> tuple[Any, StepInfo]:
            return learn(frozen, state.inner, batch)

        after, info = jax.lax.cond(adapting, adapt, rest)
        learnt = Steered(after, _pooled(state.damage, reading), adapting)
        metrics = {"drift": reading.score, "adapting": adapting, "restarted": restarts}
        return (
            choose(adapting & enough, learnt, state._replace(adapting=adapting)),
            info._replace(metrics=info.metrics | metrics),
        )

    def predict(frozen: Frozen, state: Steered, images: Images) -> Float[Array, "batch classes"]:
        return jax.lax.cond(
            state.adapting,
            lambda: method.predict(frozen, state.inner, images),
            lambda: model(frozen.weights, images).logits,
        )

    def adapted_weights(frozen: Frozen, state: Steered) -> Weights:
        adapted = method.adapted_weights(frozen, state.inner)
        return choose(state.adapting, adapted, method.adapted_weights(frozen, method.init(frozen)))

    return Method(init, step, predict, adapted_weights)
