"""SAR (Niu et al. 2023): a sharpness-aware step on the certain images, and a reset on collapse."""

from functools import partial

import jax.numpy as jnp
import optax

from attent_jax.core.contracts import Batch, Frozen, Method, Outputs, Scalar, StepInfo, Weights
from attent_jax.core.quantities import prediction_entropy
from attent_jax.core.rows import Rows
from attent_jax.core.states import choose
from attent_jax.methods.descent import Descent, DescentState, entropy_margin

_RADIUS = 0.05  # ρ
_COLLAPSED = 0.2


def _certain_entropy(
    among: Rows, _: Weights, outputs: Outputs
) -> tuple[Scalar, tuple[Rows, Scalar]]:
    entropy = prediction_entropy(outputs.logits)
    kept = among.where(entropy < entropy_margin(outputs.logits.shape[-1]))
    return kept.mean(entropy), (kept, kept.mean(entropy))


def sar(descent: Descent) -> Method:
    """Returns SAR. Its own state is a moving average of the perturbed loss, and NaN at first."""

    def step(frozen: Frozen, state: DescentState, batch: Batch) -> tuple[DescentState, StepInfo]:
        here = descent.differentiate(frozen, state, batch, partial(_certain_entropy, batch.rows))
        scale = _RADIUS / (optax.tree.norm(here.gradient) + 1e-12)
        uphill = state._replace(params=optax.tree.add_scale(state.params, scale, here.gradient))
        there = descent.differentiate(frozen, uphill, batch, partial(_certain_entropy, here.own[0]))
        kept, loss = there.own

        average = jnp.where(jnp.isnan(state.own), loss, 0.9 * state.own + 0.1 * loss)
        average = jnp.where(kept.count() > 0, average, state.own)
        derivative = here._replace(gradient=there.gradient)
        state, info = descent.step_down(state._replace(own=average), derivative, kept, coasts=True)

        fresh = state.restarted(descent.select(frozen.weights))
        collapsed = average < _COLLAPSED
        info = info._replace(metrics=info.metrics | {"reset": collapsed})
        return choose(collapsed, fresh, state), info

    return descent.method(step, lambda frozen: jnp.float32(jnp.nan))
