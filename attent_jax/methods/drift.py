"""The drift score: whether a batch has shifted, told without labels.

A batch has shifted if its attention signatures lie to one side of the source's, as under one
corruption, or far out on any side, as under a mix. A feed of one subject does a little of both. How
much is learnt from the source's sample, in which each image and those nearest to it in features
stand for one subject. So the limits suit any model.

Distances are Mahalanobis distances, in units of a typical clean photo's from the source's mean.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from attent_jax.core.contracts import Batch, Frozen, Scalar, SourceStatistics
from attent_jax.core.quantities import unit_length
from attent_jax.core.rows import Rows
from attent_jax.core.states import choose
from attent_jax.methods.scenes import FEWEST_SCENES, shares_of_scenes, thumbnails
from attent_jax.stats.early import SIGNATURE, signatures_of
from attent_jax.stats.sample import (
    SAMPLE,
    Features,
    can_score_drift,
    check_sample,
    nearest_clean,
    sample_in,
)

Points = Float[Array, "images numbers"]

FEWEST_IMAGES = math.ceil(FEWEST_SCENES)

_LIMITS = "drift_limits"
CHANCE = 2.0  # chance may move the mean of n scenes by the root of this over n
FARTHEST = 1.5  # so that one odd image cannot carry its batch
_RIDGE = 0.003
_PLACING_SCENES = 128  # only its first scenes place a shift, so that a slow change is noticed
_WIDEST = 2
_GROUP = 8  # look-alikes that stand for one subject
_CLEAN_GROUPS, _CLEAN_IMAGES = 0.99, 0.995  # the shares of them that stay within the limits
# Clean batches of 16 stayed under these with eight models, even when made of look-alikes.
_CLEAN_LOOK, _LOOK_BY_CHANCE, _SUBJECTS_LOOK = 0.05, 0.6, 3


class Limits(NamedTuple):
    """The distances that clean images stay within."""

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
    def has_variety(self) -> Bool[Array, ""]:
        return self.scenes > FEWEST_SCENES


def _mean_of_scenes(values: Array, shares: Float[Array, "batch"], rows: Rows) -> Array:
    weighted = values * jnp.expand_dims(shares, range(1, values.ndim))
    return rows.sum(weighted) / jnp.maximum(rows.sum(shares), 1e-6)


def whitened(signatures: Points, statistics: SourceStatistics) -> Points:
    """Puts the source's mean at the origin, and a typical clean photo at a distance of 1."""
    mean, covariance = statistics[SIGNATURE][0], statistics[SIGNATURE][1:]
    # A head that never varies must not make the covariance singular.
    ridge = _RIDGE * jnp.diag(covariance) + 1e-10
    root = jnp.linalg.cholesky(covariance + jnp.diag(ridge))
    points = jax.scipy.linalg.solve_triangular(root, (signatures - mean).T, lower=True).T
    return points / len(mean) ** 0.5


def _pulled_in(points: Points) -> Points:
    return points / jnp.maximum(jnp.linalg.norm(points, axis=1, keepdims=True) / FARTHEST, 1)


def _log_distances(points: Points) -> Float[Array, "images"]:
    return jnp.log(jnp.linalg.norm(points, axis=1) + 1e-6)


def _shared(members: Float[Array, "groups members numbers"]) -> Float[Array, "groups"]:
    """Returns the mean product of two different members, to which chance adds nothing."""
    products = jnp.sum(members.sum(axis=1) ** 2, axis=1) - jnp.sum(members**2, axis=(1, 2))
    return products / (_GROUP * (_GROUP - 1))


def _likeness(features: Features, statistics: SourceStatistics, rows: Rows) -> Scalar:
    """Returns the mean cosine between the features of two different images."""
    units = unit_length(features - sample_in(statistics).features.mean(axis=0))
    count = rows.count()
    return (jnp.sum(rows.sum(units) ** 2) - count) / jnp.maximum(count * (count - 1), 1)


def calibrate(statistics: SourceStatistics) -> Limits:
    check_sample(statistics)
    sample = sample_in(statistics)
    features = unit_length(sample.features - sample.features.mean(axis=0))
    _, groups = jax.lax.top_k(jnp.dot(features, features.T, precision="highest"), _GROUP)
    points = whitened(sample.signatures, statistics)
    shared = jnp.quantile(_shared(_pulled_in(points)[groups]), _CLEAN_GROUPS)
    distances = _log_distances(points)
    return Limits(
        jnp.sqrt(jnp.maximum(shared, 0)),
        jnp.exp(jnp.quantile(distances[groups].mean(axis=1), _CLEAN_GROUPS)),
        jnp.exp(jnp.quantile(distances, _CLEAN_IMAGES)),
        _shared(features[groups]).mean(),
    )


