"""Positions: tables that are completed, resized or computed, and rotary angles."""

from typing import Literal

import cv2
import jax
import numpy as np
from jaxtyping import Float

# "corners" is Google's: bilinear, with the corners aligned. The others are PyTorch's.
Interpolation = Literal["corners", "bicubic", "antialiased", "bilinear"]
Grid = tuple[int, int]  # the patches' rows and columns


def with_extra_positions(
    positions: Float[np.ndarray, "rows width"], extra_tokens: int
) -> Float[np.ndarray, "tokens width"]:
    """Adds rows of zeros in front, for a model that adds positions before other tokens join."""
    return np.pad(positions, [(extra_tokens, 0), (0, 0)])


def resize_positions(
    positions: Float[np.ndarray, "old_patches width"],
    old: Grid,
    new: Grid,
    interpolation: Interpolation = "corners",
) -> Float[np.ndarray, "new_patches width"]:
    mixes = (mixing(*sides, interpolation) for sides in zip(old, new, strict=True))
    resized = np.einsum("yi,xj,ijd->yxd", *mixes, positions.reshape(*old, -1), optimize=True)
    return resized.reshape(-1, positions.shape[1])


def mixing(old: int, new: int, interpolation: Interpolation) -> Float[np.ndarray, "new old"]:
    # PyTorch's cubic kernel is OpenCV's without antialiasing, and JAX's with it.
    if kernel := {"bicubic": cv2.INTER_CUBIC, "bilinear": cv2.INTER_LINEAR}.get(interpolation):
        return cv2.resize(np.eye(old), (old, new), interpolation=kernel)
    if interpolation == "antialiased":
        return np.asarray(jax.image.resize(np.eye(old), (new, old), "cubic", antialias=True))
    # Explicit, because `scipy.ndimage.zoom` zeroes the border for some pairs of sizes.
    return np.maximum(1 - np.abs(np.linspace(0, old - 1, new)[:, None] - np.arange(old)), 0)


def rotary_angles(grid: Grid, depth: int, base: float) -> Float[np.ndarray, "patches depth/2"]:
    """Returns DINOv3's angles: by the row and then by the column, each counted from −1 to 1."""
    frequencies = base ** -np.linspace(0, 1, depth // 4, endpoint=False)
    centres = (2 * np.indices(grid).reshape(2, -1) + 1) / np.reshape(grid, (2, 1)) - 1
    return np.hstack([2 * np.pi * np.outer(centre, frequencies) for centre in centres])


def sincos_positions(grid: Grid, width: int) -> Float[np.ndarray, "patches width"]:
    """Returns big_vision's fixed table: sines and cosines of the column, then of the row."""
    frequencies = 10_000.0 ** -np.linspace(0, 1, width // 4)
    places = np.indices(grid).reshape(2, -1)[::-1]
    waves = [wave(np.outer(place, frequencies)) for place in places for wave in (np.sin, np.cos)]
    return np.concatenate(waves, axis=1)
