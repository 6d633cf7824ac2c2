"""Familiarity: how near an image's features are to those of some clean image.

It asks nothing of a batch's mix of classes, unlike the losses that match moments.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.contracts import Loss, Outputs, Scalar, SourceStatistics
from attent_jax.core.quantities import unit_length
from attent_jax.core.rows import Rows
from attent_jax.stats.sample import SAMPLE

_SOFTNESS, _WEIGHT = 0.05, 10.0


def cosines(
    features: Float[Array, "batch width"], clean: Float[Array, "clean width"]
) -> Float[Array, "batch clean"]:
    """Returns each image's cosine to each clean one, about the clean ones' mean."""
    ours, theirs = (unit_length(each - clean.mean(axis=0)) for each in (features, clean))
    return jnp.dot(ours, theirs.T, precision="highest")


def familiar() -> Loss:
    """Returns minus a soft maximum of each image's cosines to the source's sample."""

    def evaluate(outputs: Outputs, source: SourceStatistics, rows: Rows) -> Scalar:
        each = cosines(outputs.features, source[SAMPLE][:, -outputs.features.shape[1] :])
        return -_SOFTNESS * rows.mean(jax.nn.logsumexp(each / _SOFTNESS, axis=1))

    return Loss(evaluate, frozenset({SAMPLE}), weight=_WEIGHT)
