"""A predictor: a matrix between the features and the head, which only a loss looks through.

It takes up what is common to all images, so that the model need not collapse to lower the loss.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.contracts import Frozen, Logits, Method, Scalar, Weights
from attent_jax.core.rows import Rows
from attent_jax.methods.descent import Descent
from attent_jax.models.heads.head import Head
from attent_jax.models.heads.linear import Linear

_PREDICTOR = "predictor"


@dataclass(frozen=True)
class Predictor:
    """The matrix is the identity plus `scale` times a parameter, which sets its own rate."""

    descent: Descent
    scale: float

    @classmethod
    def added_to(cls, descent: Descent, predictor_rate: float) -> "Predictor":
        def select(weights: Weights) -> Weights:
            width = len(Linear.of(weights).kernel)
            return descent.select(weights) | {_PREDICTOR: jnp.zeros((width, width))}

        # Under SGD the scale acts twice, on the gradient and on the step.
        scale = predictor_rate if descent.optimizer == "adam" else predictor_rate**0.5
        return cls(replace(descent, select=select), scale)

    def logits(self, weights: Weights, features: Float[Array, "batch width"]) -> Logits:
        change = jnp.dot(features, weights[_PREDICTOR], precision="highest")
        return Linear.of(weights).logits(features + self.scale * change)

    def method(self, step: Any, own: Callable[[Frozen], Any] = lambda _: None) -> Method:
        def adapted_weights(_: Frozen, state: Any) -> Weights:
            return {name: x for name, x in state.params.items() if name != _PREDICTOR}

        return self.descent.method(step, own)._replace(adapted_weights=adapted_weights)


def taught(pupil: Logits, teacher: Logits, rows: Rows, head: Head) -> Scalar:
    """Returns the mean KL from the teacher, over the images of which the teacher is the surer."""
    log_p = jax.nn.log_softmax(head.choices(jax.lax.stop_gradient(teacher)))
    log_q = jax.nn.log_softmax(head.choices(pupil))

    def total(values: Array) -> Float[Array, "batch"]:
        return values.reshape(len(pupil), -1).sum(axis=1)

    is_surer = total(log_p.max(axis=-1)) > total(log_q.max(axis=-1))
    return rows.where(is_surer).mean(total(jnp.exp(log_p) * (log_p - log_q)))
