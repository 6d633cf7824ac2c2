"""Whether recolouring helps, told without labels.

The map undoes fog and blur, and ruins a sketch. It brings the attention nearer to the source's in
both cases. What tells them apart is whether it brings each image's features nearer to those of some
clean image. The logits are no guide: a shift can push them far towards a wrong class.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from attent_jax.core.contracts import Logits, Scalar
from attent_jax.core.rows import Rows
from attent_jax.models.heads.head import Head
from attent_jax.stats.sample import Features, cosines_with

_FEWEST_SCENES = 7.5  # that can settle it; not whole, so rounding cannot matter
_DECISIVE = 3  # standard errors


def familiarity(features: Features, clean: Features) -> Float[Array, "images"]:
    """Returns each image's cosine to the nearest clean one, about the clean ones' mean."""
    return cosines_with(clean, features).max(axis=1)


def outcomes(logits: Logits, head: Head) -> Float[Array, "images outcomes"]:
    """Returns each outcome's probability. With independent sigmoids, a "no" is an outcome too."""
    return jax.nn.softmax(head.choices(logits)).reshape(len(logits), -1)


def agreement(
    logits: Logits, head: Head, known: Float[Array, "outcomes"]
) -> Float[Array, "images"]:
    """Returns the probability that each answer has in common with a known one."""
    return jnp.minimum(outcomes(logits, head), known).sum(axis=1)


class Evidence(NamedTuple):
    """The changes that the map has made so far: in familiarity, or in agreement with a past."""

    scenes: Scalar
    total: Scalar
    squares: Scalar

    @classmethod
    def none(cls) -> "Evidence":
        return cls(*jnp.zeros(3))

    def added(
        self, changes: Float[Array, "batch"], shares: Float[Array, "batch"], rows: Rows
    ) -> "Evidence":
        terms = jnp.stack([shares, shares * changes, shares * changes**2], axis=1)
        return Evidence(*(jnp.stack(self) + rows.sum(terms)))

    @property
    def mean(self) -> Scalar:
        return self.total / jnp.maximum(self.scenes, 1)

    @property
    def favours_the_map(self) -> Bool[Array, ""]:
        return self.total > 0

    @property
    def settles_it(self) -> Bool[Array, ""]:
        """Only a clear gain does. A map that lost is tried again after its next fit."""
        variance = self.squares / jnp.maximum(self.scenes, 1) - self.mean**2
        is_decisive = self.mean**2 * (self.scenes - 1) > _DECISIVE**2 * variance
        return is_decisive & (self.total > 0) & (self.scenes > _FEWEST_SCENES)
