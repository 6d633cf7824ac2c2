"""The drift score: whether a batch has shifted, told without labels and whatever it shows.

It is the Mahalanobis distance of the batch's mean attention signature from the source's, over the
distance that as many clean scenes of one subject could reach. Above 1, the input has shifted.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.contracts import Batch, Build, Frozen, Images, Method, Scalar, StepInfo
from attent_jax.core.rows import Rows
from attent_jax.models.vit.layers import Tokens
from attent_jax.models.vit.sliced import SlicedViT
from attent_jax.stats.early import SIGNATURE, MeanAndCovariance, signatures_of

# Distances are in units of a typical clean photo's own distance from the source's mean.
_SUBJECT = 0.36  # what a choice of subject may add, however many photos there are
CHANCE = 2.0  # and chance may add the root of this over their number
_FARTHEST = 1.5  # so that one odd image cannot carry its batch
_RIDGE = 0.003

FEWEST_SCENES = 3.5  # that tell a shift from a subject; not whole, so rounding cannot matter
THUMBNAIL = 16
_SAME_SCENE = 0.1  # a correlation of 0.9
_FLICKER = 0.25  # in squared grey levels; it makes all blank frames one scene


class Reading(NamedTuple):
    """Where a batch lies, with the source at the origin."""

    position: Float[Array, "numbers"]
    scenes: Scalar

    @property
    def score(self) -> Scalar:
        """The drift score, or NaN for too few scenes."""
        score = jnp.linalg.norm(self.position) / reach(self.scenes)
        return jnp.where(self.scenes > FEWEST_SCENES, score, jnp.nan)


def reach(*scenes: Scalar) -> Scalar:
    """Returns how far apart samples of these sizes may lie under one and the same shift."""
    return jnp.sqrt(sum(_SUBJECT**2 + CHANCE / jnp.maximum(count, 1) for count in scenes))


def whitened(
    signatures: Float[Array, "images numbers"], source: MeanAndCovariance
) -> Float[Array, "images numbers"]:
    """Puts the source's mean at the origin, and a typical clean photo at a distance of 1."""
    mean, covariance = source[0], source[1:]
    # A head that never varies must not make the covariance singular.
    ridge = _RIDGE * jnp.diag(covariance) + 1e-10
    root = jnp.linalg.cholesky(covariance + jnp.diag(ridge))
    points = jax.scipy.linalg.solve_triangular(root, (signatures - mean).T, lower=True).T
    return points / len(mean) ** 0.5


def pulled_in(points: Float[Array, "images numbers"]) -> Float[Array, "images numbers"]:
    return points / jnp.maximum(jnp.linalg.norm(points, axis=1, keepdims=True) / _FARTHEST, 1)


def read_drift(model: SlicedViT, frozen: Frozen, batch: Batch) -> tuple[Reading, Images | Tokens]:
    """Returns where the batch lies, and the last early block's input."""
    signatures, partway = signatures_of(model, frozen.weights, batch.images)
    points = pulled_in(whitened(signatures, frozen.statistics[SIGNATURE]))
    shares = shares_of_scenes(thumbnails(batch.images), batch.rows)
    scenes = batch.rows.sum(shares)
    position = batch.rows.sum(points * shares[:, None]) / jnp.maximum(scenes, 1)
    return Reading(position, scenes), partway


def thumbnails(images: Images) -> Float[Array, "batch pixels"]:
    """Returns each image small and grey, less its mean."""
    grey = images.astype(jnp.float32).mean(axis=-1)
    small = jax.image.resize(grey, (len(grey), THUMBNAIL, THUMBNAIL), "linear")
    return small.reshape(len(grey), -1) - small.mean(axis=(1, 2))[:, None]


def shares_of_scenes(own: Float[Array, "batch pixels"], rows: Rows) -> Float[Array, "batch"]:
    """Returns one over the number of frames like each. A repeated frame is no more evidence."""
    everyone = rows.gather(own)
    energies = jnp.sum(own**2, axis=1)[:, None] + jnp.sum(everyone**2, axis=1)
    gaps = energies - 2 * jnp.dot(own, everyone.T, precision="highest")
    alike = (gaps <= _SAME_SCENE * energies + _FLICKER * own.shape[1]) & rows.gather(rows.mask)
    return 1 / jnp.maximum(alike.sum(axis=1), 1)


def recording_drift(build: Build, model: SlicedViT) -> Method:
    method = build(model)

    def step(frozen: Frozen, state: Any, batch: Batch) -> tuple[Any, StepInfo]:
        state, info = method.step(frozen, state, batch)
        score = read_drift(model, frozen, batch)[0].score
        return state, info._replace(metrics=info.metrics | {"drift": score})

    return method._replace(step=step)
