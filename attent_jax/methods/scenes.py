"""Counting the different scenes in a batch. A repeated frame is no further evidence of a shift."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.contracts import Images
from attent_jax.core.rows import Rows

FEWEST_SCENES = 3.5  # that tell a shift from a subject; not whole, so rounding cannot matter
THUMBNAIL = 16
SAME_SCENE = 0.1  # a correlation of 0.9
FLICKER = 0.25  # in squared grey levels; it makes all blank frames one scene


def thumbnails(images: Images) -> Float[Array, "batch pixels"]:
    """Returns each image small and grey, less its mean."""
    grey = images.astype(jnp.float32).mean(axis=-1)
    small = jax.image.resize(grey, (len(grey), THUMBNAIL, THUMBNAIL), "linear")
    return small.reshape(len(grey), -1) - small.mean(axis=(1, 2))[:, None]


def shares_of_scenes(own: Float[Array, "batch pixels"], rows: Rows) -> Float[Array, "batch"]:
    """Returns each frame's share of its scene: one over the number of frames like it."""
    everyone = rows.gather(own)
    energies = jnp.sum(own**2, axis=1)[:, None] + jnp.sum(everyone**2, axis=1)
    gaps = energies - 2 * jnp.dot(own, everyone.T, precision="highest")
    alike = (gaps <= SAME_SCENE * energies + FLICKER * own.shape[1]) & rows.gather(rows.mask)
    return 1 / jnp.maximum(alike.sum(axis=1), 1)
