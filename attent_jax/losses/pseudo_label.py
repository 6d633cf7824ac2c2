"""Pseudo-labels (Lee 2013)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.contracts import Loss, Outputs, SourceStatistics
from attent_jax.core.rows import Rows


def pseudo_label() -> Loss:
    """The cross-entropy against the most probable class, with no threshold."""

    def evaluate(outputs: Outputs, source: SourceStatistics, rows: Rows) -> Float[Array, ""]:
        log_p = jax.nn.log_softmax(outputs.logits)
        return -rows.mean(jnp.take_along_axis(log_p, log_p.argmax(-1, keepdims=True), -1)[:, 0])

    return Loss(evaluate)
