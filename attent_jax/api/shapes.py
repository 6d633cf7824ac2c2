"""Checks on the arrays that users give to the public functions. Under `jit` they cost nothing."""

from collections.abc import Iterator
from contextlib import contextmanager

import chex

from attent_jax.core.contracts import Batch, Images, Model
from attent_jax.core.errors import InputError
from attent_jax.core.pixels import checked_pixels, refuse_if
from attent_jax.models.vit.config import ViTConfig


@contextmanager
def _or_refuse(message: str) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        raise InputError(message) from error


def checked_images(model: Model, images: Images, are_scaled_down: bool = False) -> Images:
    """Returns the images, if a model from `load` can take them. A user's own takes what it will."""
    config = getattr(model, "config", None)
    if config is None:
        return images
    height, width = config.input_shape
    with _or_refuse(
        f"the images have the shape {images.shape}, and the model takes (batch, {height}, "
        f"{width}, 3): resize them, put the channels last, and give even one image as a batch"
    ):
        # A ResNet has no positions, so it takes images of any size.
        sides = (height, width) if isinstance(config, ViTConfig) else (None, None)
        chex.assert_shape(images, (None, *sides, 3))
    refuse_if(are_scaled_down)
    return checked_pixels(images)


def checked_batch(model: Model, batch: Batch) -> Batch:
    images = checked_images(model, batch.images, batch.rows.are_scaled_down)
    with _or_refuse(
        f"the batch has {len(images)} images, a mask of the shape {batch.rows.mask.shape} and ids "
        f"of the shape {batch.ids.shape}: give one of each for every image, as Batch.of does"
    ):
        chex.assert_shape([batch.rows.mask, batch.ids], (len(images),))
    return batch._replace(images=images)


def check_is_a_batch(images: Images) -> None:
    with _or_refuse(f"a batch has the shape {images.shape}: give a list of batches"):
        chex.assert_rank(images, 4)
