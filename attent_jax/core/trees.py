"""Handling a whole state at once."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool


def choose(condition: Bool[Array, ""], if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def strongly_typed(state: Any) -> Any:
    """A Python number in a state would change its type in the first step, and compile again."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)
