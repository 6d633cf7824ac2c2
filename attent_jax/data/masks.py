"""From a mask's PNG, in any ordinary spelling, to a class index for each pixel."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from attent_jax.core.errors import InputError, unreadable
from attent_jax.core.pixelwise import MOST_PIXELWISE_CLASSES
from attent_jax.data.decode import UnreadableImageError, opened

Mask: TypeAlias = UInt8[np.ndarray, "height width"]

IGNORED = 255

# The 19 classes that Cityscapes scores, by their numbers in its `labelIds` files.
CITYSCAPES = {7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole"}
CITYSCAPES |= {19: "traffic light", 20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky"}
CITYSCAPES |= {24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train"}
CITYSCAPES |= {32: "motorcycle", 33: "bicycle"}


@dataclass(frozen=True)
class Masks:
    files: Sequence[Path | None]  # for each image of a data set
    ignore: int | None = None
    first_label: int = 0  # lower values are ignored
    # What a published data set's own numbering fixes.
    classes: int | None = None
    class_names: tuple[str, ...] | None = None

    def load(self, index: int) -> Mask | None:
        if (file := self.files[index]) is None:
            return None
        values, is_seen = _values_in(file)
        if file.stem.endswith("_labelIds"):
            return _train_ids(values)
        is_seen &= (values != IGNORED) & (values != self.ignore) & (values >= self.first_label)
        if (highest := int(values[is_seen].max(initial=0))) > MOST_PIXELWISE_CLASSES:
            raise InputError(
                f"the mask {file} has the value {highest}, and a pixel-wise head has at most "
                f"{MOST_PIXELWISE_CLASSES} classes: number them from 0, or give --ignore {highest}"
            )
        return np.where(is_seen, values - self.first_label, IGNORED).astype(np.uint8)

    @cached_property
    def fingerprint(self) -> str:
        hashed = hashlib.sha256()
        for file in self.files:
            hashed.update(hashlib.sha256(file.read_bytes() if file else b"").digest())
        return hashed.hexdigest()


def has_palette(file: Path) -> bool:
    with suppress(UnreadableImageError), opened(file) as (image, _):
        return image.mode == "P"
    return False


def _train_ids(label_ids: np.ndarray) -> Mask:
    table = np.full(2**16, IGNORED, np.uint8)
    table[list(CITYSCAPES)] = range(len(CITYSCAPES))
    return table[label_ids]


def _values_in(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """Returns each pixel's number, and whether it was drawn and not left transparent."""
    try:
        with opened(file) as (image, _):
            if image.format != "PNG":
                raise UnreadableImageError(f"it is a {image.format} file")
            layout = str(image.tile[0].args)  # type: ignore[attr-defined]
            pixels = np.atleast_3d(np.asarray(image)).astype(np.int32)
    except UnreadableImageError as error:
        raise unreadable(f"the mask {file}", str(error), "save it as a PNG of indices") from error
    has_alpha = image.mode in ("LA", "RGBA")
    is_drawn = pixels[..., -1] > 0 if has_alpha else np.ones(pixels.shape[:2], bool)
    channels, values = pixels[..., : pixels.shape[-1] - has_alpha], pixels[..., 0]
    if (channels[is_drawn] != values[is_drawn, None]).any():
        raise InputError(
            f"the mask {file} holds colours, and no table says which class each is: save the class "
            "indices as a grey PNG, or as one with a palette"
        )
    if ";16" in layout and not image.mode.startswith("I"):  # Pillow keeps only the top 8 bits
        raise InputError(f"the mask {file} has several 16-bit channels: save it with one")
    if image.mode == "P":
        _check_palette(file, image, values)
    return values // {"L;2": 85, "L;4": 17}.get(layout, 1), is_drawn  # which Pillow has stretched


def _check_palette(file: Path, image: Image.Image, indices: np.ndarray) -> None:
    """A PNG optimiser turns a grey mask into a palette of its greys, and renumbers the pixels."""
    used = np.flatnonzero(np.bincount(indices.ravel())[:IGNORED])
    colours = np.reshape(image.getpalette() or [0] * 3, (-1, 3)).take(used, axis=0, mode="clip")
    greys = colours[:, 0]
    is_binary = used.max(initial=0) < 2 and (greys == 255 * used).all()
    if (colours == greys[:, None]).all() and (greys != used).any() and not is_binary:
        raise InputError(
            f"the mask {file} has a palette of greys that differ from their indices, so either "
            "could be the classes: save it as a grey PNG, or with a palette of colours"
        )
