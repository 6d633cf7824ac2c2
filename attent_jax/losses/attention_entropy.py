"""The Attent paper's ablation “Attent − CMD” (Section 4.5), which should do harm."""

from jaxtyping import Array, Float

from attent_jax.core.contracts import Loss, Outputs, SourceStatistics
from attent_jax.core.rows import Rows


def attention_entropy() -> Loss:
    """The plain mean of the attention entropies."""

    def evaluate(outputs: Outputs, source: SourceStatistics, rows: Rows) -> Float[Array, ""]:
        assert outputs.attention_entropy is not None
        return rows.mean(outputs.attention_entropy.mean(axis=(1, 2, 3)))

    return Loss(evaluate, reads_entropy=True)
