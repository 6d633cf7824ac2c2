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

_WANTED: dict[str, dict[str, Any]] = {
    # Left alone, XLA fuses sums and elementwise work into the products, which slows DINOv2-S.
    "cpu": {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"},
}


@cache
def compiler_options(device: jax.Device) -> dict[str, Any]:
    """Returns those that this XLA knows, and that the user has not set in `XLA_FLAGS`."""
    wanted, flags = _WANTED.get(device.platform, {}), os.environ.get("XLA_FLAGS", "")
    return {name: x for name, x in wanted.items() if name not in flags and _takes(device, name, x)}


def _takes(device: jax.Device, name: str, value: Any) -> bool:
    one = jax.device_put(np.float32(1), device)
    try:
        jax.jit(abs).lower(one).compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def tuned_jit(function: Callable) -> Any:
    """Returns `jax.jit(function)` with the options. JAX refuses to call it inside another `jit`."""
    return jax.jit(function, compiler_options=compiler_options(jax.local_devices()[0]))


def tuned(mapped: Any, device: jax.Device) -> Callable:
    """Gives the options to a `pmap` of one host, which takes them only ahead of time."""
    options, programs = compiler_options(device), {}

    def call(*arguments: Any) -> Any:
        leaves, tree = jax.tree.flatten(arguments)
        if (kind := (tree, *map(jax.typeof, leaves))) not in programs:
            programs[kind] = mapped.lower(*arguments).compile(options)
        return programs[kind](*arguments)

    return call if options else mapped
