"""Random access to ArrayRecord shards in a bucket, which that library cannot read through gcsfs.

A shard is a Riegeli file: chunks of records, cut into blocks that each start with a header. The
chunk in the last block says where the footer is, and the footer where each chunk is.
"""

import struct
import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import pyarrow as pa

from attent_jax.core.errors import reading
from attent_jax.core.paths import read_range

_BLOCK, _BLOCK_HEADER = 2**16, 24
_CHUNK_HEADER = struct.Struct("<8xQ8xc7x8x")  # the data's size, and the chunk's type
_CODECS = {ord("b"): "brotli", ord("z"): "zstd", ord("s"): "snappy"}
_FIX = "copy it again, or prepare it without transposing"


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Returns the number, and where it ends."""
    value = shift = 0
    while True:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
        if data[at - 1] < 0x80:
            return value, at


def _numbers(data: bytes) -> Iterator[int]:
    at = 0
    while at < len(data):
        value, at = _varint(data, at)
        yield value


def _fields(message: bytes) -> dict[int, int]:
    """Reads a protocol buffer whose fields are all numbers."""
    numbers = list(_numbers(message))
    return {tag >> 3: value for tag, value in zip(numbers[::2], numbers[1::2], strict=True)}


def _decompressed(data: bytes, codec: int) -> bytes:
    if not codec:
        return data
    size, at = _varint(data, 0)
    return pa.decompress(data[at:], size, _CODECS[codec], asbytes=True) if size else b""


def _chunk(shard: Path, start: int, end: int) -> list[bytes]:
    """Returns the records of the chunk that starts here, and ends no later than `end`."""
    raw = read_range(shard, start, end - start)
    borders = range(-start % _BLOCK, len(raw), _BLOCK)
    pieces = zip([0, *(x + _BLOCK_HEADER for x in borders)], [*borders, len(raw)], strict=True)
    chunk = b"".join(raw[first:last] for first, last in pieces)
    size, kind = _CHUNK_HEADER.unpack_from(chunk)
    data = chunk[_CHUNK_HEADER.size :][:size]
    if kind != b"r" or len(data) < size:
        raise ValueError("a chunk is cut short, or is not of plain records")
    length, at = _varint(data, 1)
    sizes, values = (
        _decompressed(x, data[0]) for x in (data[at : at + length], data[at + length :])
    )
    return [values[first:last] for first, last in pairwise([0, *accumulate(_numbers(sizes))])]


def _index(shard: Path) -> tuple[list[int], list[int]]:
    """Returns where each chunk starts, and its first record. Both end with one past the last."""
    size = shard.stat().st_size
    footer = _fields(_chunk(shard, size - _BLOCK, size)[0])[1]
    chunks = list(map(_fields, _chunk(shard, footer, size - _BLOCK)[1:]))
    return [*(chunk[1] for chunk in chunks), footer], [0, *accumulate(x[3] for x in chunks)]


class ArrayRecordShards:
    def __init__(self, shards: Sequence[Path], lengths: Sequence[int]) -> None:
        self._shards, self._starts = shards, [0, *accumulate(lengths)]
        self._indices: dict[int, tuple[list[int], list[int]]] = {}
        self._locks = [threading.Lock() for _ in shards]

    def __getitem__(self, index: int) -> bytes:
        number = bisect_right(self._starts, index) - 1
        shard, index = self._shards[number], index - self._starts[number]
        with reading(shard, _FIX):
            with self._locks[number]:
                if number not in self._indices:
                    self._indices[number] = _index(shard)
            offsets, firsts = self._indices[number]
            chunk = bisect_right(firsts, index) - 1
            return _chunk(shard, *offsets[chunk : chunk + 2])[index - firsts[chunk]]
