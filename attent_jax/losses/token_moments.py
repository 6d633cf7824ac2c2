"""Matching the moments of a frame's patch tokens, which are enough to stand for a batch."""

import jax.numpy as jnp

from attent_jax.core.contracts import Loss, Outputs, Scalar, SourceStatistics
from attent_jax.core.rows import Rows
from attent_jax.stats.pixelwise import TOKEN_MOMENTS


def token_moments() -> Loss:
    """Returns the mean distance of each late channel's mean and deviation from the source's."""

    def evaluate(outputs: Outputs, source: SourceStatistics, rows: Rows) -> Scalar:
        assert outputs.token_moments is not None
        return jnp.abs(rows.mean(outputs.token_moments) - source[TOKEN_MOMENTS][0]).mean()

    return Loss(evaluate, needs=frozenset({TOKEN_MOMENTS}))
