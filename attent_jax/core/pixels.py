"""Refusing floats that a model would see as black, because it takes pixels from 0 to 255."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Shaped

from attent_jax.core.errors import InputError

# RGB from 0 to 255. The model normalises, so the data can never do it differently.
Images = Shaped[Array, "batch height width 3"]

# Resizing can take pixels from 0 to 1 a little past 1.
_MOST_IF_SCALED, _MOST_IF_NORMALISED = 2, 10


def is_scaled_down(images: Images) -> Bool[Array, ""]:
    most = jnp.where(images.min(initial=0) < 0, _MOST_IF_NORMALISED, _MOST_IF_SCALED)
    return (images.max(initial=0) < most) & images.any()


def refuse_if(is_wrong: Bool[Array, ""] | bool) -> np.ndarray:
    if is_wrong:
        raise InputError(
            "the images are floats from 0 to 1, or are normalised, and the model would see them as "
            "black: give RGB from 0 to 255, best as uint8"
        )
    return np.zeros((), bool)


def checked_pixels(images: Images) -> Images:
    """Returns the images, once their range is known to be right. Integers cost nothing.

    Under `jit` the refusal comes when the program runs, as the text of JAX's own error.
    """
    if not jnp.issubdtype(images.dtype, jnp.floating) or not images.size:
        return images
    is_wrong = is_scaled_down(jax.lax.stop_gradient(images))
    if not isinstance(is_wrong, jax.core.Tracer):
        refuse_if(is_wrong)
        return images

    def refuse() -> Bool[Array, ""]:
        result = jax.ShapeDtypeStruct((), bool)
        return jax.pure_callback(refuse_if, result, is_wrong, vmap_method="sequential")

    # The pixels depend on the result, or the compiler would drop the call.
    return jnp.where(jax.lax.cond(is_wrong, refuse, lambda: is_wrong), jnp.nan, images)
