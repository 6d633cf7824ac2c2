"""Test-time adaptation for Vision Transformers, in JAX.

The `attent` command is the supported interface. Only the names listed here are public.
"""

from attent_jax.core.errors import InputError

__version__ = "0.1.0"
__all__ = ["InputError", "__version__"]
