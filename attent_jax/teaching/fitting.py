"""Changing a linear head so that it fits a few labels, and still answers the source as it did.

The change has two parts. The first takes back some of the mean change of the logits, as much as the
labels favour. It has one parameter, and so helps even where most classes have no label. The second
is a logistic regression on top of that, which minimises the sum of

- the labels' cross-entropy;
- the cross-entropy with the head's own answers on the source's sample, which keeps those;
- the entropy of the unlabelled images' answers, and the divergence of their mix of classes from the
  mix that the labels suggest, as in TIM (Boudiaf et al. 2020);
- the squared size of the change.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import minimize
from scipy.special import gammaln, logsumexp, softmax

from attent_jax.teaching.seen import Features, Labels, Logits, Seen

# The weights of the terms. One label's cross-entropy has the weight 1.
_RIDGES, _RIDGE_OF_SINGLES = (0.12, 0.04, 0.012), 0.5
_SOURCE_WEIGHTS = (50.0, 300.0, 2000.0)
_MOST_FOR_THE_MIX, _IMAGES_FOR_A_MIX = 80.0, 50  # with fewer unlabelled images it counts for less
_ENTROPY = 0.3  # of the mix's weight. By itself, it would draw all answers to one class
_LABELS_MET, _SURE_LOST = 0.8, 0.01  # the shares that a fit must meet, and may lose
_SURE, _IN_DOUBT = 0.95, 0.7
_WIDEST_MARGIN = 10.0  # the weights suit heads up to this sure, so a surer one is softened
_OFFSET = 0.5  # how freely a class's logit moves for the whole shift, beside one image's direction
_SHARES_TAKEN_BACK = np.linspace(0, 1, 5)
_WRONG_LABELS = 0.05  # the share that is expected
_CONCENTRATIONS = (2, 10, 50, 250)  # of the priors on the mix of classes, in labels
_MOST_FREE_CLASSES = 100  # with more, only those that a label concerns can change
_UNSEEN = -30.0  # the offset of a new class that has no label, as in a fold

Mix = Float[np.ndarray, "classes"]


class Change(NamedTuple):
    """The new logits are `scale * (logits[:, parents] + features @ kernel + bias)`."""

    parents: Int[np.ndarray, "classes"]  # an old class is its own. A new one splits off another
    kernel: Float[np.ndarray, "width classes"]
    bias: Float[np.ndarray, "classes"]
    scale: float = 1.0

    def logits(self, seen: Seen) -> Logits:
        return self.scale * (seen.logits[:, self.parents] + seen.features @ self.kernel + self.bias)

    def head(self, kernel: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the kernel and the bias that give the new logits by themselves."""
        kernel = self.scale * (kernel[:, self.parents] + self.kernel)
        return kernel.astype("f"), (self.scale * (bias[self.parents] + self.bias)).astype("f")


class Strength(NamedTuple):
    ridge: float
    source: float


