"""Tent (Wang et al. 2021; Eq. 4 of the Attent paper)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.contracts import Loss, Outputs, SourceStatistics
from attent_jax.core.rows import Rows


def prediction_entropy(logits: Float[Array, "*batch classes"]) -> Float[Array, "*batch"]:
    """−Σ p log p, from logits so that p = 0 has a finite gradient."""
    log_p = jax.nn.log_softmax(logits)
    return -jnp.sum(jnp.exp(log_p) * log_p, axis=-1)


def tent() -> Loss:
    """The mean entropy of the predictions."""

    def evaluate(outputs: Outputs, source: SourceStatistics, rows: Rows) -> Float[Array, ""]:
        return rows.mean(prediction_entropy(outputs.logits))

    return Loss(evaluate)
