"""Test-time adaptation for Vision Transformers, in JAX.

The `attent` command runs everything. The names here, which a method of your own is written with,
are the only public ones.
"""

from attent_jax.core.contracts import Batch, Frozen, Loss, Method, Model, Outputs, StepInfo
from attent_jax.core.errors import InputError
from attent_jax.core.rows import Rows

__version__ = "0.1.0"
__all__ = [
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
]
