"""A fixed camera's own past, which is a far better reference for its frames than the source is."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from attent_jax.core.contracts import Scalar, SourceStatistics
from attent_jax.core.quantities import unit_length
from attent_jax.methods.auto.gauge import Limits, View
from attent_jax.methods.wrappers.drift import THUMBNAIL
from attent_jax.stats.early import PATCHES, MeanAndCovariance
from attent_jax.stats.sample import sample_in

_SAME_SCENE = 0.5  # the frames' mean correlation with the past, which a corruption lowers


class Past(NamedTuple):
    """A scene when it was first seen clean. It stays so, or a slow dusk would never be noticed."""

    thumbnail: Float[Array, "pixels"]
    position: Float[Array, "numbers"]
    patches: MeanAndCovariance
    features: Float[Array, "width"]
    answer: Float[Array, "outcomes"]  # the source model's

    @classmethod
    def none(cls, statistics: SourceStatistics, outcomes: int) -> "Past":
        signatures, features = sample_in(statistics)
        blank, nowhere = jnp.zeros(THUMBNAIL**2), jnp.zeros(signatures.shape[1])
        return cls(blank, nowhere, statistics[PATCHES], features[0], jnp.zeros(outcomes))

    def is_seen_in(self, view: View) -> Bool[Array, ""]:
        return jnp.sum(unit_length(self.thumbnail) * view.thumbnail) > _SAME_SCENE

    def score(self, view: View, limits: Limits) -> Scalar:
        """Returns the drift score of the same scene: it moved more than a new subject would."""
        gap = jnp.linalg.norm(view.true_position - self.position)
        return gap / jnp.maximum(limits.between_subjects, 1e-6)

    def agreement(self, answers: Float[Array, "batch outcomes"]) -> Float[Array, "batch"]:
        """Returns the probability that each answer has in common with its own."""
        return jnp.minimum(answers, self.answer).sum(axis=1)
