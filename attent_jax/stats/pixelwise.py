"""The statistics of a pixel-wise head: token moments, the spectrum and a sample of patches."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from attent_jax.core.contracts import Batch, Outputs
from attent_jax.models.spectrum import spectra_of
from attent_jax.stats.merging import Entry

PIXELWISE = TOKEN_MOMENTS, SPECTRUM, PATCH_SAMPLE = "token_moments", "spectrum", "patch_sample"
PATCHES_A_FRAME, _PATCHES_KEPT = 1024, 8192  # at the most


class Patches(NamedTuple):
    """The columns of a table with a row for each patch. The lowest tickets are a fair sample."""

    tickets: Float[np.ndarray, "*patches"]  # negative for padding
    places: Int[np.ndarray, "*patches"]  # in the frame's grid, row by row
    features: Float[np.ndarray, "*patches width"]

    @classmethod
    def of(cls, table: Any) -> "Patches":
        return cls(table[..., 0], table[..., 1].astype(int), table[..., 2:])


def measure_pixelwise(outputs: Outputs, batch: Batch) -> dict[str, Array]:
    assert outputs.token_moments is not None
    return {
        TOKEN_MOMENTS: batch.rows.moments(outputs.token_moments, 2),
        SPECTRUM: batch.rows.moments(spectra_of(batch.images), 2),
        PATCH_SAMPLE: _sample_patches(outputs.features, batch),
    }


def _sample_patches(
    features: Float[Array, "batch rows columns width"], batch: Batch
) -> Float[Array, "global patches columns"]:
    """Returns a table for each frame, in the order of its tickets."""
    flat = features.reshape(len(features), -1, features.shape[-1])
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(0), batch.ids)
    tickets = jax.vmap(lambda key: jax.random.uniform(key, flat.shape[1:2]))(keys)
    places = tickets.argsort(axis=1)[:, :PATCHES_A_FRAME, None]
    tickets = jnp.where(batch.rows.mask[:, None, None], tickets[..., None], -1)
    tickets, flat = (jnp.take_along_axis(each, places, axis=1) for each in (tickets, flat))
    return batch.rows.gather(jnp.concatenate([tickets, places, flat], axis=-1))


def kept_patches(
    tables: Float[np.ndarray, "*patches columns"],
) -> Float[np.ndarray, "kept columns"]:
    table = tables[tables[..., 0] >= 0]
    return table[table[:, 0].argsort(kind="stable")[:_PATCHES_KEPT]]


def merge_patches(first: Entry, second: Entry) -> Entry:
    return Entry(first.images + second.images, kept_patches(np.vstack([first[1], second[1]])))
