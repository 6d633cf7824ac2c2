"""Tent (Wang et al. 2021; Eq. 4 of the Attent paper)."""

from jaxtyping import Array, Float

from attent_jax.core.contracts import Loss, Outputs, SourceStatistics
from attent_jax.core.quantities import prediction_entropy
from attent_jax.core.rows import Rows


def tent() -> Loss:
    """The mean entropy of the predictions."""

    def evaluate(outputs: Outputs, source: SourceStatistics, rows: Rows) -> Float[Array, ""]:
        return rows.mean(prediction_entropy(outputs.logits))

    return Loss(evaluate)
