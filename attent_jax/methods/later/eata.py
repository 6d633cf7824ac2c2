"""EATA (Niu et al. 2022): Tent on the images that are certain and unlike those seen before."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from attent_jax.core.contracts import Batch, Frozen, Method, Outputs, Scalar, StepInfo, Weights
from attent_jax.core.quantities import prediction_entropy
from attent_jax.core.rows import Rows
from attent_jax.core.states import choose
from attent_jax.methods.descent import Descent, DescentState, entropy_margin
from attent_jax.models.heads.linear import Linear

_MARGINS = {10: 0.4, 100: 0.1, 1000: 0.05}  # as published, by the number of classes
_FISHER_WEIGHT = 2000


class Seen(NamedTuple):
    mean_p: Float[Array, "classes"]  # a moving average over the kept images
    any: Bool[Array, ""]


def usual_margin(classes: int) -> float:
    """Returns the published margin, or one between two of them on logarithmic axes.

    A certain answer has the cosine 1/√classes to a uniform mean, so fewer classes need more.
    """
    if classes < min(_MARGINS):
        return round(min(_MARGINS[10] * math.sqrt(10 / classes), 1), 3)
    logs = np.log(list(_MARGINS.items())).T
    return round(math.exp(np.interp(math.log(classes), *logs)), 3)


def eata(descent: Descent, eata_margin: float | None = None, anchored: bool = True) -> Method:
    """Returns EATA, or ETA without the Fisher term, which anchors the parameters that matter."""

    def step(frozen: Frozen, state: DescentState, batch: Batch) -> tuple[DescentState, StepInfo]:
        seen: Seen = state.own
        most_similar = usual_margin(len(seen.mean_p)) if eata_margin is None else eata_margin

        def own_loss(params: Weights, outputs: Outputs) -> tuple[Scalar, Rows]:
            entropy, margin = prediction_entropy(outputs.logits), entropy_margin(len(seen.mean_p))
            p = jax.nn.softmax(outputs.logits)
            similarity = optax.cosine_similarity(p, seen.mean_p, epsilon=1e-16)
            is_new = (jnp.abs(similarity) < most_similar) | ~seen.any
            kept = batch.rows.where((entropy < margin) & is_new)
            loss = kept.mean(jax.lax.stop_gradient(jnp.exp(margin - entropy)) * entropy)
            if anchored:
                moved, _ = ravel_pytree(optax.tree.sub(params, descent.select(frozen.weights)))
                loss += _FISHER_WEIGHT * jnp.sum(frozen.statistics["fisher"][1:] * moved**2)
            return loss, kept

        derivative = descent.differentiate(frozen, state, batch, own_loss)
        kept: Rows = derivative.own
        mean_p = kept.mean(jax.nn.softmax(derivative.outputs.logits))
        after = Seen(jnp.where(seen.any, 0.9 * seen.mean_p + 0.1 * mean_p, mean_p), jnp.array(True))
        state = state._replace(own=choose(kept.count() > 0, after, seen))
        return descent.step_down(state, derivative, kept)

    def nothing_seen(frozen: Frozen) -> Seen:
        return Seen(jnp.zeros_like(Linear.of(frozen.weights).bias), jnp.array(False))

    return descent.method(step, nothing_seen)
