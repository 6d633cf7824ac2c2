"""The gain with no labels, from the two runs' answers and confidences.

A changed answer was a win, a loss or neither. A multinomial logistic model gives the chance of
each, and the estimate is their sum. `benchmarks/verdict.py` fits it and judges it.
"""

import json
from importlib.resources import files

import numpy as np
from jaxtyping import Float, Int
from scipy.special import logit, softmax

from attent_jax.reports.verdict.answers import Comparison
from attent_jax.reports.verdict.interval import Gain

FITTED = "estimate.json"
# On the fitting streams, the better run's answers were never over twice as crowded.
_MOST_CROWDING = 2.5

Classes = Int[np.ndarray, "images"]
PerImage = Float[np.ndarray, "images"]


def _crowding(new: Classes, old: Classes) -> float:
    """Returns how many times likelier two answers are to be the same than in the baseline."""
    return float(np.sum(np.bincount(new) ** 2) / np.sum(np.bincount(old) ** 2))


def _class_confidence(
    answers: Classes, confidences: PerImage, count: int
) -> Float[np.ndarray, "classes"]:
    """Returns how much surer than usual a run is of each class, shrunk as by one usual answer."""
    surplus = np.bincount(answers, confidences - confidences.mean(), count)
    return surplus / (np.bincount(answers, minlength=count) + 1)


def _numbered(comparison: Comparison) -> tuple[Classes, Classes]:
    _, numbers = np.unique(
        [*comparison.ours.answers, *comparison.baseline.answers], return_inverse=True
    )
    return numbers[: comparison.images], numbers[comparison.images :]


def features_of(comparison: Comparison) -> Float[np.ndarray, "changed features"]:
    (new, old), ours, theirs = (
        _numbered(comparison),
        comparison.ours.confidences,
        comparison.baseline.confidences,
    )
    changed, count = new != old, max(new.max(), old.max()) + 1
    by_run, by_baseline = _class_confidence(new, ours, count), _class_confidence(old, theirs, count)
    columns = [
        logit(theirs.clip(1e-4, 0.999)),
        ours,
        by_baseline[new],  # a class that the baseline knows well is likely to be in the stream
        by_baseline[old],  # and one that it gives when unsure is where the shift sends images
        by_run[old],
        np.bincount(old[changed], minlength=count)[old] / len(old),  # what the old class lost
        theirs[changed].mean(),
        max(np.log(_crowding(new, old)), 0),
        1,
    ]
    return np.stack(np.broadcast_arrays(*columns), axis=1)[changed]


def expected_gain(features: Float[np.ndarray, "changed features"], weights: np.ndarray) -> float:
    """Returns the wins less the losses. `weights` has a row each for a loss, neither and a win."""
    losses, _, wins = softmax(features @ weights.T, axis=1).sum(axis=0)
    return float(wins - losses)


def estimated_gain(comparison: Comparison) -> Gain:
    fitted = json.loads((files(__package__) / FITTED).read_text(encoding="utf-8"))
    changed, gain = (
        comparison.changed,
        expected_gain(features_of(comparison), np.array(fitted["weights"])),
    )
    margin = max(fitted["error_a_change"] * changed, changed**0.5)  # chance alone gives the second
    low, high = max(gain - margin, -changed), min(gain + margin, changed)
    # Crowded answers are a collapse or a feed of one subject, and nothing here tells which.
    crowding = _crowding(*_numbered(comparison))
    low = min(low, -margin / 2) if crowding > _MOST_CROWDING else low
    high = max(high, margin / 2) if crowding < 1 / _MOST_CROWDING else high
    return Gain(*(100 * x / comparison.images for x in (gain, low, high)))
