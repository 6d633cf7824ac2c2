"""Noise. Each value of each channel is drawn on its own."""

import numpy as np
from numpy.random import Generator

from attent_jax.data.corruptions.filters import Pixels


def gaussian_noise(x: Pixels, rng: Generator, deviation: float) -> Pixels:
    return x + rng.normal(0, deviation, x.shape)


def shot_noise(x: Pixels, rng: Generator, photons: float) -> Pixels:
    return rng.poisson(x * photons) / photons


def impulse_noise(x: Pixels, rng: Generator, fraction: float) -> Pixels:
    return np.where(rng.random(x.shape) < fraction, rng.integers(2, size=x.shape), x)


def speckle_noise(x: Pixels, rng: Generator, deviation: float) -> Pixels:
    return x + x * rng.normal(0, deviation, x.shape)
