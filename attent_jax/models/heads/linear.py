"""The parameters of a linear head, and their names among a model's weights."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

KERNEL, BIAS = "head/kernel", "head/bias"


class Linear(NamedTuple):
    kernel: Float[Array, "width classes"]
    bias: Float[Array, "classes"]

    @classmethod
    def of(cls, weights: Mapping[str, Any]) -> "Linear":
        return cls(weights[KERNEL], weights[BIAS])

    def as_weights(self) -> dict[str, Array]:
        return {KERNEL: self.kernel, BIAS: self.bias}

    def logits(self, features: Float[Array, "*batch width"]) -> Float[Array, "*batch classes"]:
        return jnp.dot(features, self.kernel, precision="highest") + self.bias
