"""Parquet shards, as Hugging Face's `datasets` writes them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from attent_jax.core.errors import reading
from attent_jax.data.dataset import Dataset, Record
from attent_jax.data.labels.columns import Columns
from attent_jax.data.shards.columnar import FIX, contents_of, has_images, layout_of
from attent_jax.data.shards.labelling import sharded_dataset

_WINDOW_BYTES = 128 * 2**20  # of encoded images, fetched together
_FIRST_WINDOW = 256  # images, so that the first batch need not wait
_ROWS_AT_ONCE, _BUFFER_BYTES, _READERS = 32, 2**20, 2


class _Block(NamedTuple):
    """A row group. To reach one image, all before it in its group must be read."""

    shard: Path
    metadata: Any
    number: int
    rows: int
    image_bytes: int


class _Images:
    """The images of all the shards, by index."""

    def __init__(self, blocks: Sequence[_Block], leaf: str) -> None:
        self._blocks, self._leaf = blocks, leaf
        self._starts = np.cumsum([0, *(block.rows for block in blocks)])

    def sizes(self) -> np.ndarray:
        return np.repeat([block.image_bytes for block in self._blocks], np.diff(self._starts))

    def one(self, index: int) -> bytes:
        return self._fetch([index])[index]

    def in_turn(self, indices: Sequence[int]) -> Iterator[bytes]:
        """Reads each block once for a window of the stream, and not once for each image."""
        usual = max(block.image_bytes / block.rows for block in self._blocks)
        most = max(int(_WINDOW_BYTES / max(usual, 1)), 1)
        start, length = 0, min(_FIRST_WINDOW, most)
        while window := indices[start : start + length]:
            yield from map(self._fetch(window).__getitem__, window)
            start, length = start + length, min(4 * length, most)

    def _fetch(self, indices: Sequence[int]) -> dict[int, bytes]:
        wanted = np.unique(indices)
        numbers, firsts = np.unique(np.searchsorted(self._starts, wanted, "right") - 1, True)
        with ThreadPoolExecutor(_READERS) as pool:
            found = pool.map(self._read_block, numbers, np.split(wanted, firsts[1:]))
            return dict(zip(wanted.tolist(), (x for part in found for x in part), strict=True))

    def _read_block(self, number: int, wanted: np.ndarray) -> list[bytes]:
        block, rows, found = self._blocks[number], wanted - self._starts[number], []
        with reading(block.shard, FIX), block.shard.open("rb") as file:
            shard = pq.ParquetFile(
                file, metadata=block.metadata, buffer_size=_BUFFER_BYTES, pre_buffer=False
            )
            for batch in shard.iter_batches(_ROWS_AT_ONCE, [block.number], [self._leaf], False):
                images = _leaf_values(batch.column(0))
                found += [images[row].as_py() or b"" for row in rows[rows < len(batch)]]
                if not len(rows := rows[rows >= len(batch)] - len(batch)):
                    break
        return found


def _leaf_values(column: Any) -> Any:
    return column.flatten()[0] if pa.types.is_struct(column.type) else column


def holds_images(shard: Path) -> bool:
    return has_images(_footer(shard)[1])


def read_parquet(shards: Sequence[Path], columns: Columns, repeats_names: bool) -> Dataset:
    layout = layout_of(shards[0], _footer(shards[0])[1], columns)
    leaf = f"{layout.image}.bytes" if layout.is_nested else layout.image
    small_columns = [*layout.labels, *[f"{layout.image}.path"] * layout.has_paths]
    blocks: list[_Block] = []

    def without_images(shard: Path) -> Any:
        metadata, fields = _footer(shard)
        layout.check(shard, fields)
        blocks.extend(_blocks_of(shard, metadata, leaf))
        with reading(shard, FIX), shard.open("rb") as file:
            return pq.ParquetFile(file, metadata=metadata).read(small_columns)

    contents = contents_of(layout, shards, map(without_images, shards))
    images = _Images(blocks, leaf)
    image_of = lambda index: partial(images.one, index)  # noqa: E731
    dataset = sharded_dataset(
        "parquet shards", contents, image_of, repeats_names, sizes=images.sizes
    )

    def read_together(indices: Sequence[int]) -> Iterator[Record]:
        for index, encoded in zip(indices, images.in_turn(indices), strict=True):
            yield dataset.record(index)._replace(image=encoded)

    return replace(dataset, read_together=read_together)


def _footer(shard: Path) -> tuple[Any, Any]:
    with reading(shard, FIX), shard.open("rb") as file:
        opened = pq.ParquetFile(file)
        return opened.metadata, opened.schema_arrow


def _blocks_of(shard: Path, metadata: Any, leaf: str) -> Iterator[_Block]:
    column = [metadata.schema.column(n).path for n in range(metadata.num_columns)].index(leaf)
    for number in range(metadata.num_row_groups):
        if (group := metadata.row_group(number)).num_rows:
            size = group.column(column).total_uncompressed_size
            yield _Block(shard, metadata, number, group.num_rows, size)
