"""The gain with no labels, from the two runs' answers and confidences.

A changed answer was a win, a loss or neither. A multinomial logistic model gives the chance of
each, and the estimate is their sum. `benchmarks/verdict.py` fits it and judges it.
"""

import json
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import logit, softmax

from attent_jax.reports.verdict.answers import Comparison
from attent_jax.reports.verdict.interval import Gain

FITTED = "estimate.json"
# On the fitting streams, the better run's answers were never over twice as crowded.
_MOST_CROWDING = 2.5
_OUTSIDE = {
    "images": "there are only {:.0f} different images",
    "commonest_answer": "the baseline gives one answer to {:.0%} of the images",
    "changed": "{:.0%} of the answers changed",
    "confidence": "the baseline's mean confidence is {:.0%}",
}

Classes = Int[np.ndarray, "images"]
PerImage = Float[np.ndarray, "images"]


class Pairs(NamedTuple):
    """Both runs' answers and confidences, with what each row counts for."""

    new: Classes
    old: Classes
    ours: PerImage
    theirs: PerImage
    shares: PerImage  # of an image: those of its repeats add up to 1

    @classmethod
    def of(cls, comparison: Comparison, repeats_count_once: bool = True) -> "Pairs":
        """A repeat is told by the baseline's answer and confidence, whatever its file is called."""
        ours, baseline = comparison.ours, comparison.baseline
        _, numbers = np.unique([*ours.answers, *baseline.answers], return_inverse=True)
        new, old = np.split(numbers, 2)
        seen = old + baseline.confidences.round(6) / 2
        _, images, repeats = np.unique(seen, return_inverse=True, return_counts=True)
        shares = 1 / repeats[images] if repeats_count_once else np.ones(len(old))
        return cls(new, old, ours.confidences, baseline.confidences, shares)

    @property
    def changed(self) -> np.ndarray:
        return self.new != self.old

    def counts(self, answers: Classes, values: Any = 1) -> Float[np.ndarray, "classes"]:
        return np.bincount(answers, self.shares * values, max(self.new.max(), self.old.max()) + 1)

    def mean(self, values: PerImage) -> float:
        return float(np.average(values, weights=self.shares))

    @property
    def crowding(self) -> float:
        """How many times likelier two answers are to be the same than in the baseline."""
        return float(np.sum(self.counts(self.new) ** 2) / np.sum(self.counts(self.old) ** 2))

    def class_confidence(
        self, answers: Classes, confidences: PerImage
    ) -> Float[np.ndarray, "classes"]:
        """Returns how much surer than usual a run is of each class, shrunk by one usual answer."""
        surplus = self.counts(answers, confidences - self.mean(confidences))
        return surplus / (self.counts(answers) + 1)

    def conditions(self) -> dict[str, float]:
        images = self.shares.sum()
        return {
            "images": round(images),
            "commonest_answer": self.counts(self.old).max() / images,
            "changed": self.mean(self.changed),
            "confidence": self.mean(self.theirs),
        }


@cache
def _fitted() -> dict[str, Any]:
    return json.loads((files(__package__) / FITTED).read_text(encoding="utf-8"))


def features_of(pairs: Pairs) -> Float[np.ndarray, "changed features"]:
    new, old, ours, theirs, shares = pairs
    by_run, by_baseline = pairs.class_confidence(new, ours), pairs.class_confidence(old, theirs)
    columns = [
        logit(theirs.clip(1e-4, 0.999)),
        ours,
        by_baseline[new],  # a class that the baseline knows well is likely to be in the stream
        by_baseline[old],  # and one that it gives when unsure is where the shift sends images
        by_run[old],
        pairs.counts(old, pairs.changed)[old] / shares.sum(),  # what the old class lost
        np.average(theirs, weights=shares * pairs.changed),
        max(np.log(pairs.crowding), 0),
        1,
    ]
    return np.stack(np.broadcast_arrays(*columns), axis=1)[pairs.changed]


def expected_gain(pairs: Pairs, weights: Float[np.ndarray, "3 features"]) -> float:
    """Returns the wins less the losses. `weights` has a row each for a loss, neither and a win."""
    chances = softmax(features_of(pairs) @ weights.T, axis=1)
    losses, _, wins = pairs.shares[pairs.changed] @ chances
    return float(wins - losses)


def why_no_estimate(pairs: Pairs) -> str | None:
    """Names a way in which these runs are unlike all those that the estimate was fitted to."""
    for name, value in pairs.conditions().items():
        lowest, highest = _fitted()["conditions"][name]
        if value < lowest or (highest is not None and value > highest):
            return _OUTSIDE[name].format(value)
    return None


def estimated_gain(pairs: Pairs) -> Gain:
    changed = pairs.shares[pairs.changed].sum()
    gain = expected_gain(pairs, np.array(_fitted()["weights"]))
    margin = max(_fitted()["error_a_change"] * changed, changed**0.5)  # chance gives the second
    low, high = max(gain - margin, -changed), min(gain + margin, changed)
    # Crowded answers are a collapse or a feed of one subject, and nothing here tells which.
    low = min(low, -margin / 2) if pairs.crowding > _MOST_CROWDING else low
    high = max(high, margin / 2) if pairs.crowding < 1 / _MOST_CROWDING else high
    return Gain(*(float(100 * x / pairs.shares.sum()) for x in (gain, low, high)))
