"""What the stages of `auto` tell each other in a step, in the order in which they find it."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from attent_jax.core.contracts import Images, Outputs, Scalar, SourceStatistics, Weights
from attent_jax.methods.drift import Limits, View
from attent_jax.methods.evidence import Evidence
from attent_jax.models.vit.layers import Tokens
from attent_jax.stats.early import PATCHES, SIGNATURE, MeanAndCovariance

Flag = Bool[Array, ""]

POOLED_IMAGES = 128  # of a shift, from which its map is fitted
# A later change of mind would leave the LayerNorms behind another map than they were learnt with.
_TRIED_IMAGES = 64


class Drift(NamedTuple):
    """From `Detect`: where the batch lies, compared with the source."""

    view: View
    limits: Limits
    score: Scalar
    partway: Images | Tokens  # from which the source model's pass can go on


class Past(NamedTuple):
    """A scene when it was first seen clean. It stays so, or a slow dusk would never be noticed."""

    thumbnail: Float[Array, "pixels"]
    position: Float[Array, "numbers"]
    patches: MeanAndCovariance
    features: Float[Array, "width"]
    answer: Float[Array, "outcomes"]  # the source model's


class Scene(NamedTuple):
    """From `Camera`: whether the batch shows the scene of a fixed camera's past."""

    past: Past
    is_same: Flag
    score: Scalar  # how far it has moved from that past. Above 1, it has shifted
    may_be_new: Flag  # whether it shows another single scene, which at rest becomes the past


class Recalled(NamedTuple):
    """From `Recall`, with the batch's `Shift`."""

    is_switch: Flag  # whether it is another shift than the one that was last adapted to


class Shift(NamedTuple):
    """All that is known of one shift. The inner stages update it, and `Recall` remembers it."""

    number: Int[Array, ""]  # from 1, in the order of their first appearance; 0 for an empty place
    last_seen: Int[Array, ""]  # higher is later
    of_own_past: Bool[Array, ""]  # whether it is a fixed camera's departure from its past
    position: Float[Array, "numbers"]
    scenes: Scalar
    patches: MeanAndCovariance
    images: Scalar  # that those moments are of
    evidence: Evidence
    weights: Weights
    images_learnt: Scalar

    @classmethod
    def none(cls, statistics: SourceStatistics, weights: Weights) -> "Shift":
        zero, never = jnp.zeros(()), jnp.int32(0)
        nowhere = jnp.zeros_like(statistics[SIGNATURE][0])
        unmeasured = (statistics[PATCHES], zero, Evidence.none())
        return cls(never, never, jnp.array(False), nowhere, zero, *unmeasured, weights, zero)

    def doubles_with(self, images: Scalar) -> Bool[Array, ""]:
        """Returns whether these take its moments past a power of two, and so call for a new fit."""
        before, after = (jnp.frexp(count)[1] for count in (self.images, self.images + images))
        return (self.images < POOLED_IMAGES) & (after > before)

    def is_tried_with(self, images: Scalar) -> Bool[Array, ""]:
        """Returns whether the fit that takes in these images must show that it helps."""
        is_open = (self.images < _TRIED_IMAGES) & ~self.evidence.settles_it
        return is_open & self.doubles_with(images)


class Decision(NamedTuple):
    """From `Decide`: what to do with the batch."""

    adapting: Flag
    tries_the_map: Flag
    learns: Flag


class Answer(NamedTuple):
    """The answer, unless the learner gives one. It is the source's until `TryMap` replaces it."""

    outputs: Outputs
