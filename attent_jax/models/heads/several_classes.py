"""The multi-label head, which answers with any number of classes for each image."""

import math
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from attent_jax.core.contracts import Logits
from attent_jax.models.heads.head import Head


class Sigmoids(Head):
    """Each class is present or not, whatever the others are."""

    name = "sigmoids"
    is_multi_label = True

    def probabilities(self, logits: Logits) -> Float[Array, "batch classes"]:
        return jax.nn.sigmoid(logits)

    def choices(self, logits: Logits) -> Float[Array, "batch classes 2"]:
        return jnp.stack([jnp.zeros_like(logits), logits], axis=-1)

    def highest_entropy(self, classes: int) -> float:
        return classes * math.log(2)

    def shares(self, logits: Logits) -> Float[Array, "batch classes"]:
        return jax.nn.softmax(jax.nn.log_sigmoid(logits))

    def present(self, logits: Logits) -> Bool[Array, "batch classes"]:
        return logits > 0

    def answers(self, logits: Logits) -> Bool[Array, "batch classes"]:
        return self.present(logits)

    def answers_from(
        self, probabilities: Float[np.ndarray, "batch classes"]
    ) -> Bool[np.ndarray, "batch classes"]:
        return probabilities > 0.5

    def spell(self, answer: Int[np.ndarray, "classes"], classes: Sequence[int]) -> str:
        return self.spell_label(classes[place] for place in np.flatnonzero(answer).tolist())

    def spell_label(self, label: Iterable[int]) -> str:
        return ";".join(map(str, sorted(label))) or "none"
