"""Arrow shards, as `save_to_disk` of Hugging Face's `datasets` writes them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attent_jax.core.errors import reading
from attent_jax.core.paths import local_copy, plainly_named
from attent_jax.data.dataset import Dataset
from attent_jax.data.labels.columns import Columns
from attent_jax.data.shards.columnar import FIX, contents_of, layout_of
from attent_jax.data.shards.labelling import sharded_dataset


def read_arrow(shards: Sequence[Path], columns: Columns, repeats_names: bool) -> Dataset:
    """Maps the files into memory, so that an image is read only when it is needed."""
    parts = list(map(_mapped, shards))
    layout = layout_of(shards[0], parts[0].schema, columns)
    for shard, part in zip(shards, parts, strict=True):
        layout.check(shard, part.schema)
    contents = contents_of(layout, shards, parts)
    images = [part[layout.image] for part in parts]
    images = [pc.struct_field(column, "bytes") for column in images] if layout.is_nested else images

    def read(index: int) -> bytes:
        number, row = contents.place_of(index)
        return images[number][row].as_py() or b""

    def sizes() -> Any:
        lengths = (pc.binary_length(column).fill_null(0).to_numpy() for column in images)
        return np.concatenate(list(lengths))

    image_of = lambda index: partial(read, index)  # noqa: E731
    return sharded_dataset("Arrow shards", contents, image_of, repeats_names, sizes=sizes)


def _mapped(shard: Path) -> Any:
    file = local_copy(shard)
    with reading(shard, FIX):
        mapped = pa.memory_map(str(plainly_named(file.parent) / file.name))
        is_stream = mapped.read_at(6, 0) != b"ARROW1"  # which starts the format with an index
        return (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(mapped).read_all()
