"""Streams of batches, decoded ahead in parallel and in bounded memory."""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby, repeat
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Int, UInt8

from attent_jax.core.errors import InputError
from attent_jax.core.paths import REQUESTS_AT_ONCE
from attent_jax.data.dataset import Dataset, Record
from attent_jax.data.decode import UnreadableImageError
from attent_jax.data.pipeline import Pipeline

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_WORKERS = 32
_CORES = min(os.cpu_count() or 1, _MOST_WORKERS)
# More threads than this may wait for a bucket, and would hold too many photos if all decoded.
_decoding = threading.BoundedSemaphore(_CORES)


class Target(NamedTuple):
    """What each image is compared with on the devices: its class, or its clean twin."""

    load: Callable[[Record], np.ndarray]
    blank: np.ndarray  # of the same shape and type
    # For twins that are files: their data set, and a record's twin's index in it.
    files: tuple[Dataset, Callable[[Record], int]] | None = None


@dataclass(frozen=True)
class Segment:
    """A stretch of a stream. Every protocol is only a list of these."""

    dataset: Dataset
    pipeline: Pipeline
    order: Int[np.ndarray, "images"]
    reset: bool = True  # whether the method starts afresh here
    target: Target | None = None
    parts: Sequence["Segment"] = ()  # if it is a mixture; each is then scored apart


class Unreadable(NamedTuple):
    file: str
    cause: str


class HostBatch(NamedTuple):
    """This host's share of a batch: a row for each of its images that could be read."""

    images: UInt8[np.ndarray, "images height width 3"]
    ids: Int[np.ndarray, "images"]
    names: Sequence[str] = ()
    labels: Sequence[int] = ()
    targets: np.ndarray | None = None
    unreadable: Mapping[int, Unreadable] = MappingProxyType({})  # by id
    segment: int = 0
    reset: bool = False
    whole: Int[np.ndarray, "all"] = np.zeros(0, np.int32)  # the ids of every host's share


def stream_order(size: int, *, shuffle: bool, seed: int, limit: int | None) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(size) if shuffle else np.arange(size)
    return order[:limit].astype(np.int32)


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int, workers: int = _CORES
) -> Generator[Result, None, None]:
    """Maps in threads, in order, and never more than `ahead` results ahead of the reader."""
    pool = ThreadPoolExecutor(workers)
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
    """Returns what `read` makes of an image. An unreadable one stops the run, or is noted."""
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


class _Row(NamedTuple):
    id: int
    record: Record
    pixels: np.ndarray
    target: np.ndarray | None


def _fetched(record: Record) -> Record:
    image: Any = record.image
    try:
        image = image.read_bytes() if isinstance(image, os.PathLike) else image  # type: ignore[attr-defined]
        return record._replace(image=image() if callable(image) else image)
    except FileNotFoundError as error:
        raise UnreadableImageError(str(error)) from error


def _load_row(
    segment: Segment, index: int, skip_unreadable: bool, record: Record | None = None
) -> _Row | Unreadable:
    record = record or segment.dataset.record(index)

    def read() -> _Row:
        fetched = _fetched(record) if segment.dataset.in_bucket else record
        target = segment.target.load(fetched) if segment.target else None
        with _decoding:
            return _Row(index, record, segment.pipeline.pixels(fetched, index), target)

    return attempt(read, record, skip_unreadable)


def _cuts(
    segments: Sequence[Segment], batch_size: int, start: int
) -> Iterator[tuple[int, bool, np.ndarray]]:
    """Yields each batch's segment, whether it is that segment's first, and its ids."""
    for number, segment in enumerate(segments):
        for first in range(max(start, 0), len(segment.order), batch_size):
            yield number, first == 0, segment.order[first : first + batch_size]
        start -= len(segment.order)


def load_batches(
    segments: Sequence[Segment],
    batch_size: int,
    *,
    start: int = 0,
    share: slice = slice(None),
    skip_unreadable: bool = False,
) -> Generator[HostBatch, None, None]:
    """Yields batches from image number `start` on. Only each one's rows in `share` are decoded.

    A batch never spans two segments. A skipped image leaves its batch short, so that every other
    image keeps its batch.
    """

    def jobs() -> Iterator[tuple[Segment, int, bool, Record | None]]:
        for number, cuts in groupby(_cuts(segments, batch_size, start), lambda cut: cut[0]):
            segment, own = segments[number], np.concatenate([cut[2][share] for cut in cuts])
            together = segment.dataset.read_together
            records = together(own.tolist()) if together else repeat(None)
            for index, record in zip(map(int, own), records, strict=False):
                yield segment, index, skip_unreadable, record

    is_slow = any(x.dataset.in_bucket and not x.dataset.read_together for x in segments)
    workers = REQUESTS_AT_ONCE if is_slow else _CORES
    ahead = max(len(range(batch_size)[share]), 2 * max(workers, _MOST_WORKERS))
    with closing(map_ahead(lambda job: _load_row(*job), jobs(), ahead, workers)) as loaded:
        for number, is_first, whole in _cuts(segments, batch_size, start):
            segment, results = segments[number], [(i, next(loaded)) for i in whole[share].tolist()]
            rows = [row for _, row in results if isinstance(row, _Row)]
            shape, target = segment.pipeline.shape, segment.target
            yield HostBatch(
                _stack([row.pixels for row in rows], np.empty(shape, np.uint8)),
                np.array([row.id for row in rows], np.int32),
                names=[row.record.name for row in rows],
                labels=[row.record.label for row in rows],
                targets=_stack([r.target for r in rows], target.blank) if target else None,
                unreadable={index: row for index, row in results if isinstance(row, Unreadable)},
                segment=number,
                reset=segment.reset and is_first,
                whole=whole,
            )


def _stack(rows: Sequence[np.ndarray | None], like: np.ndarray) -> np.ndarray:
    """Has the right shape even when there are no rows."""
    return np.array(rows, like.dtype).reshape(-1, *like.shape)


def names_of(segment: Segment, batch: HostBatch, ids: Sequence[int]) -> list[str]:
    """Returns the images' names, also of those that other hosts have read."""
    own = dict(zip(batch.ids.tolist(), batch.names, strict=True))
    others, record = [index for index in ids if index not in own], segment.dataset.record
    is_slow = segment.dataset.in_bucket  # a shard's record is read whole for its name
    records = (
        map_ahead(record, others, len(others), REQUESTS_AT_ONCE) if is_slow else map(record, others)
    )
    own |= {index: found.name for index, found in zip(others, records, strict=True)}
    return [own[index] for index in ids]


def unreadable_in(segment: Segment, batch: HostBatch, read: Sequence[int]) -> list[Unreadable]:
    """Returns the images of the whole batch that are not among those `read`, on any host."""
    if len(read) == len(batch.whole):
        return []
    missing = batch.whole[~np.isin(batch.whole, read)].tolist()
    rows = [batch.unreadable.get(index) or _load_row(segment, index, True) for index in missing]
    return [
        Unreadable(row.record.name, "another host could not read it")
        if isinstance(row, _Row)
        else row
        for row in rows
    ]
