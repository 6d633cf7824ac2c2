"""Masked reductions over the global batch. All of the project's collectives are here."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float

Tree = TypeVar("Tree")


class Rows(struct.PyTreeNode):
    """The rows of a batch that hold an image, on all devices together.

    Code that reduces through this is right on any number of devices and with any padding.
    `axis_name` is the mapped axis of the devices, or None outside `pmap`.
    """

    mask: Bool[Array, "batch"]
    axis_name: str | None = struct.field(pytree_node=False, default=None)

    def count(self) -> Float[Array, ""]:
        return self.sum(jnp.ones(self.mask.shape))

    def sum(self, values: Float[Array, "batch *shape"]) -> Float[Array, "*shape"]:
        mask = jnp.expand_dims(self.mask, range(1, values.ndim))
        total = jnp.where(mask, values, 0).sum(axis=0)
        return total if self.axis_name is None else jax.lax.psum(total, self.axis_name)

    def mean(self, values: Float[Array, "batch *shape"]) -> Float[Array, "*shape"]:
        return self.sum(values) / jnp.maximum(self.count(), 1)

    def moments(
        self, values: Float[Array, "batch *shape"], order: int
    ) -> Float[Array, "order *shape"]:
        """The mean, then the central moments 2…order, all divided by n."""
        mean = self.mean(values)
        central = [self.mean((values - mean) ** k) for k in range(2, order + 1)]
        return jnp.stack([mean, *central])

    def whole_gradient(self, gradient: Tree) -> Tree:
        """The gradient of a loss of the global batch, from what `jax.grad` gave this device.

        Every device differentiates its own copy of that loss, so a sum would count it many times.
        """
        return gradient if self.axis_name is None else jax.lax.pmean(gradient, self.axis_name)
