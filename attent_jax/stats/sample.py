"""A sample of the source: each image's attention signature and features, and no pixels.

The drift score takes its limits from it, and `auto` judges a map by how near it brings features.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from attent_jax.core.contracts import Images, SourceStatistics
from attent_jax.core.errors import InputError
from attent_jax.core.quantities import unit_length
from attent_jax.core.rows import Rows
from attent_jax.stats.early import SIGNATURE
from attent_jax.stats.merging import Entry

SAMPLE = "sample"
SAMPLE_IMAGES = 1024  # at the most

_FEWEST_IMAGES, _IMAGES_A_NUMBER = 32, 2  # in all, and for each number of a signature
_TICKETS = 2**24  # whole numbers that float32 holds

Features = Float[Array, "images width"]


class Sample(NamedTuple):
    signatures: Float[Array, "images numbers"]
    features: Features


def sample_in(statistics: SourceStatistics) -> Sample:
    rows, numbers = statistics[SAMPLE][:, 1:], statistics[SIGNATURE].shape[1]
    return Sample(rows[:, :numbers], rows[:, numbers:])


def cosines_with(clean: Features, features: Features) -> Float[Array, "images clean"]:
    """Returns each image's cosine to each clean one, about the clean ones' mean."""
    ours, theirs = (unit_length(each - clean.mean(axis=0)) for each in (features, clean))
    return jnp.dot(ours, theirs.T, precision="highest")


def nearest_clean(features: Features, statistics: SourceStatistics) -> Features:
    """Returns, for each image, the features of the sample's image that is nearest to it."""
    clean = jnp.asarray(sample_in(statistics).features)
    return clean[cosines_with(clean, features).argmax(axis=1)]


def _fewest_images(statistics: Mapping[str, Array | np.ndarray]) -> int:
    return max(_FEWEST_IMAGES, _IMAGES_A_NUMBER * statistics[SIGNATURE].shape[1])


def can_score_drift(statistics: Mapping[str, Array | np.ndarray]) -> bool:
    """Returns whether there is a large enough sample. The first release kept none."""
    has_both = SIGNATURE in statistics and SAMPLE in statistics
    return has_both and len(statistics[SAMPLE]) >= _fewest_images(statistics)


def check_sample(statistics: Mapping[str, Array | np.ndarray]) -> None:
    if SIGNATURE not in statistics or SAMPLE not in statistics:
        raise InputError(
            "the drift score needs statistics with a sample of clean images: run `attent collect`"
        )
    if not can_score_drift(statistics):
        raise InputError(
            f"the statistics are of {len(statistics[SAMPLE])} different images, and for this model "
            f"the drift score takes {_fewest_images(statistics)} or more: run `attent collect` on "
            "more"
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
