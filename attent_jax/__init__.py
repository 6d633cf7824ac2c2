"""Test-time adaptation for Vision Transformers, in JAX.

`Adapter` is for a service. `load`, `from_flax`, `measure` and `make_method` give pure functions for
your own loop. The other names are what those, and a method of your own, are written with. Nothing
else is public.
"""

from attent_jax.api.adapter import Adapter, Answer
from attent_jax.api.functions import from_flax, load, make_method, measure
from attent_jax.core.contracts import Batch, Frozen, Loss, Method, Model, Outputs, StepInfo
from attent_jax.core.errors import InputError
from attent_jax.core.rows import Rows
from attent_jax.core.version import __version__

__all__ = [
    "Adapter",
    "Answer",
    "Batch",
    "Frozen",
    "InputError",
    "Loss",
    "Method",
    "Model",
    "Outputs",
    "Rows",
    "StepInfo",
    "__version__",
    "from_flax",
    "load",
    "make_method",
    "measure",
]
