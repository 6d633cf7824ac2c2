"""Heads that answer with one class for each image."""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from attent_jax.core.contracts import Logits
from attent_jax.models.heads.head import Head


class Softmax(Head):
    """The classes compete, and their probabilities add up to 1."""

    name = "softmax"

    def probabilities(self, logits: Logits) -> Float[Array, "batch classes"]:
        return jax.nn.softmax(logits)

    def choices(self, logits: Logits) -> Logits:
        return logits

    def highest_entropy(self, classes: int) -> float:
        return math.log(classes)

    def shares(self, logits: Logits) -> Float[Array, "batch classes"]:
        return jax.nn.softmax(logits)

    def present(self, logits: Logits) -> Bool[Array, "batch classes"]:
        return jax.nn.one_hot(logits.argmax(axis=-1), logits.shape[-1], dtype=bool)

    def answers(self, logits: Logits) -> Int[Array, "batch"]:
        return logits.argmax(axis=-1)

    def answers_from(
        self, probabilities: Float[np.ndarray, "batch classes"]
    ) -> Int[np.ndarray, "batch"]:
        return probabilities.argmax(axis=-1)

    def spell(self, answer: Int[np.ndarray, ""], classes: Sequence[int]) -> int:
        return classes[int(answer)]

    def spell_label(self, label: int) -> int:
        return label


class Similarities(Softmax):
    """SigLIP's. The classes' texts compete for the image, but each probability is a sigmoid."""

    name = "similarities"

    def probabilities(self, logits: Logits) -> Float[Array, "batch classes"]:
        return jax.nn.sigmoid(logits)
