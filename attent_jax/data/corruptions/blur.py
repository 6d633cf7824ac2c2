"""Blur."""

import cv2
import numpy as np
from jaxtyping import Int
from numpy.random import Generator

from attent_jax.data.corruptions.filters import Bytes, Pixels, smooth, streak, truncate, zoom_centre


def gaussian_blur(x: Pixels, rng: Generator, sigma: float) -> Pixels:
    return smooth(x, sigma)


def defocus_blur(x: Pixels, rng: Generator, radius: float, sigma: float) -> Pixels:
    reach, smoothing = (8, 3) if radius <= 8 else (int(radius), 5)
    rows, columns = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    disc = (rows**2 + columns**2 <= radius**2).astype(np.float32)
    return cv2.filter2D(x, -1, cv2.GaussianBlur(disc / disc.sum(), (smoothing, smoothing), sigma))


def motion_blur(x: Pixels, rng: Generator, radius: int, sigma: float) -> Pixels:
    return streak(x, radius, sigma, rng.uniform(-45, 45))


def zoom_blur(x: Pixels, rng: Generator, step: float, count: int) -> Pixels:
    x = x.astype(np.float32)
    # The release's factors come from a range, whose rounding decides the size of some crops.
    factors = np.arange(1, 2, step)[:count]
    return sum((zoom_centre(x, factor) for factor in factors), start=x) / (count + 1)


def glass_blur(x: Pixels, rng: Generator, sigma: float, reach: int, passes: int) -> Pixels:
    pixels = truncate(smooth(x, sigma))
    for _ in range(passes):
        pixels = copy_neighbours(pixels, rng.integers(-reach, reach, (2, *x.shape[:2])), reach)
    return smooth(pixels / 255, sigma)


def copy_neighbours(pixels: Bytes, offsets: Int[np.ndarray, "2 height width"], reach: int) -> Bytes:
    """Walks backwards over the inner pixels; each becomes what its neighbour then holds.

    The release meant a swap and got this copy. A neighbour that came earlier in the walk already
    holds a copy, so chains of copies are followed to their end, all at once, by pointer doubling.
    """
    height, width = pixels.shape[:2]
    own = np.arange(height * width)
    inner = np.zeros((height, width), bool)
    inner[reach + 1 : height - reach + 1, reach + 1 : width - reach + 1] = True
    neighbour = own + np.where(inner, offsets[0] * width + offsets[1], 0).ravel()
    chain = np.maximum(neighbour, own)
    while not np.array_equal(further := chain[chain], chain):
        chain = further
    return pixels.reshape(height * width, -1)[neighbour[chain]].reshape(pixels.shape)