def with_limits(statistics: dict[str, Any]) -> dict[str, Any]:
    """Adds the limits to statistics that can give them, so that no step calibrates again."""
    if not can_score_drift(statistics):
        return statistics
    limits = jax.jit(calibrate)({name: statistics[name] for name in (SIGNATURE, SAMPLE)})
    return statistics | {_LIMITS: np.array(limits)}


def limits_in(statistics: SourceStatistics) -> Limits:
    return Limits(*statistics[_LIMITS]) if _LIMITS in statistics else calibrate(statistics)


def view_of(batch: Batch, points: Points) -> View:
    small = thumbnails(batch.images)
    shares = shares_of_scenes(small, batch.rows)
    position, true_position, distance, thumbnail = (
        _mean_of_scenes(values, shares, batch.rows)
        for values in (_pulled_in(points), points, _log_distances(points), unit_length(small))
    )
    scenes = batch.rows.sum(shares)
    return View(position, true_position, jnp.exp(distance), thumbnail, scenes, shares)


def overfit(statistics: SourceStatistics) -> float:
    """Returns how much further out new images lie than those that the covariance was fitted to."""
    images, numbers = sample_in(statistics).signatures.shape
    return ((images + 1) / (images - numbers - 2)) ** 0.5


def calibrated_view_of(batch: Batch, signatures: Points, statistics: SourceStatistics) -> View:
    """Returns the view in the units of the `Limits`."""
    return view_of(batch, whitened(signatures, statistics) / overfit(statistics))


def reach(aside: Scalar | float, *scenes: Scalar) -> Scalar:
    """Returns how far apart samples of these sizes may lie under one and the same shift.

    `aside` is how far the choice of subject may move each.
    """
    return jnp.sqrt(sum(aside**2 + CHANCE / jnp.maximum(count, 1) for count in scenes))


def score(view: View, limits: Limits, look: Scalar | float = 0) -> Scalar:
    """Returns the drift score. Above 1, the batch has shifted."""
    aside = jnp.linalg.norm(view.position) / reach(limits.aside, view.scenes)
    chance = (limits.far_image - limits.far_subject) / jnp.sqrt(jnp.maximum(view.scenes, 1))
    far = view.distance / (limits.far_subject + chance)
    return jnp.maximum(jnp.hypot(aside, look) * view.has_variety, far)


def score_with_features(
    view: View, limits: Limits, features: Features, statistics: SourceStatistics, rows: Rows
) -> Scalar:
    """Returns the score once the whole forward pass has shown how alike the images are.

    Related subjects are alike, and so are the clean images that are nearest to them. That widens
    the limits. Likeness that those clean images lack is a common look, which a warp gives to
    unrelated images while it hardly moves their attention. That adds to the score.
    """
    nearest = nearest_clean(features, statistics)
    ours, theirs = (_likeness(each, statistics, rows) for each in (features, nearest))
    look = jnp.maximum(ours - _SUBJECTS_LOOK * jnp.maximum(theirs, 0), 0)
    clean_look = _CLEAN_LOOK + _LOOK_BY_CHANCE / jnp.maximum(view.scenes, 1)
    return score(view, limits.for_likeness(jnp.minimum(ours, theirs)), look / clean_look)


def score_of(batch: Batch, signatures: Points, statistics: SourceStatistics) -> Scalar:
    """Returns the drift score from the statistics alone, or NaN if they cannot give it."""
    if not can_score_drift(statistics):
        return jnp.float32(jnp.nan)
    return score(calibrated_view_of(batch, signatures, statistics), limits_in(statistics))


def measure_drift(model: Any, frozen: Frozen, batch: Batch) -> Scalar:
    """Runs the source model's early blocks, and returns the batch's drift score."""
    return score_of(batch, signatures_of(model, frozen.weights, batch.images)[0], frozen.statistics)


def placed(shift: Any, view: View) -> Any:
    """Pools the batch into a shift's `position` and `scenes`, until it has enough scenes."""
    scenes = shift.scenes + view.scenes
    position = shift.position + view.scenes / scenes * (view.position - shift.position)
    new, old = (position, scenes), (shift.position, shift.scenes)
    position, scenes = choose(shift.scenes < _PLACING_SCENES, new, old)
    return shift._replace(position=position, scenes=scenes)
