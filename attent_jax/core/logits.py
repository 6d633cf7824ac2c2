"""What a head's logits mean, from which confidence and entropy follow."""

import math
from enum import StrEnum

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from attent_jax.core.contracts import Logits
from attent_jax.core.quantities import prediction_entropy


class Head(StrEnum):
    SOFTMAX = "softmax"  # the classes compete, and their probabilities add up to 1
    SIGMOIDS = "sigmoids"  # multi-label: each class is present or not, whatever the others are
    # SigLIP's. The classes' texts compete for the image, but each has a sigmoid for a probability.
    SIMILARITIES = "similarities"

    def probabilities(self, logits: Logits) -> Float[Array, "batch classes"]:
        return jax.nn.softmax(logits) if self == Head.SOFTMAX else jax.nn.sigmoid(logits)

    def choices(self, logits: Logits) -> Float[Array, "batch *choices outcomes"]:
        """Returns the logits of each independent choice: of one class, or of no or yes for each."""
        if self == Head.SIGMOIDS:
            return jnp.stack([jnp.zeros_like(logits), logits], axis=-1)
        return logits

    def entropy(self, logits: Logits) -> Float[Array, "batch"]:
        return prediction_entropy(self.choices(logits)).reshape(len(logits), -1).sum(axis=1)

    def highest_entropy(self, classes: int) -> float:
        return classes * math.log(2) if self == Head.SIGMOIDS else math.log(classes)

    def shares(self, logits: Logits) -> Float[Array, "batch classes"]:
        """Returns each class's share of the answer. An image's shares add up to 1."""
        return jax.nn.softmax(jax.nn.log_sigmoid(logits) if self == Head.SIGMOIDS else logits)

    def present(self, logits: Logits) -> Bool[Array, "batch classes"]:
        """Returns the classes that the answer names."""
        if self == Head.SIGMOIDS:
            return logits > 0
        return jax.nn.one_hot(logits.argmax(axis=-1), logits.shape[-1], dtype=bool)


def head_of(model: object) -> Head:
    """Returns a model's head. That of a user's own model is taken to be a softmax."""
    return getattr(getattr(model, "config", None), "head", Head.SOFTMAX)
