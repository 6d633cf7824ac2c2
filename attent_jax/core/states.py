"""Handling a method's whole state at once: choosing between two, and naming its arrays."""

import re
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool


class Wrapped(struct.PyTreeNode):
    """The state of a stage: what it keeps itself, and the state of the stages inside it."""

    name: str = struct.field(pytree_node=False)
    own: Any
    inner: Any

    @property
    def params(self) -> dict[str, Array]:
        return self.inner.params


def choose(condition: Bool[Array, ""], if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def strongly_typed(state: Any) -> Any:
    """Makes arrays of Python numbers, which would change type in a step and compile it again."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)


def plain_name(path: str) -> str:
    """Turns JAX's spelling of a place in a tree, such as `a.b[0]['c']`, into `a/b/0/c`."""
    return "/".join(re.findall(r"[^.\[\]']+", path))


def named_arrays(state: Any) -> dict[str, Any]:
    """Returns the leaves in their order, under the names that they are saved with.

    A name starts with its stage's, or with "method", and so does not depend on the nesting.
    """
    if isinstance(state, Wrapped):
        return _named(state.name, state.own) | named_arrays(state.inner)
    return _named("method", state)


def _named(part: str, tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {plain_name(part + jax.tree_util.keystr(path)): leaf for path, leaf in leaves}
