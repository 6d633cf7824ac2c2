"""The options that this project's own programs are compiled with.

They are given with each program, and not in `XLA_FLAGS`, so a user's other programs stay as they
are, and an XLA that lacks an option does not abort.
"""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np

from attent_jax.core.contracts import Model
from attent_jax.models.vit.sliced import SlicedViT

Options = dict[str, Any]

_FOR_SINGLE_IMAGES: dict[str, Options] = {
    # In a slice of one image, XLA hands the gradient's sums to a library that is slow at them. In
    # larger slices that library takes only sums that it is fast at, so they get no option.
    "cpu": {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"},
}


def compiler_options(model: Model, device: jax.Device) -> Options:
    """Returns the options for a step that adapts this model."""
    is_single = isinstance(model, SlicedViT) and model.slicing.images == 1
    return _usable_options(device) if is_single else {}


@cache
def _usable_options(device: jax.Device) -> Options:
    """Returns those that this XLA knows, and that the user has not set in `XLA_FLAGS`."""
    wanted, flags = _FOR_SINGLE_IMAGES.get(device.platform, {}), os.environ.get("XLA_FLAGS", "")
    return {name: x for name, x in wanted.items() if name not in flags and _takes(device, name, x)}


def _takes(device: jax.Device, name: str, value: Any) -> bool:
    one = jax.device_put(np.float32(1), device)
    try:
        jax.jit(abs).lower(one).compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def tuned_jit(step: Callable, model: Model) -> Any:
    """Returns `jax.jit(step)` with the options. JAX refuses to call it inside another `jit`."""
    return jax.jit(step, compiler_options=compiler_options(model, jax.local_devices()[0]))


def tuned(mapped: Any, options: Options) -> Callable:
    """Gives the options to a `pmap` of one host, which takes them only ahead of time."""
    programs = {}

    def call(*arguments: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        if (kind := (tree, *map(jax.typeof, leaves))) not in programs:
            programs[kind] = mapped.lower(*arguments).compile(options)
        return programs[kind](*arguments)

    return call
