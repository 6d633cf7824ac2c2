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
from attent_jax.models.vit.config import ViTConfig

Tree = TypeVar("Tree")

# Two images at 224 pixels, with patches of 16 or 14: enough rows for fast products, few enough to
# stay in a CPU's cache.
_CPU_TOKENS = 540
# Enough rows to keep an accelerator busy when memory is to be spared.
_ACCELERATOR_TOKENS = 3200
_TRAINING_TOKENS = 1600
_STEM_MAPS = 10  # that a hybrid's root and one bottleneck keep
_ATTENTION_MATRICES = 3  # of T × T for each head, that the backward pass holds at once
# The share of a device's memory for activations. Weights and working space need the rest.
ACTIVATION_SHARE = 0.6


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
    room = _images_that_fit(config, device_bytes, all_weights, in_one_slice=platform != "cpu")
    recompute = memory == "low" or images_a_device > room
    if platform == "cpu":
        largest = _CPU_TOKENS // config.tokens
    elif memory == "low":
        largest = min(room, _ACCELERATOR_TOKENS // config.tokens)
    else:
        largest = room
    images = _even_part(images_a_device, largest)
    # The backward pass needs a whole slice's activations, so with one slice nothing is saved.
    return Slicing(images, recompute and images < images_a_device)


def choose_micro_batch(
    config: ViTConfig, images_a_device: int, platform: str, device_bytes: int, memory: Memory
) -> int:
    """Returns the images in each part of a training step. A part costs a pass over all weights."""
    largest = _images_that_fit(config, device_bytes, all_weights=True, in_one_slice=True)
    if platform == "cpu" or memory == "low":
        largest = min(largest, _TRAINING_TOKENS // config.tokens)
    return _even_part(images_a_device, largest)


def _images_that_fit(
    config: ViTConfig, device_bytes: int, all_weights: bool, in_one_slice: bool
) -> int:
    # A block keeps two LayerNorm outputs, the query, key and value, and GELU's 16-bit derivative.
    kept_bytes = config.depth * config.tokens * (4 * 5 * config.width + 2 * config.mlp_width)
    if config.swiglu:  # which keeps three float32 values in place of that derivative
        kept_bytes += config.depth * config.tokens * 10 * config.mlp_width
    if config.stem_width:  # each bottleneck keeps its input, and one at a time is run again
        maps = _STEM_MAPS + sum(config.stem_depths)
        kept_bytes += maps * config.stem_width * config.image_size**2
    if all_weights:  # a kernel's gradient needs its input as well
        kept_bytes += config.depth * config.tokens * 4 * (3 * config.width + config.mlp_width)
    if in_one_slice:  # none is kept, but one block's attention needs them for the whole slice
        kept_bytes += _ATTENTION_MATRICES * 4 * config.heads * config.tokens**2
    return int(ACTIVATION_SHARE * device_bytes / kept_bytes)


def _even_part(whole: int, largest: int) -> int:
    """Returns the size of even parts, which need the least padding."""
    return math.ceil(whole / math.ceil(whole / max(largest, 1)))


def map_slices(
    function: Callable[[Array], Tree], inputs: Shaped[Array, "batch *shape"], slicing: Slicing
) -> Tree:
    """Returns `function(inputs)`, for a function that treats each row on its own."""
    count, size = len(inputs), slicing.images
    if slicing.recompute:
        function = jax.checkpoint(function, prevent_cse=count <= size)
    if count <= size:
        return function(inputs)
    sliced = jax.lax.map(function, in_slices(inputs, size))
    return joined(sliced, count)


def in_slices(rows: Shaped[Array, "batch *shape"], size: int) -> Shaped[Array, "n size *shape"]:
    """Cuts the rows into slices, and fills the last with zeros."""
    padded = jnp.pad(rows, [(0, -len(rows) % size)] + [(0, 0)] * (rows.ndim - 1))
    return padded.reshape(-1, size, *rows.shape[1:])


def joined(sliced: Tree, count: int) -> Tree:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], sliced)
