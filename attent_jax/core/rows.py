"""Masked reductions over the global batch. All of the project's collectives are here."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, Shaped

Tree = TypeVar("Tree")


class Rows(struct.PyTreeNode):
    """The rows of a batch that hold an image, on all devices together.

    Code that reduces through this is right on any number of devices and with any padding.
    `axis_name` is the mapped axis of the devices, or None outside `pmap`.
    """

    mask: Bool[Array, "batch"]
    axis_name: str | None = struct.field(pytree_node=False, default=None)
    # Whether the pixels looked like 0 to 1 before `jit` hid them. Only some models refuse those.
    are_scaled_down: bool = struct.field(pytree_node=False, default=False)

    def where(self, keep: Bool[Array, "batch"]) -> "Rows":
        return self.replace(mask=self.mask & keep)

    def count(self) -> Float[Array, ""]:
        return self.sum(jnp.ones(self.mask.shape))

    def sum(self, values: Float[Array, "batch *shape"]) -> Float[Array, "*shape"]:
        return self.over_devices(self._zero_padding(values).sum(axis=0))

    def sum_outer(
        self, left: Float[Array, "batch m"], right: Float[Array, "batch n"]
    ) -> Float[Array, "m n"]:
        """Returns the sum of each row's outer product."""
        left, right = self._zero_padding(left), self._zero_padding(right)
        return self.over_devices(jnp.dot(left.T, right, precision="highest"))

    def mean(self, values: Float[Array, "batch *shape"]) -> Float[Array, "*shape"]:
        return self.sum(values) / jnp.maximum(self.count(), 1)

    def moments(
        self, values: Float[Array, "batch *shape"], order: int
    ) -> Float[Array, "order *shape"]:
        """Returns the mean, then the central moments 2…order, all divided by n."""
        mean = self.mean(values)
        central = [self.mean((values - mean) ** k) for k in range(2, order + 1)]
        return jnp.stack([mean, *central])

    def covariance(self, values: Float[Array, "batch width"]) -> Float[Array, "width width"]:
        """Returns the covariance, divided by n."""
        centred = values - self.mean(values)
        return self.sum_outer(centred, centred) / jnp.maximum(self.count(), 1)

    def gather(self, values: Shaped[Array, "batch *shape"]) -> Shaped[Array, "global *shape"]:
        """Returns the rows of all devices, in the stream's order and with their padding."""
        if self.axis_name is None:
            return values
        return jax.lax.all_gather(values, self.axis_name, tiled=True)

    def scatter(self, values: Shaped[Array, "global *shape"]) -> Shaped[Array, "batch *shape"]:
        """Returns this device's share of what all hold. The last shares are filled with zeros."""
        if self.axis_name is None:
            return values
        devices = jax.lax.axis_size(self.axis_name)
        padded = jnp.pad(values, [(0, -len(values) % devices)] + [(0, 0)] * (values.ndim - 1))
        return padded.reshape(devices, -1, *values.shape[1:])[jax.lax.axis_index(self.axis_name)]

    def places(self) -> Int[Array, "batch"]:
        """Returns, for each row, how many of the global batch's images come before it."""
        before = jnp.cumsum(self.gather(self.mask)) - self.gather(self.mask)
        device = 0 if self.axis_name is None else jax.lax.axis_index(self.axis_name)
        return before.reshape(-1, len(self.mask))[device]

    def over_devices(self, totals: Tree) -> Tree:
        """Returns the sum of what each device has summed over its own rows."""
        return totals if self.axis_name is None else jax.lax.psum(totals, self.axis_name)

    def whole_gradient(self, gradient: Tree) -> Tree:
        """Returns the gradient of a loss of the global batch, from this device's `jax.grad`.

        Every device differentiates its own copy of that loss, so a sum would count it many times.
        """
        return gradient if self.axis_name is None else jax.lax.pmean(gradient, self.axis_name)

    def _zero_padding(self, values: Array) -> Array:
        return jnp.where(jnp.expand_dims(self.mask, range(1, values.ndim)), values, 0)
