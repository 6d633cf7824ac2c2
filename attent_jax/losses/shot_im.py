"""SHOT's information maximisation (Liang, Hu and Feng 2020)."""

import jax
from jaxtyping import Array, Float

from attent_jax.core.contracts import Loss, Outputs, SourceStatistics
from attent_jax.core.quantities import entropy_of, prediction_entropy
from attent_jax.core.rows import Rows


def shot_im() -> Loss:
    """The mean entropy of the predictions, minus the entropy of their mean."""

    def evaluate(outputs: Outputs, source: SourceStatistics, rows: Rows) -> Float[Array, ""]:
        mean_p = rows.mean(jax.nn.softmax(outputs.logits))
        return rows.mean(prediction_entropy(outputs.logits)) - entropy_of(mean_p)

    return Loss(evaluate)
