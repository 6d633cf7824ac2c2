"""Which images are worth a label?

This is CLUE (Prabhu et al. 2021): cluster the images, with more weight on those that the model is
unsure of, and take the image nearest to each centre. Images that were asked about before stay as
fixed centres, so that further ones go where no label is yet.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.special import entr, softmax

from attent_jax.teaching.seen import Features, Seen

_LEAST_WEIGHT = 0.25  # of the mean entropy, because a shifted model can be sure and wrong
_STARTS, _ROUNDS, _TRIALS = 3, 20, 5

Weights = Float[np.ndarray, "images"]


def choose(pool: Seen, asked: Sequence[int], count: int, seed: int = 0) -> list[int]:
    """Returns up to `count` further places in the pool, in a random order."""
    points, free = pool.directions(), np.ones(len(pool.features), bool)
    free[list(asked)] = False
    rng = np.random.default_rng(seed)
    if count >= free.sum() or not count:
        return rng.permutation(np.flatnonzero(free))[:count].tolist()
    entropy = entr(softmax(pool.logits, axis=1)).sum(axis=1)
    weights = entropy / max(entropy.mean(), 1e-12) + _LEAST_WEIGHT
    to_asked = _squared_distances(points, points[~free]).min(axis=1, initial=4.0)
    tries = (_clustered(points, weights, to_asked, count, rng) for _ in range(_STARTS))
    _, distances = min(tries, key=lambda found: found[0])
    chosen = []
    for to_centre in distances.T:
        chosen.append(int(np.where(free, to_centre, np.inf).argmin()))
        free[chosen[-1]] = False
    return rng.permutation(chosen).tolist()


def _squared_distances(points: Features, centres: Features) -> Float[np.ndarray, "images centres"]:
    lengths = (points**2).sum(axis=1)[:, None] + (centres**2).sum(axis=1)
    return np.maximum(lengths - 2 * points @ centres.T, 0)


def _clustered(
    points: Features, weights: Weights, to_fixed: Weights, count: int, rng: np.random.Generator
) -> tuple[float, Float[np.ndarray, "images centres"]]:
    """Runs a weighted k-means beside fixed centres, which scikit-learn's cannot have.

    It returns the cost, and each point's squared distance from each of the `count` free centres.
    """
    starts, nearest = [], to_fixed
    for _ in range(count):  # greedy k-means++
        chances = weights.astype(float) * nearest + 1e-12
        trials = rng.choice(len(points), _TRIALS, p=chances / chances.sum())
        after = np.minimum(nearest[:, None], _squared_distances(points, points[trials]))
        starts.append(trials[best := (weights @ after).argmin()])
        nearest = after[:, best]
    centres, before = points[starts], None
    for _ in range(_ROUNDS):
        distances = _squared_distances(points, centres)
        cluster = np.where(distances.min(axis=1) < to_fixed, distances.argmin(axis=1), -1)
        if np.array_equal(cluster, before):  # type: ignore[arg-type]
            break
        members, before = (cluster == np.arange(count)[:, None]) * weights, cluster
        sizes = members.sum(axis=1, keepdims=True)
        centres = np.where(sizes > 0, members @ points / np.maximum(sizes, 1e-12), centres)
    return float(weights @ np.minimum(distances.min(axis=1), to_fixed)), distances
