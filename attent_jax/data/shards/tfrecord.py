"""Random access to TFRecord shards, without TensorFlow."""

import struct
import threading
from array import array
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import google_crc32c

from attent_jax.core.errors import InputError
from attent_jax.core.paths import read_range

# A record is its length, the length's checksum, the payload, and the payload's checksum.
_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")


def _masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _damaged(shard: Path) -> InputError:
    return InputError(f"the TFRecord shard {shard} is damaged or cut short: copy it again")


class TFRecordShards:
    """The records of several shards, by index. A shard is indexed when it is first read."""

    def __init__(self, shards: Sequence[Path], lengths: Sequence[int]) -> None:
        self._shards, self._lengths = shards, lengths
        self._starts = [0, *accumulate(lengths)]
        self._offsets: dict[int, array] = {}
        self._locks = [threading.Lock() for _ in shards]

    def __getitem__(self, index: int) -> bytes:
        number = bisect_right(self._starts, index) - 1
        with self._locks[number]:
            if number not in self._offsets:
                self._offsets[number] = _index(self._shards[number], self._lengths[number])
        place = index - self._starts[number]
        start, end = self._offsets[number][place : place + 2]
        record = read_range(self._shards[number], start, end - start)
        payload = record[_HEADER.size : -_FOOTER.size]
        if record[-_FOOTER.size :] != _FOOTER.pack(_masked_crc(payload)):
            raise _damaged(self._shards[number])
        return payload


def _index(shard: Path, records: int) -> array:
    offsets = array("Q")
    with shard.open("rb", buffering=0) as file:
        for _ in range(records):
            offsets.append(file.tell())
            header = file.read(_HEADER.size)
            if len(header) < _HEADER.size or _HEADER.unpack(header)[1] != _masked_crc(header[:8]):
                raise _damaged(shard)
            file.seek(_HEADER.unpack(header)[0] + _FOOTER.size, 1)
        offsets.append(file.tell())
    return offsets
