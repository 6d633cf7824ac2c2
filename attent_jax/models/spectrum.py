"""A frame's power in bands of spatial frequency, and the filter that gives each band a gain.

Both use the DCT, whose mirrored borders add no edge, on brightness and two opponent colours.
"""

from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.fft import dct

from attent_jax.core.contracts import Images

# A spectrum is the mean colour, and then each band's log power. A filter is what it adds to the
# mean colour, and then each band's log gain.
Bands = Float[Array, "1+bands 3"]

_BANDS = 14  # of half an octave each
COLOURS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])


class Basis(NamedTuple):
    down: Float[np.ndarray, "height height"]
    across: Float[np.ndarray, "width width"]
    places: Float[np.ndarray, "height width"]  # of each frequency among the bands

    def shares(self) -> Float[Array, "height width bands"]:
        """A frequency belongs to its two nearest bands, and the frame's mean colour to none."""
        shares = jnp.maximum(1 - jnp.abs(self.places[..., None] - jnp.arange(_BANDS)), 0)
        return shares.at[0, 0].set(0)

    def gains(self, filter: Bands) -> Float[Array, "height width 3"]:
        return jnp.exp(jnp.dot(self.shares(), filter[1:], precision="highest"))


@cache
def basis_of(height: int, width: int) -> Basis:
    radii = np.hypot(*np.ix_(np.arange(height) / height, np.arange(width) / width))
    places = np.clip(2 * np.log2(np.maximum(radii, 1e-9)) + _BANDS - 2, 0, _BANDS - 1)
    down, across = (dct(np.eye(side), axis=0, norm="ortho") for side in (height, width))
    return Basis(down, across, places)


def _mixed(x: Images, down: np.ndarray, across: np.ndarray, colours: np.ndarray) -> Images:
    return jnp.einsum("yi,xj,ck,bijk->byxc", down, across, colours, x, precision="highest")


def spectra_of(images: Images) -> Float[Array, "batch 1+bands 3"]:
    basis = basis_of(*images.shape[1:3])
    squares, shares = _mixed(images, basis.down, basis.across, COLOURS) ** 2, basis.shares()
    sums = jnp.einsum("yxn,byxc->bnc", shares, squares, precision="highest")
    powers = jnp.log(sums / jnp.maximum(shares.sum(axis=(0, 1)), 1e-6)[:, None] + 0.01)
    return jnp.concatenate([jnp.mean(images, axis=(1, 2))[:, None], powers], axis=1)


def filtered(images: Images, filter: Bands) -> Images:
    basis = basis_of(*images.shape[1:3])
    waves = _mixed(images, basis.down, basis.across, COLOURS) * basis.gains(filter)
    return (_mixed(waves, basis.down.T, basis.across.T, COLOURS.T) + filter[0]).clip(0, 255)
