"""Images as a head sees them, and the labels of a few."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

POOL_IMAGES = 1000  # a random sample of this many stands for a run of any length

Features = Float[np.ndarray, "images width"]
Logits = Float[np.ndarray, "images classes"]


class Seen(NamedTuple):
    features: Features
    logits: Logits

    @classmethod
    def under(cls, features: Any, kernel: Any, bias: Any) -> "Seen":
        features = np.asarray(features, np.float32)
        return cls(features, features @ np.asarray(kernel) + np.asarray(bias))

    def at(self, places: Any) -> "Seen":
        return Seen(self.features[places], self.logits[places])

    def directions(self) -> Features:
        """Returns unit vectors from the images' mean, so that a product is a cosine."""
        centred = self.features - self.features.mean(axis=0)
        return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)


class Labels(NamedTuple):
    """The labelled images among a pool."""

    places: Int[np.ndarray, "labels"]
    classes: Int[np.ndarray, "labels"]  # those past the head's own are new
    weights: Float[np.ndarray, "labels"]  # for how many images each stands. Their mean is 1

    @classmethod
    def among(cls, pool: Seen, places: Sequence[int], classes: Sequence[int]) -> "Labels":
        """A label stands for the images that are nearer to it than to any other label.

        Those cells are chosen partly by chance, so a weight grows only as the root of the size.
        """
        directions, labelled = pool.directions(), np.array(places, int)
        others = np.delete(directions, labelled, axis=0)
        nearest = (others @ directions[labelled].T).argmax(axis=1)
        weights = np.sqrt(1 + np.bincount(nearest, minlength=len(labelled)))
        return cls(labelled, np.array(classes, int), weights / weights.mean())

    def at(self, kept: Any) -> "Labels":
        return Labels(*(each[kept] for each in self))
