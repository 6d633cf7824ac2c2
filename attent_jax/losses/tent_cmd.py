"""The Attent paper's ablation “Tent + CMD” (Section 4.5)."""

import math

from jaxtyping import Array, Float

from attent_jax.core.contracts import Loss, Outputs, SourceStatistics
from attent_jax.core.quantities import prediction_entropy
from attent_jax.core.rows import Rows
from attent_jax.losses.cmd import cmd

_ORDER = 3


def tent_cmd() -> Loss:
    """Matches the moments of the predictions' entropy, which lies between 0 and log C."""

    def evaluate(outputs: Outputs, source: SourceStatistics, rows: Rows) -> Float[Array, ""]:
        moments = rows.moments(prediction_entropy(outputs.logits), _ORDER)
        goal = source["prediction_entropy"][:_ORDER]
        return cmd(moments[:, None], goal[:, None], math.log(outputs.logits.shape[-1]))

    return Loss(evaluate, needs=frozenset({"prediction_entropy"}))
