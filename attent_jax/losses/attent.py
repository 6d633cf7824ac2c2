"""Attent (Kojima, Iwasawa and Matsuo 2022, Eq. 9–12)."""

import math

from jaxtyping import Array, Float

from attent_jax.core.contracts import Loss, Outputs, SourceStatistics
from attent_jax.core.rows import Rows
from attent_jax.losses.cmd import cmd


def attent(order: int) -> Loss:
    """Matches the batch's attention entropies to the source's, up to the moment of this order.

    The loss is the mean over layers and heads of Σₖ ‖mₖ(batch) − mₖ(source)‖ / (log T)ᵏ, with the
    norm taken over the T query tokens.
    """

    def evaluate(outputs: Outputs, source: SourceStatistics, rows: Rows) -> Float[Array, ""]:
        entropy = outputs.attention_entropy
        assert entropy is not None
        span = math.log(entropy.shape[-1])  # an entropy over T keys lies between 0 and log T
        return cmd(rows.moments(entropy, order), source["attention_entropy"][:order], span).mean()

    return Loss(evaluate, needs=frozenset({"attention_entropy"}), reads_entropy=True)
