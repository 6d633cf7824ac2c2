"""Moments of a stream, merged batch by batch in float64."""

from math import comb
from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class Moments(NamedTuple):
    images: int
    # The mean, then the central moments from order 2 up, all divided by n.
    values: Float[np.ndarray, "order *shape"]


def merge(first: Moments, second: Moments) -> Moments:
    """The moments of both samples together. This is an identity, and approximates nothing."""
    images = first.images + second.images
    parts = [(part.images / images, part.values.astype(np.float64)) for part in (first, second)]
    mean = np.sum([share * values[0] for share, values in parts], axis=0)
    merged = np.sum([share * _about(mean, values) for share, values in parts], axis=0)
    merged[0] = mean
    return Moments(images, merged)


def _about(
    centre: Float[np.ndarray, "*shape"], values: Float[np.ndarray, "order *shape"]
) -> Float[np.ndarray, "order *shape"]:
    """E(x − centre)ᵏ for k = 1…order, by the binomial theorem."""
    shift = values[0] - centre
    central, powers = [1.0, 0.0, *values[1:]], [1.0]
    for _ in values:
        powers.append(powers[-1] * shift)
    orders = range(1, len(values) + 1)
    return np.stack(
        [sum(comb(k, j) * central[j] * powers[k - j] for j in range(k + 1)) for k in orders]
    )
