"""LayerNorm, GELU and attention, with derivatives that keep little for the backward pass.

Automatic differentiation would keep every intermediate, the T×T attention weights among them.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import CustomVJPPrimal
from jaxtyping import Array, Float

from attent_jax.core.settings import Precision

Heads = Float[Array, "batch heads tokens depth"]
RowValues = Float[Array, "batch heads tokens"]

_FIXED_POINT = 28_000  # steps in a derivative of 1
_LONG_SEQUENCE = 512  # tokens, from which all heads' scores together outgrow a CPU's cache


def storage(precision: Precision) -> str:
    """Returns the type of a product's operands."""
    return "bfloat16" if precision == "bfloat16" else "float32"


def product_precision(operand: Array, precision: Precision = "float32") -> jax.lax.Precision:
    """Keeps float32 products in float32, which is not an accelerator's default."""
    if operand.dtype == jnp.bfloat16:
        return jax.lax.Precision.DEFAULT
    return jax.lax.Precision.HIGH if precision == "tensorfloat32" else jax.lax.Precision.HIGHEST


def product(pattern: str, left: Array, right: Array, precision: Precision = "float32") -> Array:
    """Returns a matrix product in the type of `right`, summed and returned in float32."""
    return jnp.einsum(
        pattern,
        left.astype(right.dtype),
        right,
        precision=product_precision(right, precision),
        preferred_element_type=jnp.float32,
    )


def _narrow_forward(rows: CustomVJPPrimal, kernel: CustomVJPPrimal) -> tuple[Array, tuple]:
    kept = (rows.value if kernel.perturbed else None, kernel.value)
    return narrow_product(rows.value, kernel.value), kept


def _narrow_backward(kept: tuple, dy: Array) -> tuple[Array, Array | None]:
    rows, kernel = kept
    d_kernel = None if rows is None else product("mk,mn->kn", rows, dy).astype(kernel.dtype)
    return product("mn,kn->mk", dy, kernel).astype(kernel.dtype), d_kernel


@jax.custom_vjp
def narrow_product(rows: Float[Array, "m k"], kernel: Float[Array, "k n"]) -> Float[Array, "m n"]:
    """Multiplies in bfloat16, forwards and backwards.

    XLA uses a CPU's bfloat16 instructions only for a product that it returns in float32.
    """
    return product("mk,kn->mn", rows, kernel).astype(kernel.dtype)


narrow_product.defvjp(_narrow_forward, _narrow_backward, symbolic_zeros=True)


def affine(
    x: Float[Array, "*rows inputs"], kernel: Array, bias: Array, precision: Precision
) -> Array:
    """Returns x·kernel + bias in this precision, with the kernel read as a matrix."""
    kind = storage(precision)
    rows, matrix = (
        x.reshape(-1, x.shape[-1]).astype(kind),
        kernel.reshape(-1, bias.size).astype(kind),
    )
    multiply = (
        narrow_product if kind == "bfloat16" else partial(product, "mk,kn->mn", precision=precision)
    )
    return (multiply(rows, matrix) + bias.ravel().astype(kind)).reshape(*x.shape[:-1], -1)


def _standardise_forward(x: Array, epsilon: float) -> tuple[Array, tuple[Array, Array]]:
    centred = x - x.mean(axis=-1, keepdims=True)
    inverse_deviation = jax.lax.rsqrt(jnp.mean(centred**2, axis=-1, keepdims=True) + epsilon)
    y = centred * inverse_deviation
    return y, (y, inverse_deviation)


def _standardise_backward(epsilon: float, kept: tuple[Array, Array], dy: Array) -> tuple[Array]:
    y, inverse_deviation = kept
    along_y = jnp.mean(dy * y, axis=-1, keepdims=True)
    return (inverse_deviation * (dy - dy.mean(axis=-1, keepdims=True) - y * along_y),)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def standardise(x: Float[Array, "*rows width"], epsilon: float) -> Float[Array, "*rows width"]:
    """Normalises as a LayerNorm does. Keeps its output, which the scale's gradient shares."""
    return _standardise_forward(x, epsilon)[0]


standardise.defvjp(_standardise_forward, _standardise_backward)


def _gelu(x: Array, kind: str) -> Array:
    if kind == "tanh":
        return jax.nn.gelu(x, approximate=True)
    if kind == "quick":
        return x * jax.nn.sigmoid(1.702 * x)
    return 0.5 * x * (1 + jax.lax.erf(x / math.sqrt(2)))  # cheaper than JAX's form, with erfc