class Fitter:
    """Holds what does not depend on the labels, so that each fold of them is fitted quickly."""

    def __init__(self, pool: Seen, source: Seen, classes: int) -> None:
        """`classes` counts the new ones too."""
        self._pool, self._source, self._classes = pool, source, classes
        margin = np.median(np.diff(np.sort(source.logits, axis=1)[:, -2:]))
        self._scale = float(_WIDEST_MARGIN / max(margin, _WIDEST_MARGIN))
        pool, source = (x._replace(logits=self._scale * x.logits) for x in (pool, source))
        self._origin = source.features.mean(axis=0)
        self._shift = pool.features.mean(axis=0) - self._origin
        self._gauge = _gauge(pool.features, source.features)
        spreads = (np.sqrt(x.features.var(axis=0).sum()) for x in (pool, source))
        self._spread = max(next(spreads), next(spreads) / 4, 1e-12)  # a pool may be one scene

        both = np.vstack([pool.features, source.features]) - self._origin
        self._shifted = both @ self._gauge
        within = (both - np.outer(self._shifted, self._shift)) / self._spread
        # Where the images are far more like each other than like the source, a label says more.
        self._offset = _OFFSET * max(1.0, float(np.linalg.norm(self._shift) / self._spread))
        self._inputs = np.c_[within, self._offset * self._shifted].astype(np.float32)
        self._logits = np.vstack([pool.logits, source.logits])
        self._moved = pool.logits.mean(axis=0) - source.logits.mean(axis=0)
        self._answers = [self._padded(softmax(x.logits, axis=1)) for x in (pool, source)]

    def _padded(self, probabilities: Logits) -> Logits:
        return np.pad(probabilities, [(0, 0), (0, self._classes - probabilities.shape[1])])

    def fit_closely(self, labels: Labels) -> tuple[Change, Strength]:
        """Chooses the strength by how well the labels and the source's sure answers are met."""
        labelled, counts = self._pool.at(labels.places), np.bincount(labels.classes)
        ridges: Sequence[float] = _RIDGES
        # Among many classes, single labels say little of any other image, and could only do harm.
        if self._classes > _MOST_FREE_CLASSES and np.sum(counts == 1) > max(counts.sum() / 2, 4):
            ridges = [_RIDGE_OF_SINGLES]
        for ridge in ridges:  # a head that is sure and wrong needs a weaker one
            change = self.fit(labels, strength := Strength(ridge, _SOURCE_WEIGHTS[0]))
            if np.mean(change.logits(labelled).argmax(axis=1) == labels.classes) >= _LABELS_MET:
                break
        sure = self._source.at(self._answers[1].max(axis=1) > _SURE)
        answers = sure.logits.argmax(axis=1)
        for weight in _SOURCE_WEIGHTS[1:]:
            # A head is surer of its training images than of new ones, so a doubt counts as a loss.
            now = softmax(change.logits(sure), axis=1)[np.arange(len(answers)), answers]
            if np.sum(now < _IN_DOUBT) <= _SURE_LOST * len(answers):
                break
            change = self.fit(labels, strength := strength._replace(source=weight))
        return change, strength

    def fit(self, labels: Labels, strength: Strength, left_out: Sequence[int] = ()) -> Change:
        """The images of the pool that are `left_out` play no part, with or without a label."""
        unlabelled = np.ones(len(self._pool.features), np.float32)
        unlabelled[list(left_out)] = 0
        labels = labels.at(unlabelled[labels.places] > 0)
        parents, offsets = self._parents(labels)
        taken_back = self._share_to_take_back(labels) * self._moved[parents]
        logits = self._logits[:, parents] + offsets - np.outer(self._shifted, taken_back)
        free = np.arange(self._classes)
        if self._classes > _MOST_FREE_CLASSES:
            free = np.union1d(labels.classes, logits[labels.places].argmax(axis=1))
        mix, weight = _expected_mix(labels, [answers.mean(axis=0) for answers in self._answers])
        weight *= min(1.0, (float(unlabelled.sum()) - len(labels.places)) / _IMAGES_FOR_A_MIX)
        terms = _Terms(
            labels, self._answers[1], unlabelled / unlabelled.sum(), mix, weight, strength
        )
        fitted = np.zeros((self._inputs.shape[1], self._classes))
        fitted[:, free] = _regress(self._inputs, logits, free, terms)

        kernel = fitted[:-1] / self._spread
        when_shifted = self._offset * fitted[-1] - self._shift @ kernel - taken_back
        kernel += np.outer(self._gauge, when_shifted)
        parts = (x.astype("f") / self._scale for x in (kernel, offsets - self._origin @ kernel))
        return Change(parents, next(parts), next(parts), self._scale)

    def _parents(self, labels: Labels) -> tuple[Int[np.ndarray, "classes"], Mix]:
        """A new class starts just below the one that its images were taken for."""
        parents, offsets = np.arange(self._classes), np.zeros(self._classes, np.float32)
        for new in range(self._logits.shape[1], self._classes):
            own = self._logits[labels.places[labels.classes == new]]
            parents[new], offsets[new] = own.sum(axis=0).argmax(), -1 if len(own) else _UNSEEN
        return parents, offsets

    def _share_to_take_back(self, labels: Labels) -> float:
        """Returns the posterior mean, by the labels of the head's own classes."""
        places, classes, _ = labels.at(labels.classes < self._logits.shape[1])
        moved = np.outer(self._shifted[places], self._moved)
        tried = softmax(self._logits[places] - _SHARES_TAKEN_BACK[:, None, None] * moved, axis=2)
        chances = tried[:, np.arange(len(places)), classes] + _WRONG_LABELS / self._classes
        return float(softmax(np.log(chances).sum(axis=1)) @ _SHARES_TAKEN_BACK)


