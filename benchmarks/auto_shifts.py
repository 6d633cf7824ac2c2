"""Shifts made for tuning the auto recipe, so that it is not tuned on the reported corruptions.

Each takes an RGB image from 0 to 255 and a random generator.
"""

import io

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from scipy import ndimage


def _smooth_field(side, cells, rng):
    coarse = Image.fromarray(rng.standard_normal((cells, cells)).astype(np.float32))
    return np.asarray(coarse.resize((side, side), Image.BICUBIC))


def veil(image, rng):
    return 0.16 * image + 125 + 22 * _smooth_field(len(image), 5, rng)[..., None]


def dim(image, rng):
    return rng.poisson(255 * (image / 255) ** 1.5 * [0.05, 0.06, 0.08]) * 3.0


def blocks(image, rng):
    file, side = io.BytesIO(), len(image)
    Image.fromarray(image).resize((side // 4,) * 2).save(file, "WEBP", quality=40)
    return np.asarray(Image.open(file).resize((side, side), Image.NEAREST))


def ripple(image, rng):
    side = len(image)
    places = np.indices((side, side)) + [3.5 * _smooth_field(side, 36, rng) for _ in "yx"]
    moved = [ndimage.map_coordinates(x, places, order=1, mode="reflect") for x in image.T]
    return np.stack(moved).T


def spin(image, rng):
    padded = Image.fromarray(np.pad(image, [(32, 32), (32, 32), (0, 0)], "reflect"))
    turned = [padded.rotate(angle, Image.BILINEAR) for angle in np.linspace(-11, 11, 12)]
    return np.mean(turned, axis=0)[32:-32, 32:-32]


def outline(image, rng):
    small = Image.fromarray(image).convert("L").resize((72, 72)).filter(ImageFilter.CONTOUR)
    return np.asarray(ImageOps.autocontrast(small).resize(image.shape[:2]).convert("RGB"))


def tiles(image, rng):
    small = np.asarray(Image.fromarray(image).resize((len(image) // 4,) * 2))
    return np.pad(small, [(0, len(image) - len(small))] * 2 + [(0, 0)], "symmetric")


OWN_SHIFTS = {shift.__name__: shift for shift in (veil, dim, blocks, ripple, spin, outline, tiles)}


def shifted(image, name, rng):
    return np.clip(OWN_SHIFTS[name](image, rng), 0, 255).astype(np.uint8)
