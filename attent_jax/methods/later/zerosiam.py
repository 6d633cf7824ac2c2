"""ZeroSiam (Chen et al. 2026): minimise entropy through a predictor, held near the plain answer."""

import jax
import jax.numpy as jnp

from attent_jax.core.contracts import Batch, Frozen, Method, Outputs, Scalar, StepInfo, Weights
from attent_jax.methods.descent import Descent, DescentState
from attent_jax.methods.later.predictor import Predictor
from attent_jax.models.heads.catalogue import head_of


def zerosiam(descent: Descent, predictor_rate: float, confidence_power: float) -> Method:
    """As published, `confidence_power` is 0, and all images weigh the same."""
    predictor, head = Predictor.added_to(descent, predictor_rate), head_of(descent.model)

    def step(frozen: Frozen, state: DescentState, batch: Batch) -> tuple[DescentState, StepInfo]:
        def own_loss(params: Weights, outputs: Outputs) -> tuple[Scalar, None]:
            predicted = predictor.logits(frozen.weights | params, outputs.features)
            log_p = jax.nn.log_softmax(head.choices(jax.lax.stop_gradient(outputs.logits)))
            log_q = jax.nn.log_softmax(head.choices(predicted))
            both_ways = (jnp.exp(log_p) - jnp.exp(log_q)) * (log_p - log_q)  # the two KLs
            each = head.entropy(predicted) + both_ways.reshape(len(predicted), -1).sum(axis=1)
            confidence = jnp.exp(log_p.max(axis=-1)).reshape(len(each), -1).mean(axis=1)
            weight = confidence**confidence_power
            return batch.rows.sum(weight * each) / jnp.maximum(batch.rows.sum(weight), 1e-30), None

        return descent.step_down(state, descent.differentiate(frozen, state, batch, own_loss))

    return predictor.method(step)
