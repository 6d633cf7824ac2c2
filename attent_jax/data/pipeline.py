"""From a record to the model's input: decode, resize and crop, corrupt."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from attent_jax.core.errors import InputError
from attent_jax.core.resize import PAPER_RESIZE, STRAIGHT_RESIZE, Resize
from attent_jax.core.settings import Preprocess
from attent_jax.data.corruptions.catalogue import Corruption, corrupted_file, counts_as_cifar
from attent_jax.data.corruptions.filters import Bytes
from attent_jax.data.dataset import Record
from attent_jax.data.decode import Source, check_pixel_count, decode


def resize_for(preprocess: Preprocess, checkpoints_own: Resize) -> Resize | None:
    return {"paper": PAPER_RESIZE, "checkpoint": checkpoints_own, "none": None}[preprocess]


def small_resize_for(preprocess: Preprocess, checkpoints_own: Resize) -> Resize:
    return checkpoints_own if preprocess == "checkpoint" else STRAIGHT_RESIZE


def resize_and_crop(image: Image.Image, resize: Resize, size: int) -> Image.Image:
    side, shorter = resize.resized_side(size), min(image.size)
    width, height = (side if resize.squash else side * own // shorter for own in image.size)
    if resize.border:
        width, height = (max(round(own / (max(image.size) / side)), 1) for own in image.size)
    check_pixel_count(width, height)  # a very thin image grows without bound
    resized = image.resize((width, height), Image.Resampling[resize.interpolation.upper()])

    def offset(length: int) -> int:
        if length < size:
            return (size - length) // 2
        return -((length - size) // 2 if resize.rounds_down else round((length - size) / 2))

    square = Image.new("RGB", (size, size), resize.border or 0)
    square.paste(resized, (offset(width), offset(height)))
    return square


@dataclass(frozen=True)
class Pipeline:
    size: int
    resize: Resize | None  # None for images that have the right size already
    apply_exif: bool
    corruption: Corruption | None = None
    seed: int = 0
    frost: Sequence[Bytes] = ()
    bit_depth: int | None = None
    first_page: bool = False  # whether a TIFF's first page stands for all
    small_resize: Resize = STRAIGHT_RESIZE  # for CIFAR-sized images, after any corruption
    width: int | None = None  # for a pixel-wise head, whose frames are never cropped

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.width or self.size, 3

    def _resized(self, image: Image.Image, resize: Resize) -> Bytes:
        if self.width is None:
            return np.asarray(resize_and_crop(image, resize, self.size))
        method = Image.Resampling[resize.interpolation.upper()]
        return np.asarray(image.resize((self.width, self.size), method))

    def decoded(self, source: Source) -> Image.Image:
        return decode(
            source, apply_exif=self.apply_exif, bit_depth=self.bit_depth, first_page=self.first_page
        )

    def clean(self, record: Record) -> Bytes:
        """Returns the image that a corruption starts from. A CIFAR-sized one keeps its size."""
        image = self.decoded(record.image)
        goes_by_checkpoint = self.resize == self.small_resize != STRAIGHT_RESIZE
        if counts_as_cifar(*image.size) and (self.corruption or not goes_by_checkpoint):
            return np.asarray(image)
        if self.resize is not None:
            return self._resized(image, self.resize)
        if image.size != self.shape[1::-1]:
            raise InputError(
                f"{record.name} is {image.width}x{image.height} and may not be resized, but the "
                f"model takes {self.shape[1]}x{self.size}: set --image-size, or for uncorrupted "
                "photos another --preprocess"
            )
        return np.asarray(image)

    def pixels(self, record: Record, index: int) -> Bytes:
        pixels = self.clean(record)
        if self.corruption is not None:
            file, _ = corrupted_file(pixels, self.corruption, self.seed, index, self.frost)
            pixels = np.asarray(decode(file, apply_exif=False))
        if pixels.shape == self.shape:
            return pixels
        return self._resized(Image.fromarray(pixels), self.small_resize)

    def describe(self, example_size: tuple[int, int]) -> str:
        """Says what happens to an image of this size, corruption aside."""
        resize = self.small_resize if counts_as_cifar(*example_size) else self.resize
        return "none" if resize is None else resize.describe(self.size, self.width)
