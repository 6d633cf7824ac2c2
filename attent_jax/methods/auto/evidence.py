"""Whether recolouring helps, told without labels.

The map undoes fog and blur, and ruins a sketch. It brings the attention nearer to the source's in
both cases. Two signs tell them apart: whether each image's features come nearer to those of some
clean image, and whether its top logit stands out more.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from attent_jax.core.contracts import Logits, Outputs, Scalar, Weights
from attent_jax.core.quantities import classify, unit_length
from attent_jax.core.rows import Rows

Features = Float[Array, "images width"]

_FEWEST_SCENES = 7.5  # that can settle it; not whole, so rounding cannot matter
_DECISIVE = 3  # standard errors


def _cosines(features: Features, clean: Features) -> Float[Array, "images clean"]:
    ours, theirs = (unit_length(each - clean.mean(axis=0)) for each in (features, clean))
    return jnp.dot(ours, theirs.T, precision="highest")


def _signs(cosines: Float[Array, "images clean"], logits: Logits) -> Float[Array, "images 2"]:
    return jnp.stack([cosines.max(axis=1), logits.max(axis=1) - logits.mean(axis=1)], axis=1)


def spreads_of_signs(clean: Features, weights: Weights) -> Float[Array, "2"]:
    """Returns each sign's deviation over the clean images, which is its unit."""
    to_others = _cosines(clean, clean) - 2 * jnp.eye(len(clean))
    return _signs(to_others, classify(weights, clean)).std(axis=0) + 1e-6


def familiarity(
    outputs: Outputs, clean: Features, spreads: Float[Array, "2"]
) -> Float[Array, "images"]:
    """Returns the mean of the two signs."""
    return (_signs(_cosines(outputs.features, clean), outputs.logits) / spreads).mean(axis=1)


class Evidence(NamedTuple):
    """The changes in familiarity that the map has made so far."""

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