def _gelu_forward(x: Array, kind: str) -> tuple[Array, Array]:
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    value, derivative = jax.jvp(partial(_gelu, kind=kind), (wide,), (jnp.ones_like(wide),))
    return value.astype(x.dtype), jnp.rint(derivative * _FIXED_POINT).astype(jnp.int16)


def _gelu_backward(kind: str, kept: Array, dy: Array) -> tuple[Array]:
    return ((dy * (kept.astype(jnp.float32) / _FIXED_POINT)).astype(dy.dtype),)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def gelu(x: Float[Array, "*shape"], kind: str) -> Float[Array, "*shape"]:
    """Keeps only its derivative, which is the largest thing that a block keeps.

    The derivative lies between −0.13 and 1.13, so 16-bit fixed point holds it to within 2e-5.
    """
    return _gelu_forward(x, kind)[0]


gelu.defvjp(_gelu_forward, _gelu_backward)


def _in_cache(function: Callable, query: Heads, *others: Any) -> Any:
    """Returns `function(query, *others)`. A CPU takes long sequences one head at a time."""
    if query.shape[-2] < _LONG_SEQUENCE:
        return function(query, *others)

    def by_head(*arrays: Any) -> Any:
        swapped = partial(jax.tree.map, lambda x: x.swapaxes(0, 1))
        return swapped(jax.lax.map(lambda one: function(*one), swapped(arrays)))

    return jax.lax.platform_dependent(query, *others, cpu=by_head, default=function)


def _attention(
    with_entropy: bool, precision: Precision, query: Heads, key: Heads, value: Heads
) -> tuple[Heads, RowValues | None, Array]:
    multiply = partial(product, precision=precision)
    scores = multiply("...qd,...kd->...qk", query, key)
    top = scores.max(axis=-1, keepdims=True)
    scores -= top
    unnormalised = jnp.exp(scores)
    total = unnormalised.sum(axis=-1, keepdims=True)
    mixed = multiply("...qk,...kd->...qd", unnormalised, value) / total
    entropy = None
    if with_entropy:  # −Σ p log p = log Σ exp s − Σ p s
        mean_score = jnp.sum(unnormalised * scores, axis=-1, keepdims=True) / total
        entropy = (jnp.log(total) - mean_score)[..., 0]
    return mixed.astype(value.dtype), entropy, top + jnp.log(total)


def _attention_gradients(
    with_entropy: bool, precision: Precision, query: Heads, kept: tuple, cotangents: tuple
) -> tuple[Heads, Heads, Heads]:
    multiply = partial(product, precision=precision)
    key, value, log_total, entropy = kept
    d_mixed, d_entropy = cotangents
    log_p = multiply("...qd,...kd->...qk", query, key) - log_total
    p = jnp.exp(log_p)
    d_p = multiply("...qd,...kd->...qk", d_mixed, value)
    d_log_p = d_p - jnp.sum(p * d_p, axis=-1, keepdims=True)
    if with_entropy:  # ∂e/∂s = −p (log p + e)
        d_log_p -= d_entropy[..., None] * (log_p + entropy[..., None])
    d_scores = p * d_log_p
    return (
        multiply("...qk,...kd->...qd", d_scores, key).astype(query.dtype),
        multiply("...qk,...qd->...kd", d_scores, query).astype(key.dtype),
        multiply("...qk,...qd->...kd", p, d_mixed).astype(value.dtype),
    )


def _attend_forward(
    query: Heads, key: Heads, value: Heads, with_entropy: bool, precision: Precision
) -> tuple[tuple[Heads, RowValues | None], tuple]:
    attention = partial(_attention, with_entropy, precision)
    mixed, entropy, log_total = _in_cache(attention, query, key, value)
    return (mixed, entropy), (query, (key, value, log_total, entropy))


def _attend_backward(
    with_entropy: bool, precision: Precision, kept: tuple, cotangents: tuple
) -> tuple[Heads, Heads, Heads]:
    return _in_cache(partial(_attention_gradients, with_entropy, precision), *kept, cotangents)


@partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def attend(
    query: Heads, key: Heads, value: Heads, with_entropy: bool, precision: Precision = "float32"
) -> tuple[Heads, RowValues | None]:
    """Returns softmax(query keyᵀ) value, and each row's entropy. The query is already scaled.

    The backward pass recomputes the attention weights from the query and key.
    """
    return _attend_forward(query, key, value, with_entropy, precision)[0]


attend.defvjp(_attend_forward, _attend_backward)
