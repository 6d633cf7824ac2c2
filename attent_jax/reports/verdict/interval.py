"""The gain from labels of some changed images, in an interval that holds whenever one stops.

An ordinary interval is wrong too often for someone who labels until it looks decided. This is a
confidence sequence for sampling without replacement (Waudby-Smith and Ramdas 2024). For each gain
that might be true, a gambler bets that the next label will be better than that gain predicts. If it
is true the game is fair, so the chance of ever winning 40 times the stake is at most 1 in 40. The
gains at which the gambler does are ruled out, from below and then from above.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_ODDS = 40  # on each side, so 95 % in all
_STAKES = np.array([0.2, 0.4, 0.6, 0.8, 0.95])  # shares of the wealth; a fifth is played with each
_HALVINGS = 40

PerImage = Float[np.ndarray, "changes"]


class Gain(NamedTuple):
    """In points of accuracy."""

    value: float
    low: float
    high: float


def _is_ruled_out(total: float, sample: PerImage, population: int, most: float) -> bool:
    """Returns whether the effects add up to more than `total`. Each is within `most` of 0."""
    expected = (total - (sample.cumsum() - sample)) / (population - np.arange(len(sample)))
    ratios = (most + sample) / np.maximum(most + expected, 1e-9)
    wealth = np.log1p(_STAKES[:, None] * (ratios - 1)).cumsum(axis=1)
    return bool(np.any(np.logaddexp.reduce(wealth) >= np.log(_ODDS * len(_STAKES))))


def _lowest_total(effects: PerImage, weights: PerImage) -> float:
    known = np.flatnonzero(~np.isnan(effects))
    # Rows may have been skipped for a reason, so they count as badly as they could.
    worst, best = (np.where(np.isnan(effects), sign * weights, effects) for sign in (-1, 1))
    low, high, sample = worst.sum(), best.sum(), worst[: known.max(initial=-1) + 1]
    for _ in range(_HALVINGS if low < high else 0):
        middle = (low + high) / 2
        if _is_ruled_out(middle, sample, len(effects), weights.max()):
            low = middle
        else:
            high = middle
    return float(low)


def measured_gain(effects: Sequence[int | None], weights: Sequence[int], images: int) -> Gain:
    """Takes each changed image's effect, if it has a label, and how many of its answers changed."""
    values, counts = np.array(effects, float), np.array(weights, float)
    low, high = sorted([_lowest_total(values, counts), -_lowest_total(-values, counts)])
    known = ~np.isnan(values)
    total = values[known].sum() * counts.sum() / max(counts[known].sum(), 1)
    return Gain(*(100 * float(x) / images + 0.0 for x in (np.clip(total, low, high), low, high)))
