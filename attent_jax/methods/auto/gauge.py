"""The calibrated drift score. Its limits come from the source's own sample, and so suit any model.

A batch has shifted if its attention signatures lie to one side of the source's, as under one
corruption, or far out on any side, as under a mix. A feed of one subject does a little of both. How
much is learnt from the sample's groups of look-alikes: each image, and those nearest in features.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.contracts import Batch, Scalar, SourceStatistics
from attent_jax.core.quantities import unit_length
from attent_jax.core.rows import Rows
from attent_jax.methods.wrappers import drift
from attent_jax.stats.early import SIGNATURE
from attent_jax.stats.sample import check_size, sample_in

_WIDEST = 2
_GROUP = 8  # look-alikes that stand for one subject
_CLEAN_GROUPS, _CLEAN_IMAGES = 0.99, 0.995  # the shares of them that stay within the limits


class Limits(NamedTuple):
    """Distances that clean images stay within, in units of a typical one's."""

    aside: Scalar  # of one subject's mean
    far_subject: Scalar  # of one subject's typical image
    far_image: Scalar
    likeness: Scalar  # the mean cosine between the features of two look-alikes

    def for_likeness(self, likeness: Scalar) -> "Limits":
        """Allows more for a batch whose images are more alike than the sample's groups are."""
        wider = jnp.sqrt(jnp.clip(likeness / jnp.maximum(self.likeness, 1e-6), 1, _WIDEST**2))
        far_subject = jnp.minimum(self.far_subject**wider, self.far_image)
        return self._replace(aside=self.aside * wider, far_subject=far_subject)

    @property
    def between_subjects(self) -> Scalar:
        return 2**0.5 * self.aside


class View(NamedTuple):
    """What is known of a batch before it is answered. In the means, each scene counts once."""

    position: Float[Array, "numbers"]  # the mean, once far images are pulled in
    true_position: Float[Array, "numbers"]
    distance: Scalar  # the images' geometric mean
    thumbnail: Float[Array, "pixels"]  # the mean of unit vectors
    scenes: Scalar
    shares: Float[Array, "batch"]  # of a scene, for each image

    def mean(self, values: Float[Array, "batch *shape"], rows: Rows) -> Float[Array, "*shape"]:
        return _mean_of_scenes(values, self.shares, rows)

    @property
    def has_variety(self) -> Array:
        return self.scenes > drift.FEWEST_SCENES


def _mean_of_scenes(values: Array, shares: Float[Array, "batch"], rows: Rows) -> Array:
    weighted = values * jnp.expand_dims(shares, range(1, values.ndim))
    return rows.sum(weighted) / jnp.maximum(rows.sum(shares), 1e-6)


def _log_distances(points: Float[Array, "images numbers"]) -> Float[Array, "images"]:
    return jnp.log(jnp.linalg.norm(points, axis=1) + 1e-6)


def _shared(members: Float[Array, "groups members numbers"]) -> Float[Array, "groups"]:
    """Returns the mean product of two different members, to which chance adds nothing."""
    products = jnp.sum(members.sum(axis=1) ** 2, axis=1) - jnp.sum(members**2, axis=(1, 2))
    return products / (_GROUP * (_GROUP - 1))


def likeness_of(
    features: Float[Array, "batch width"], statistics: SourceStatistics, rows: Rows
) -> Scalar:
    units = unit_length(features - sample_in(statistics).features.mean(axis=0))
    count = rows.count()
    return (jnp.sum(rows.sum(units) ** 2) - count) / jnp.maximum(count * (count - 1), 1)


def calibrate(statistics: SourceStatistics) -> Limits:
    check_size(statistics)
    sample = sample_in(statistics)
    features = unit_length(sample.features - sample.features.mean(axis=0))
    _, groups = jax.lax.top_k(jnp.dot(features, features.T, precision="highest"), _GROUP)
    points = drift.whitened(sample.signatures, statistics[SIGNATURE])
    shared = jnp.quantile(_shared(drift.pulled_in(points)[groups]), _CLEAN_GROUPS)
    distances = _log_distances(points)
    return Limits(
        jnp.sqrt(jnp.maximum(shared, 0)),
        jnp.exp(jnp.quantile(distances[groups].mean(axis=1), _CLEAN_GROUPS)),
        jnp.exp(jnp.quantile(distances, _CLEAN_IMAGES)),
        _shared(features[groups]).mean(),
    )


def view_of(
    batch: Batch, signatures: Float[Array, "batch numbers"], statistics: SourceStatistics
) -> View:
    # New images lie further out than those that the covariance was fitted to, by this much.
    images, numbers = sample_in(statistics).signatures.shape
    overfit = ((images + 1) / (images - numbers - 2)) ** 0.5
    points = drift.whitened(signatures, statistics[SIGNATURE]) / overfit
    small = drift.thumbnails(batch.images)
    shares = drift.shares_of_scenes(small, batch.rows)
    position, true_position, distance, thumbnail = (
        _mean_of_scenes(values, shares, batch.rows)
        for values in (drift.pulled_in(points), points, _log_distances(points), unit_length(small))
    )
    scenes = batch.rows.sum(shares)
    return View(position, true_position, jnp.exp(distance), thumbnail, scenes, shares)


def reach(limits: Limits, *scenes: Scalar) -> Scalar:
    """Returns how far apart samples of these sizes may lie under one and the same shift."""
    return jnp.sqrt(sum(limits.aside**2 + drift.CHANCE / jnp.maximum(n, 1) for n in scenes))


def score(view: View, limits: Limits) -> Scalar:
    """Returns the drift score. Above 1, the batch has shifted."""
    aside = jnp.linalg.norm(view.position) / reach(limits, view.scenes)
    chance = (limits.far_image - limits.far_subject) / jnp.sqrt(jnp.maximum(view.scenes, 1))
    return jnp.maximum(aside * view.has_variety, view.distance / (limits.far_subject + chance))
