"""Running a model a slice of the batch at a time, and choosing the slice.

A loss of batch moments is not a sum over images, so accumulating gradients would change it. Here
only the model is sliced: the loss sees the whole batch, and `jax.grad` pulls its gradient back
through one slice at a time.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from attent_jax.core.settings import Memory
from attent_jax.models.config import ViTConfig

Tree = TypeVar("Tree")

# Two images of ViT-B/16: enough rows for fast products, few enough to stay in a CPU's cache.
_CPU_TOKENS = 400
# Enough rows to keep an accelerator busy when memory is to be spared.
_ACCELERATOR_TOKENS = 3200
# The share of a device's memory for activations. Weights and working space need the rest.
_ACTIVATION_SHARE = 0.6


class Slicing(NamedTuple):
    images: int  # in a slice
    recompute: bool = False  # whether the backward pass runs each slice again, and keeps none


def choose_slicing(
    config: ViTConfig,
    images_a_device: int,
    platform: str,
    device_bytes: int,
    memory: Memory,
    all_weights: bool = False,
) -> Slicing:
    """Keeps all activations if they fit. A CPU takes small slices, an accelerator large ones."""
    # A block keeps two LayerNorm outputs, the query, key and value, and GELU's 16-bit slope.
    kept_bytes = config.depth * config.tokens * (4 * 5 * config.width + 2 * config.mlp_width)
    if all_weights:  # a kernel's gradient needs its input as well
        kept_bytes += config.depth * config.tokens * 4 * (3 * config.width + config.mlp_width)
    room = int(_ACTIVATION_SHARE * device_bytes / kept_bytes)
    recompute = memory == "low" or images_a_device > room
    if platform == "cpu":
        largest = _CPU_TOKENS // config.tokens
    elif memory == "low":
        largest = min(room, _ACCELERATOR_TOKENS // config.tokens)
    else:
        largest = room
    slices = math.ceil(images_a_device / max(largest, 1))
    return Slicing(math.ceil(images_a_device / slices), recompute)  # even slices need least padding


def map_slices(
    function: Callable[[Array], Tree], inputs: Shaped[Array, "batch *shape"], slicing: Slicing
) -> Tree:
    """`function(inputs)`, for a function that treats each row on its own."""
    count, size = len(inputs), slicing.images
    if count <= size:
        return function(inputs)
    padded = jnp.pad(inputs, [(0, -count % size)] + [(0, 0)] * (inputs.ndim - 1))
    if slicing.recompute:
        function = jax.checkpoint(function, prevent_cse=False)
    sliced = jax.lax.map(function, padded.reshape(-1, size, *inputs.shape[1:]))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], sliced)
