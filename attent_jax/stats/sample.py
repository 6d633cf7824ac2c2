"""A sample of the source: each image's attention signature and features, and no pixels.

`--drift auto` takes its thresholds from it, and judges a change by how near it brings the features.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from attent_jax.core.contracts import Images, SourceStatistics
from attent_jax.core.errors import InputError
from attent_jax.core.rows import Rows
from attent_jax.stats.early import SIGNATURE
from attent_jax.stats.merging import Entry

SAMPLE = "sample"
SAMPLE_IMAGES = 1024  # at the most

_FEWEST_IMAGES, _IMAGES_A_NUMBER = 32, 2  # in all, and for each number of a signature
_TICKETS = 2**24  # whole numbers that float32 holds


class Sample(NamedTuple):
    signatures: Float[Array, "images numbers"]
    features: Float[Array, "images width"]


def sample_in(statistics: SourceStatistics) -> Sample:
    rows, numbers = statistics[SAMPLE][:, 1:], statistics[SIGNATURE].shape[1]
    return Sample(rows[:, :numbers], rows[:, numbers:])


def check_size(statistics: Mapping[str, Array | np.ndarray]) -> None:
    images, numbers = len(statistics[SAMPLE]), statistics[SIGNATURE].shape[1]
    if images < (fewest := max(_FEWEST_IMAGES, _IMAGES_A_NUMBER * numbers)):
        raise InputError(
            f"the statistics are of {images} different images, and for this model --drift auto "
            f"takes {fewest} or more: run `attent collect --for auto` on more"
        )


def measure_sample(images: Images, sample: Sample, rows: Rows) -> Float[Array, "global columns"]:
    """Returns a row for each image, which starts with its ticket. That of padding is −1.

    The lowest tickets are kept. A ticket is a hash of the pixels, so the sample is a fair one
    whatever the order and the batches, and holds a repeated image once.
    """
    values = images.reshape(len(images), -1).astype(jnp.uint32)
    mixed = (values + 256 * jnp.arange(values.shape[1], dtype=jnp.uint32)) * jnp.uint32(0x9E3779B1)
    mixed = (mixed ^ (mixed >> 15)) * jnp.uint32(0x85EBCA6B)
    tickets = (mixed ^ (mixed >> 13)).sum(axis=1) % _TICKETS
    tickets = jnp.where(rows.mask, tickets.astype(jnp.float32), -1)
    return rows.gather(jnp.hstack([tickets[:, None], *sample]))


def kept_rows(rows: Float[np.ndarray, "images columns"]) -> Float[np.ndarray, "kept columns"]:
    tickets, firsts = np.unique(rows[:, 0], return_index=True)
    return rows[firsts[tickets >= 0][:SAMPLE_IMAGES]]


def merge_samples(first: Entry, second: Entry) -> Entry:
    return Entry(first.images + second.images, kept_rows(np.vstack([first.values, second.values])))
