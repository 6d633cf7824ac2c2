"""CFA's overall term and SHOT's diversity, without labels, and only on varied batches."""

from attent_jax.core.contracts import Loss, Outputs, Scalar, SourceStatistics
from attent_jax.core.quantities import entropy_of, squash
from attent_jax.core.rows import Rows
from attent_jax.losses.cmd import cmd
from attent_jax.losses.variety import variety
from attent_jax.models.heads.head import Head
from attent_jax.stats.early import SIGNATURE
from attent_jax.stats.sample import SAMPLE, nearest_clean

_SPAN = 2.0  # of tanh
_ORDER = 2  # the mean and the variance


def align(head: Head) -> Loss:
    """Gives the features the mean and variance of clean ones, and spreads the answers out.

    The clean ones are each image's nearest in the sample. The whole sample's moments would pull a
    feed of dogs towards all the other classes. Both terms would still harm a feed of few classes,
    so the loss is weighted by the batch's `variety`.
    """

    def evaluate(outputs: Outputs, source: SourceStatistics, rows: Rows) -> Scalar:
        ours, goal = (
            rows.moments(squash(features), _ORDER)
            for features in (outputs.features, nearest_clean(outputs.features, source))
        )
        spread = entropy_of(rows.mean(head.shares(outputs.logits)))
        return variety(outputs.logits, rows, head) * (cmd(ours, goal, _SPAN) - spread)

    return Loss(evaluate, needs=frozenset({SIGNATURE, SAMPLE}))