def _gauge(pool: Features, source: Features) -> Float[np.ndarray, "width"]:
    """Returns the direction along which the source lies at 0 and the pool at 1.

    It is Fisher's discriminant. What is added through it leaves the source's answers alone.
    """
    shift = (pool.mean(axis=0) - source.mean(axis=0)).astype(float)
    centred = np.vstack([each - each.mean(axis=0) for each in (pool, source)])
    scatter = (centred.T @ centred).astype(float)
    ridge = np.trace(scatter) / len(centred) + 1e-12
    direction = np.linalg.solve(scatter + ridge * np.eye(len(shift)), shift)
    return (direction / max(direction @ shift, 1e-12)).astype(np.float32)


def _expected_mix(labels: Labels, guesses: list[Mix]) -> tuple[Mix, float]:
    """Returns the posterior mean of the pool's mix of classes, and how firmly to hold to it.

    The priors are Dirichlet distributions around each of the `guesses`, and count by their
    evidence. So a feed of one subject is not forced towards the source's mix.
    """
    counts = np.bincount(labels.classes, labels.weights, len(guesses[0]))
    floor = 0.05 / len(counts)  # a new class, or one that the model never gives, is still possible
    priors = np.array([size * (guess + floor) for guess in guesses for size in _CONCENTRATIONS])
    posteriors = priors + counts

    def log_beta(each: np.ndarray) -> np.ndarray:
        return gammaln(each).sum(axis=1) - gammaln(each.sum(axis=1))

    means = posteriors / posteriors.sum(axis=1, keepdims=True)
    weights = softmax(log_beta(posteriors) - log_beta(priors))
    weights *= np.minimum(priors.sum(axis=1), _MOST_FOR_THE_MIX)
    return weights @ means / weights.sum(), float(weights.sum())


class _Terms(NamedTuple):
    """What the regression fits. The pool's rows come first, and then the source's."""

    labels: Labels
    anchors: Logits  # the head's own probabilities on the source
    shares: Float[np.ndarray, "pool"]  # of each image, in the terms that need no label
    mix: Mix
    mix_weight: float
    strength: Strength


def _regress(
    inputs: Features, logits: Logits, free: np.ndarray, terms: _Terms
) -> Float[np.ndarray, "inputs free"]:
    labels, anchors, shares, mix, mix_weight, (ridge, source_weight) = terms
    pool, fixed = len(shares), np.setdiff1d(np.arange(len(mix)), free)
    if len(fixed):  # they count as one class, which is far quicker
        logits = np.c_[logits[:, free], logsumexp(logits[:, fixed], axis=1)]
        anchors = np.c_[anchors[:, free], anchors[:, fixed].sum(axis=1)]
        mix = np.r_[mix[free], mix[fixed].sum()]
    logits, targets = logits.astype(np.float32), np.zeros(logits.shape, np.float32)
    targets[labels.places, np.searchsorted(free, labels.classes)] = 1
    targets[pool:] = anchors * source_weight * max(1, len(labels.places) / 100) / len(anchors)
    weights, is_free = targets.sum(axis=1, keepdims=True), np.s_[:, : len(free)]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        changed = logits.copy()
        changed[is_free] += inputs @ flat.reshape(-1, len(free)).astype(np.float32)
        changed -= changed.max(axis=1, keepdims=True)
        log_p = np.maximum(changed - np.log(np.exp(changed).sum(axis=1, keepdims=True)), -60)
        p = np.exp(log_p)
        loss, slopes = -(targets * log_p).sum(dtype=float), weights * p - targets

        # Both terms of the pool are means of p * costs, and their slopes take the same form.
        ratios = np.log(shares @ p[:pool] / mix).astype(np.float32)
        costs = mix_weight * shares[:, None] * (ratios - _ENTROPY * log_p[:pool])
        expected = (p[:pool] * costs).sum(axis=1, keepdims=True)
        slopes[:pool] += p[:pool] * (costs - expected)
        loss += expected.sum(dtype=float) + ridge / 2 * flat @ flat
        return loss, (inputs.T @ slopes[is_free]).ravel() + ridge * flat

    start, options = (
        np.zeros(inputs.shape[1] * len(free)),
        {"maxiter": 60, "maxcor": 5, "ftol": 1e-4},
    )
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(-1, len(free))
