"""Streams of batches, decoded ahead in parallel and in bounded memory."""

import logging
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Int, UInt8

from attent_jax.core.errors import InputError
from attent_jax.data.dataset import Dataset, Record
from attent_jax.data.decode import UnreadableImageError
from attent_jax.data.pipeline import Pipeline

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_WORKERS = 32


@dataclass(frozen=True)
class Segment:
    """A stretch of a stream. Every protocol is only a list of these."""

    dataset: Dataset
    pipeline: Pipeline
    order: Int[np.ndarray, "images"]
    reset: bool = True  # whether the method starts afresh here


class HostBatch(NamedTuple):
    images: UInt8[np.ndarray, "images height width 3"]
    ids: Int[np.ndarray, "images"]
    names: Sequence[str] = ()
    labels: Sequence[int] = ()
    segment: int = 0
    reset: bool = False


class Unreadable(NamedTuple):
    file: str
    cause: str


def stream_order(size: int, *, shuffle: bool, seed: int, limit: int | None) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(size) if shuffle else np.arange(size)
    return order[:limit].astype(np.int32)


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Generator[Result, None, None]:
    """`map` in threads, in order, and never more than `ahead` results ahead of the reader."""
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_WORKERS))
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def attempt(
    read: Callable[[], Result], record: Record, skip_unreadable: bool
) -> Result | Unreadable:
    """What `read` makes of a record's image. A damaged one is named, and stops all or is noted."""
    try:
        return read()
    except UnreadableImageError as error:
        if skip_unreadable:
            return Unreadable(record.name, str(error))
        raise InputError(
            f"cannot read the image {record.name} ({error}): replace it, or pass --skip-unreadable"
        ) from error


def report_unreadable(skipped: Sequence[Unreadable], images_read: int) -> None:
    if not images_read:
        file, cause = skipped[0]
        raise InputError(f"no image could be read, starting with {file} ({cause}): check --data")
    for file, cause in skipped:
        log.warning("skipped %s (%s)", file, cause)


def load_batches(
    segments: Sequence[Segment],
    batch_size: int,
    on_unreadable: Callable[[Unreadable], None] | None = None,
) -> Iterator[HostBatch]:
    """A batch never spans two segments.

    Given `on_unreadable`, a damaged image is reported there and leaves its batch short, so that
    every other image keeps its batch.
    """

    def load(job: tuple[Segment, int]) -> tuple[int, Record, np.ndarray | Unreadable]:
        segment, index = job
        record = segment.dataset.record(index)
        skip = on_unreadable is not None
        return index, record, attempt(lambda: segment.pipeline.pixels(record, index), record, skip)

    jobs = ((segment, int(index)) for segment in segments for index in segment.order)
    with closing(map_ahead(load, jobs, ahead=max(batch_size, 2 * _MOST_WORKERS))) as loaded:
        for number, segment in enumerate(segments):
            reset = segment.reset
            for start in range(0, len(segment.order), batch_size):
                rows = []
                for index, record, pixels in islice(
                    loaded, min(batch_size, len(segment.order) - start)
                ):
                    if not isinstance(pixels, Unreadable):
                        rows.append((pixels, index, record.name, record.label))
                    elif on_unreadable is not None:
                        on_unreadable(pixels)
                if rows:
                    images, ids, names, labels = zip(*rows, strict=True)
                    yield HostBatch(
                        np.stack(images), np.array(ids, np.int32), names, labels, number, reset
                    )
                    reset = False
