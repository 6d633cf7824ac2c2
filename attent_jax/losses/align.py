"""CFA's overall term and SHOT's diversity, without labels, and only on varied batches."""

import jax.numpy as jnp

from attent_jax.core.contracts import Loss, Outputs, Scalar, SourceStatistics
from attent_jax.core.quantities import entropy_of, squash
from attent_jax.core.rows import Rows
from attent_jax.losses.cmd import cmd
from attent_jax.losses.variety import variety
from attent_jax.models.heads.head import Head
from attent_jax.stats.early import SIGNATURE
from attent_jax.stats.sample import SAMPLE, sample_in

_SPAN = 2.0  # of tanh


def align(head: Head) -> Loss:
    """Gives the squashed features the sample's mean and variance, and spreads the answers out.

    Both would harm a feed of few classes, so the loss is weighted by the batch's `variety`.
    """

    def evaluate(outputs: Outputs, source: SourceStatistics, rows: Rows) -> Scalar:
        clean = squash(sample_in(source).features)
        goal = jnp.stack([clean.mean(axis=0), clean.var(axis=0)])
        gap = cmd(rows.moments(squash(outputs.features), len(goal)), goal, _SPAN)
        spread = entropy_of(rows.mean(head.shares(outputs.logits)))
        return variety(outputs.logits, rows, head) * (gap - spread)

    return Loss(evaluate, needs=frozenset({SIGNATURE, SAMPLE}))
