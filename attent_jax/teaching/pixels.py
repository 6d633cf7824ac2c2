"""Fitting a pixel-wise head to masks: logistic regression on each patch's shares of the classes."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from attent_jax.data.masks import Mask
from attent_jax.teaching.seen import Features

Shares = Float[np.ndarray, "patches classes"]  # of each patch's pixels; ignored ones are in none

_PENALTY = 0.03  # on the kernel, for features of unit mean variance
_RARITY_POWER = 0.375  # mean IoU counts each class alike, so the rare ones' pixels weigh more
_TAUGHT_WEIGHT = 0.5  # of all the masks together, beside the source's sample
_NEVER = -30.0  # the bias of a class that no mask shows


class PixelHead(NamedTuple):
    kernel: Float[np.ndarray, "width classes"]
    bias: Float[np.ndarray, "classes"]

    def logits(self, features: Features) -> Float[np.ndarray, "patches classes"]:
        return features @ self.kernel + self.bias


def shares_of(mask: Mask, grid: tuple[int, ...], classes: int) -> Shares:
    shares = np.zeros((grid[0] * grid[1], classes), np.float32)
    for index in np.flatnonzero(np.bincount(mask.ravel())[:classes]):
        covered = (mask == index).astype(np.float32)
        shares[:, index] = cv2.resize(covered, grid[::-1], interpolation=cv2.INTER_AREA).ravel()
    return shares


def confusion_of(head: PixelHead, features: Features, shares: Shares) -> np.ndarray:
    """Counts in patches, as if each pixel got its patch's answer."""
    return shares.T @ np.eye(shares.shape[1])[head.logits(features).argmax(axis=1)]


def _balanced(shares: Shares) -> Shares:
    weighted = shares * np.maximum(shares.sum(axis=0) / shares.sum(), 1e-3) ** -_RARITY_POWER
    return weighted / weighted.sum()


def fit_to_masks(features: Features, shares: Shares) -> PixelHead:
    zeros = np.zeros((features.shape[1], shares.shape[1]), np.float32)
    start = PixelHead(zeros, np.where(shares.any(axis=0), 0, _NEVER).astype(np.float32))
    return _fitted(start, features, _balanced(shares))


def taught(head: PixelHead, sample: Features, features: Features, shares: Shares) -> PixelHead:
    """Learns the masks, while it keeps the head's own answers on the source's `sample`."""
    kept = softmax(head.logits(sample), axis=1) / len(sample)
    # A few masks miss some classes, and would only ever push those down. So such a class keeps its
    # probability, except at the patches that it has wrongly won.
    is_missed, before = shares.sum(axis=0) == 0, softmax(head.logits(features), axis=1)
    spared = before * is_missed * ~is_missed[before.argmax(axis=1), None]
    drawn = _balanced(shares)
    drawn = drawn * (1 - spared.sum(axis=1)[:, None]) + spared * drawn.sum(axis=1)[:, None]
    targets = np.vstack([kept, _TAUGHT_WEIGHT * drawn]) / (1 + _TAUGHT_WEIGHT)
    return _fitted(head, np.vstack([sample, features]), targets)


def _fitted(start: PixelHead, features: Features, targets: Shares) -> PixelHead:
    """Minimises the cross-entropy, with a penalty on the change of the kernel.

    scikit-learn takes neither soft targets nor a head to stay near. The search is among whitened
    features, where it needs few steps.
    """
    centred = features - (mean := features.mean(axis=0, dtype=np.float64).astype(np.float32))
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    unit = float(variances.mean()) or 1.0
    whitening = axes / np.sqrt(variances + 0.01 * unit)
    inputs = np.pad(centred @ whitening, [(0, 0), (0, 1)], constant_values=1)
    penalties = np.append(_PENALTY * unit / (variances + 0.01 * unit), np.zeros(1))[:, None]
    before, weights = start.logits(features), targets.sum(axis=1, keepdims=True)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        change = flat.reshape(len(penalties), -1)
        log_p = log_softmax(before + inputs @ change.astype(np.float32), axis=1)
        loss = np.sum(penalties * change**2) / 2 - np.sum(targets * log_p, dtype=np.float64)
        gradient = inputs.T @ (weights * np.exp(log_p) - targets).astype(np.float32)
        return float(loss), (gradient + penalties * change).ravel()

    zeros = np.zeros(len(penalties) * len(start.bias))
    found = minimize(
        loss_and_gradient, zeros, jac=True, method="L-BFGS-B", options={"maxiter": 150}
    )
    change = found.x.reshape(len(penalties), -1).astype(np.float32)
    kernel = whitening @ change[:-1]
    return PixelHead(start.kernel + kernel, start.bias + change[-1] - mean @ kernel)
