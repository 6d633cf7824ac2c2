"""One lesson: fit the labels, and judge the result by cross-validation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from attent_jax.teaching.accuracy import Accuracy, Answers, Assessment, assess, estimate
from attent_jax.teaching.fitting import Change, Fitter, Strength
from attent_jax.teaching.seen import Labels, Logits, Seen

FEWEST_LABELS, MOST_LABELS = 5, 10_000

_FOLDS, _FOLDS_OF_MANY, _MANY_LABELS = 10, 3, 200
_STEPS = {0.0: 0.1, 0.5: 0.1, 1.0: 0.8}  # shares of the fitted change, with their priors
_LOG_SCALES, _LOG_SCALE_DEVIATION = np.linspace(-2.5, 1.5, 21), 0.4
_STRAY = 0.03  # the share of labels that no model would predict, such as wrong ones
_MOST_TO_CALIBRATE = 300


class Evidence(NamedTuple):
    pool: Seen  # the labelled images, and a random sample of the others
    answers: Answers  # that were given to those images
    labels: Labels
    source: Seen
    classes: int  # with the new ones
    scenes: Sequence[str] = ()  # of each label. Near copies share one, and so are left out together


class Lesson(NamedTuple):
    change: Change
    before: Accuracy
    after: Assessment


def learn(evidence: Evidence) -> Lesson:
    pool, answers, labels, source, classes, _ = evidence
    fitter = Fitter(pool, source, classes)
    change, strength = fitter.fit_closely(labels)
    unseen = _cross_fitted(fitter, strength, evidence, scenes := _scenes_of(evidence))
    if classes == pool.logits.shape[1]:
        old = change.scale * pool.logits
        step, scale = _step_and_scale(old, unseen, labels, _STEPS)
        unseen = old + step * (unseen - old)
        change = change._replace(kernel=step * change.kernel, bias=step * change.bias)
    else:  # part of the way to a new class is no head at all
        _, scale = _step_and_scale(unseen, unseen, labels, {1.0: 1.0})

    probabilities = softmax(scale * unseen, axis=1)
    before, after = (
        Accuracy.of(estimate(each, probabilities, labels).value, len(set(scenes)))
        for each in (answers, unseen.argmax(axis=1))
    )
    scale = _scale_for(after.value, unseen, scale)
    assessment = assess(softmax(scale * unseen, axis=1), labels, after)
    # A class's only label is unseen just when its own image is answered.
    answered = set(change.logits(pool).argmax(axis=1).tolist())
    never = [each for each in assessment.never_answered if each not in answered]
    change = change._replace(scale=scale * change.scale)
    return Lesson(change, before, assessment._replace(never_answered=never))


def _scenes_of(evidence: Evidence) -> Answers:
    """Numbers the labels' scenes. Too few to cross-validate by are taken apart again."""
    if len(set(evidence.scenes)) < FEWEST_LABELS:
        return np.arange(len(evidence.labels.places))
    return np.unique(evidence.scenes, return_inverse=True)[1]


def _cross_fitted(
    fitter: Fitter, strength: Strength, evidence: Evidence, scenes: Answers
) -> Logits:
    """Returns each image's logits under a fit that has seen neither it nor its scene's labels."""
    pool, labels = evidence.pool, evidence.labels
    firsts = np.unique(scenes, return_index=True)[1]
    folds = min(_FOLDS if len(scenes) <= _MANY_LABELS else _FOLDS_OF_MANY, len(firsts))
    fold_of = np.arange(len(pool.logits)) % folds
    turns = labels.classes[firsts].argsort(kind="stable").argsort()  # to spread each class
    fold_of[labels.places] = turns[scenes] % folds
    unseen = np.zeros((len(fold_of), evidence.classes), np.float32)
    for left_out in (np.flatnonzero(fold_of == fold) for fold in range(folds)):
        unseen[left_out] = fitter.fit(labels, strength, left_out.tolist()).logits(pool.at(left_out))
    return unseen


def _step_and_scale(
    old: Logits, new: Logits, labels: Labels, steps: dict[float, float]
) -> tuple[float, float]:
    """Returns the posterior means of how far to go from `old` to `new`, and of their scale."""
    places, classes, _ = labels.at(slice(None, None, -(-len(labels.places) // _MOST_TO_CALIBRATE)))
    old, new, scales = old[places], new[places], np.exp(_LOG_SCALES)[:, None, None]
    log_posterior = []
    for step, prior in steps.items():
        tried = softmax(scales * (old + step * (new - old)), axis=2)
        chances = (1 - _STRAY) * tried[:, np.arange(len(places)), classes] + _STRAY / new.shape[1]
        log_prior = np.log(prior) - 0.5 * (_LOG_SCALES / _LOG_SCALE_DEVIATION) ** 2
        log_posterior.append(np.log(chances).sum(axis=1) + log_prior)
    posterior = softmax(log_posterior)
    step, log_scale = posterior.sum(axis=1) @ list(steps), posterior.sum(axis=0) @ _LOG_SCALES
    return float(step), float(np.exp(log_scale))


def _scale_for(accuracy: float, logits: Logits, near: float) -> float:
    """Returns the scale at which the mean confidence is the accuracy, within twice `near`."""

    def surplus(scale: float) -> float:
        return float(softmax(scale * logits, axis=1).max(axis=1).mean() - accuracy)

    low, high = near / 2, near * 2
    if surplus(low) >= 0 or surplus(high) <= 0:
        return low if surplus(low) >= 0 else high
    return float(brentq(surplus, low, high, xtol=1e-3))


def did_harm(adapted: Answers, unadapted: Answers, classes: Answers) -> bool:
    """Returns whether the labelled images say that adapting lost clearly more than it won.

    Adapting helps more often than not, so the losses must lead by a sign test's standard deviation.
    """
    wins, losses = (
        (x == classes) & (y != classes) for x, y in ((adapted, unadapted), (unadapted, adapted))
    )
    return bool(losses.sum() - wins.sum() > np.sqrt(losses.sum() + wins.sum()))
