"""From whatever a Python caller calls an image to the model's input."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path
from attent_jax.data.corruptions.filters import Bytes
from attent_jax.data.dataset import NO_LABEL, Record
from attent_jax.data.decode import (
    UnreadableImageError,
    bits_in_use,
    check_pixel_count,
    decode,
    size_of,
)
from attent_jax.data.pipeline import Pipeline


def is_one_image(given: Any) -> bool:
    """Tells one image from many. An array's rows would each pass for a grey image."""
    shape = getattr(given, "shape", None)
    if shape is None:
        return isinstance(given, str | bytes | os.PathLike | Image.Image)
    return len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))


def pixels_of(image: Any, pipeline: Pipeline) -> Bytes:
    name = os.fspath(image) if isinstance(image, str | os.PathLike) else "the image"
    try:
        return pipeline.pixels(Record(name, _source(image, pipeline), NO_LABEL), 0)
    except UnreadableImageError as error:
        raise InputError(f"cannot read {name} ({error}): replace it") from error


def size_of_image(image: Any, pipeline: Pipeline) -> tuple[int, int]:
    """Returns the width and height of an image that has been read once already."""
    source = image if isinstance(image, Image.Image) else _source(image, pipeline)
    return size_of(source, pipeline.apply_exif)


def bits_of(image: Any) -> int | None:
    """Returns the depth that a 16-bit image seems to have. It has been read once already."""
    if isinstance(image, str | os.PathLike):
        return bits_in_use(as_path(os.fspath(image)))
    return bits_in_use(image) if isinstance(image, bytes | Image.Image) else None


def _source(image: Any, pipeline: Pipeline) -> Path | bytes | np.ndarray:
    if isinstance(image, str | os.PathLike):
        return as_path(os.fspath(image))
    if isinstance(image, bytes):
        return image
    if isinstance(image, Image.Image):
        return np.asarray(
            decode(image, apply_exif=pipeline.apply_exif, bit_depth=pipeline.bit_depth)
        )
    if not hasattr(image, "__array__"):
        raise InputError(
            f"a {type(image).__name__} is no image: give a PIL image, an array, a path or a file's "
            "bytes, or give many to `predict_each`"
        )
    array = np.asarray(image)
    if array.dtype != np.uint8:  # its white could be 1 or 255, or it could be normalised already
        raise InputError(f"the array is {array.dtype}: give uint8 RGB, from 0 to 255")
    if not is_one_image(array):
        raise InputError(
            f"the array has the shape {array.shape}: give (height, width, 3), or give a batch to "
            "`predict_each`"
        )
    check_pixel_count(array.shape[1], array.shape[0])
    return array
