"""CFA's overall term and SHOT's diversity, without labels, and only on varied batches."""

import jax
import jax.numpy as jnp

from attent_jax.core.contracts import Loss, Outputs, Scalar, SourceStatistics
from attent_jax.core.quantities import entropy_of, squash
from attent_jax.core.rows import Rows
from attent_jax.losses.cmd import cmd
from attent_jax.losses.variety import variety
from attent_jax.models.heads.head import Head
from attent_jax.stats.early import SIGNATURE
from attent_jax.stats.sample import SAMPLE, nearest_clean, sample_in

_SPAN = 2.0  # of tanh
_ORDER = 2  # the mean and the variance


def align(head: Head) -> Loss:
    """Gives the features the mean and variance of clean ones, and spreads the answers out.

    Their goal is the whole sample's moments as far as the batch shows all of the model's classes.
    For the rest it is those of each image's nearest in the sample, or a feed of dogs would be
    pulled towards all the other classes. Both terms would still harm a feed of few classes, so the
    loss is weighted by the batch's `variety`.
    """

    def evaluate(outputs: Outputs, source: SourceStatistics, rows: Rows) -> Scalar:
        ours, of_nearest = (
            rows.moments(squash(features), _ORDER)
            for features in (outputs.features, nearest_clean(outputs.features, source))
        )
        clean = squash(jnp.asarray(sample_in(source).features))
        of_all = Rows(jnp.ones(len(clean), bool)).moments(clean, _ORDER)
        spread = entropy_of(rows.mean(head.shares(outputs.logits)))
        shown = jax.lax.stop_gradient(jnp.exp(spread)) / outputs.logits.shape[-1]
        goal = of_nearest + shown * (of_all - of_nearest)
        return variety(outputs.logits, rows, head) * (cmd(ours, goal, _SPAN) - spread)

    return Loss(evaluate, needs=frozenset({SIGNATURE, SAMPLE}))
