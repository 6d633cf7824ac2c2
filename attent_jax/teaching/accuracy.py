"""How accurate a model is, from a few labels that it did not learn from.

The images that teach best are the hard ones, so the share of them that a model gets right is far
too low. Instead, the labels calibrate the model's probabilities, and those are averaged over all
the images. The labels' own mean surprise is then added, more fully the more labels there are. That
is a model-assisted estimate, as in survey sampling.
"""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import betaincinv, ndtri, stdtrit

from attent_jax.teaching.seen import Labels

Probabilities = Float[np.ndarray, "images classes"]
Answers = Int[np.ndarray, "images"]

_LABELS_FOR_HALF = 50  # at which half of their mean surprise is believed
_THRESHOLDS = (0.5, 0.7, 0.8, 0.9, 0.95)


class Accuracy(NamedTuple):
    """A share of right answers, in its 90 % interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, labels: float) -> "Accuracy":
        """The interval is Jeffreys's, as if that many labels had been drawn at random."""
        low, high = betaincinv(value * labels + 0.5, (1 - value) * labels + 0.5, [0.05, 0.95])
        # As is usual, it reaches an end if not even one label would be expected on the other side.
        low, high = 0 if value * labels < 1 else low, 1 if (1 - value) * labels < 1 else high
        return cls(value, min(float(low), value), max(float(high), value))

    def as_json(self) -> dict[str, Any]:
        value, low, high = (round(100 * each, 1) for each in self)
        return {"accuracy": value, "interval": [low, high]}


class Threshold(NamedTuple):
    confidence: float
    share: float  # of the images that reach it
    accuracy: float  # on those


class Confusion(NamedTuple):
    label: int
    answer: int
    images: int


class Assessment(NamedTuple):
    accuracy: Accuracy
    thresholds: list[Threshold]
    confusions: list[Confusion]  # the commonest first
    never_answered: list[int]


def estimate(
    answers: Answers,
    probabilities: Probabilities,
    labels: Labels,
    among: Bool[np.ndarray, "images"] | None = None,
) -> Accuracy:
    """Returns the accuracy of any `answers`. No image's `probabilities` have seen its own label."""
    among = np.ones(len(answers), bool) if among is None else among
    chances = probabilities[np.arange(len(answers)), answers]
    places, classes, weights = labels.at(among[labels.places])
    value = chances[among].mean(dtype=float)
    if count := len(places):
        surprise = np.average((answers[places] == classes) - chances[places], weights=weights)
        doubt = _LABELS_FOR_HALF / (count + _LABELS_FOR_HALF) * (1 - count / among.sum())
        value += (1 - doubt) * surprise
    return Accuracy.of(float(np.clip(value, 0, 1)), count)


def assess(probabilities: Probabilities, labels: Labels, accuracy: Accuracy) -> Assessment:
    """Says where a model goes wrong, from probabilities that have not seen their own labels."""
    answers, confidences = probabilities.argmax(axis=1), probabilities.max(axis=1)
    thresholds = [
        Threshold(least, float(sure.mean()), estimate(answers, probabilities, labels, sure).value)
        for least in _THRESHOLDS
        if (sure := confidences >= least).any()
    ]
    pairs = Counter(zip(labels.classes.tolist(), answers[labels.places].tolist(), strict=True))
    confusions = [Confusion(*x, n) for x, n in pairs.most_common() if x[0] != x[1] and n > 1]
    # With few images for each class, most classes would go unanswered by chance.
    count = probabilities.shape[1]
    expected = range(count) if len(answers) >= 5 * count else np.unique(labels.classes)
    return Assessment(accuracy, thresholds, confusions, np.setdiff1d(expected, answers).tolist())


def of_a_test(
    probabilities: Probabilities, classes: Answers, groups: Answers | None = None
) -> Assessment:
    """Assesses held-out images that all have labels.

    The images of one group err together, so the interval is that of as many independent images as
    would vary as much as the groups do.
    """
    is_right, images = probabilities.argmax(axis=1) == classes, float(len(classes))
    value = float(is_right.mean())
    if groups is not None and (count := len(set(groups))) > 1:
        variance = (
            count / (count - 1) * np.sum(np.bincount(groups, is_right - value) ** 2) / images**2
        )
        widened = variance * (stdtrit(count - 1, 0.95) / ndtri(0.95)) ** 2
        images = min(images, value * (1 - value) / widened) if widened > 0 else images
    labels = Labels(np.arange(len(classes)), classes, np.ones(len(classes)))
    return assess(probabilities, labels, Accuracy.of(value, images))
