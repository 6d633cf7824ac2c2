"""ROID (Marsden, Döbler and Yang 2024): weighted self-training that returns to the source."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from attent_jax.core.contracts import (
    Batch,
    Frozen,
    Method,
    Outputs,
    StepInfo,
    Weights,
)
from attent_jax.core.quantities import prediction_entropy
from attent_jax.core.rows import Rows
from attent_jax.core.states import choose
from attent_jax.methods.descent import Descent, DescentState, Scalar
from attent_jax.methods.later.augmentations import augmented_view
from attent_jax.models.heads.linear import Linear

Logits = Float[Array, "batch classes"]
PerImage = Float[Array, "batch"]


def _min_max_scaled(values: PerImage, rows: Rows) -> PerImage:
    everyone, valid = rows.gather(values), rows.gather(rows.mask)
    low = everyone.min(where=valid, initial=jnp.inf)
    high = everyone.max(where=valid, initial=-jnp.inf)
    return jnp.where(rows.mask, values - low, 0) / jnp.where(high > low, high - low, 1)


def _soft_likelihood_ratio(logits: Logits) -> PerImage:
    q = jnp.minimum(jax.nn.softmax(logits), 0.99)
    return -jnp.sum(q * jnp.log(q / (1 - q) + 1e-5), axis=-1)


def _symmetric_cross_entropy(a: Logits, b: Logits) -> PerImage:
    one_way = optax.softmax_cross_entropy(a, jax.nn.softmax(b))
    return (one_way + optax.softmax_cross_entropy(b, jax.nn.softmax(a))) / 2


def roid(descent: Descent) -> Method:
    """Returns ROID. Its own state is the moving average of the batches' mean prediction."""

    def step(frozen: Frozen, state: DescentState, batch: Batch) -> tuple[DescentState, StepInfo]:
        rows, views = batch.rows, jax.vmap(augmented_view)(state.keys(batch.ids), batch.images)

        def own_loss(params: Weights, outputs: Outputs) -> tuple[Scalar, Rows]:
            fixed = jax.lax.stop_gradient(outputs.logits)
            novelty = optax.cosine_distance(jax.nn.softmax(fixed), state.own)
            diversity = _min_max_scaled(novelty, rows)
            certainty = _min_max_scaled(-prediction_entropy(fixed), rows)
            kept = rows.where(diversity >= rows.mean(diversity))
            viewed = descent.model(frozen.weights | params, views, rows=kept).logits
            each = _soft_likelihood_ratio(outputs.logits)
            each += _symmetric_cross_entropy(outputs.logits, viewed)
            return kept.sum(jnp.exp(3 * diversity * certainty) * each) / rows.count(), kept

        derivative = descent.differentiate(frozen, state, batch, own_loss)
        state, info = descent.step_down(state, derivative, kept=derivative.own)
        prior = rows.mean(jax.nn.softmax(info.logits))
        after = state._replace(
            params=optax.incremental_update(descent.select(frozen.weights), state.params, 0.01),
            own=0.9 * state.own + 0.1 * prior,
        )
        return choose(info.metrics["skipped"], state, after), info

    def uniform(frozen: Frozen) -> Float[Array, "classes"]:
        return jax.nn.softmax(jnp.zeros_like(Linear.of(frozen.weights).bias))

    return descent.method(step, uniform)
