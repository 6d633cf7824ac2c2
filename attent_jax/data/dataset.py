"""A data set, whatever its layout on disk."""

import hashlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from attent_jax.core.paths import REQUESTS_AT_ONCE
from attent_jax.data.corruptions.catalogue import Corruption
from attent_jax.data.decode import Source
from attent_jax.data.masks import Masks

NO_LABEL = -1
_SAMPLE, _SAMPLE_BYTES = 256, 2**22

Origin = Literal["released", "regenerated"]


class Record(NamedTuple):
    name: str
    image: Source  # not yet decoded
    label: int


class Moment(NamedTuple):
    video: int
    seconds: float


class Numbering(NamedTuple):
    """What is known of labels that are numbers."""

    names: tuple[tuple[int, str], ...] = ()  # the name that the data itself gives each
    first: int | None = None  # the first class's number, if anyone has said
    is_given: bool = False  # whether the names are those of --label-names


@dataclass(frozen=True, eq=False)
class Dataset:
    layout: str
    size: int
    record: Callable[[int], Record]  # called from several threads
    listing: str  # a digest of the names and labels
    labelled: bool = False
    # A label is a place in this tuple. Without it, a label is the number that the data has.
    label_names: tuple[str, ...] | None = None
    # For label names that are numbers. Those of folders may have been sorted as text in training.
    numbers_are_indices: bool = True
    label_count: int | None = None  # for class indices: one more than the highest
    labels_in_use: frozenset[int] | None = None  # for class indices, where all have been read
    numbering: Numbering = Numbering()
    takes_closest_class: bool = False  # whether a name of two classes means the closer spelling
    class_subset: tuple[int, ...] | None = None  # the only classes that may be predicted
    benchmark: bool = False  # published figures exist, and those ignore EXIF rotation
    # What the files already have. Such images are never resized or cropped again.
    corruption: Corruption | None = None
    origin: Origin | None = None
    made_frost: bool = False
    # How the clean photos were read before they were corrupted. These are the release's.
    was_cropped: bool = True
    was_rotated: bool = False
    # For a container that gives many images far sooner together than one by one.
    read_together: Callable[[Sequence[int]], Iterator[Record]] | None = None
    sizes: Callable[[], np.ndarray] | None = None  # of the images in shards, or of their blocks
    moment: Callable[[int], Moment] | None = None  # for video, whose frames keep their order
    in_bucket: bool = False
    masks: Masks | None = None  # in place of labels, for a pixel-wise head

    def records(self, indices: Sequence[int]) -> Iterator[Record]:
        """Yields the records in turn, for a caller that will read their images."""
        return self.read_together(indices) if self.read_together else map(self.record, indices)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the listing, the size of each file on a disk, and the bytes of a sample.

        Reading every image would take as long as a run.
        """
        hashed = hashlib.sha256(self.listing.encode() + b"".join(self._sample.values()))
        hashed.update(b"".join(b"%d " % size for size in self._sizes.tolist() if size >= 0))
        return hashed.hexdigest()

    def image_digests(self) -> np.ndarray:
        """Returns a number for each image, from what the fingerprint knows of that image."""
        digests = (self._sizes if len(self._sizes) else np.zeros(self.size)).astype(np.uint32)
        for index, hashed in self._sample.items():
            digests[index] ^= zlib.crc32(hashed)
        return digests

    @cached_property
    def _sample(self) -> dict[int, bytes]:
        sample = range(0, self.size, -(-self.size // _SAMPLE))
        if self.read_together:
            return dict(zip(sample, map(_hash_image, self.read_together(sample)), strict=True))
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            hashes = pool.map(lambda index: _hash_image(self.record(index)), sample)
            return dict(zip(sample, hashes, strict=True))

    @cached_property
    def _sizes(self) -> np.ndarray:
        if self.sizes:
            return self.sizes()
        on_disk = range(self.size) if isinstance(self.record(0).image, Path) else ()
        return np.fromiter((_size_of(self.record(index).image) for index in on_disk), np.int64)


def _size_of(file: Any) -> int:
    with suppress(OSError):  # reported if the run comes to it
        return file.stat().st_size
    return -1


def _hash_image(record: Record) -> bytes:
    image = record.image() if callable(record.image) else record.image
    if isinstance(image, np.ndarray | bytes):
        return hashlib.sha256(bytes(image)).digest()
    with suppress(OSError), image.open("rb") as file:
        return hashlib.sha256(file.read(_SAMPLE_BYTES)).digest()
    return b""
