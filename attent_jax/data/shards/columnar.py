"""What parquet and Arrow shards share: which of their columns hold the images and the labels."""

import logging
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from attent_jax.core.errors import InputError
from attent_jax.core.schemas import parse_json, schema
from attent_jax.data.dataset import Numbering
from attent_jax.data.labels import tables
from attent_jax.data.labels.columns import Columns, labels_in
from attent_jax.data.labels.names import fold
from attent_jax.data.labels.records import as_cell
from attent_jax.data.shards.labelling import Contents

log = logging.getLogger(__name__)

FIX = "download or save it again"
_METADATA = schema(info=schema(features=dict[str, Any]))


class Layout(NamedTuple):
    """The columns of one set's shards, as the first has them."""

    first: Path
    fields: Any  # pyarrow's schema
    image: str
    labels: list[str]  # the labels' column, or those among which `labels_in` must choose
    classes: dict[str, list[str]]  # the class names of each column that has them

    @property
    def is_nested(self) -> bool:
        return pa.types.is_struct(self.fields.field(self.image).type)

    @property
    def has_paths(self) -> bool:
        return self.is_nested and self.fields.field(self.image).type.get_field_index("path") >= 0

    def check(self, shard: Path, fields: Any) -> None:
        if set(fields.names) != set(self.fields.names) or _features(shard, fields) != self.classes:
            raise InputError(
                f"{shard} has other columns or classes than {self.first}: give one set"
            )


def layout_of(shard: Path, fields: Any, columns: Columns) -> Layout:
    image, classes = _image_column(shard, fields, columns.image), _features(shard, fields)
    labels = _label_columns(shard, fields, classes, columns.label)
    return Layout(shard, fields, image, labels, classes)


def contents_of(layout: Layout, shards: Sequence[Path], parts: Iterable[Any]) -> Contents:
    """Returns the names and labels in `parts`, which has a pyarrow table for each shard."""
    names: list[str] = []
    starts: list[int] = []
    cells: dict[str, list[str]] = {title: [] for title in layout.labels}
    for shard, table in zip(shards, parts, strict=True):
        starts.append(len(names))
        paths = [None] * len(table)
        if layout.has_paths:
            paths = pc.struct_field(table[layout.image], "path").to_pylist()
        names += [path or f"{shard.name}[{row}]" for row, path in enumerate(paths)]
        for title, column in cells.items():
            column += [sys.intern(as_cell(value)) for value in table[title].to_pylist()]

    texts, numbering = [""] * len(names), Numbering()
    if len(cells) == 1:
        [(title, texts)] = cells.items()
        numbering = Numbering(tuple(enumerate(layout.classes.get(title, ()))))
    elif cells:
        rows = list(map(list, zip(names, *cells.values(), strict=True)))
        texts, numbering = labels_in(layout.first, [["file", *cells]], rows, 0, None)
    return Contents(shards, starts, names, texts, numbering)


def has_images(fields: Any) -> bool:
    return any(_holds_bytes(field.type) for field in fields)


def _features(shard: Path, fields: Any) -> dict[str, list[str]]:
    """Returns the class names of each column that `datasets` has marked as a ClassLabel."""
    text = (fields.metadata or {}).get(b"huggingface", b"{}")
    features = parse_json(text, shard, FIX, _METADATA).get("info", {}).get("features", {})
    return {
        title: list(map(str, feature.get("names") or ()))
        for title, feature in features.items()
        if isinstance(feature, dict)
        and feature.get("_type") == "ClassLabel"
        and title in fields.names
    }


def _holds_bytes(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0 and _holds_bytes(kind["bytes"].type)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _image_column(shard: Path, fields: Any, asked: str | None) -> str:
    titles = [field.name for field in fields if _holds_bytes(field.type)]
    if not titles:
        raise InputError(
            f"{shard} holds no encoded images: give their folder as --data, and this as --labels"
        )
    if asked in titles or (asked is None and (len(titles) == 1 or "image" in titles)):
        return asked or ("image" if "image" in titles else titles[0])
    raise InputError(f"{shard} has images in {', '.join(titles)}: name one with --image-column")


def _label_columns(shard: Path, fields: Any, features: dict, asked: str | None) -> list[str]:
    """Returns the labels' column, or those among which `labels_in` must choose."""
    titles = [field.name for field in fields if not _holds_bytes(field.type)]
    if asked is not None:
        if asked not in titles:
            raise InputError(
                f"--label-column {asked} is no column of {shard}: give one of {', '.join(titles)}"
            )
        return [asked]
    if features:
        if len(features) > 1 and "label" not in features:
            raise InputError(
                f"{shard} has labels in {', '.join(features)}: name one with --label-column"
            )
        return ["label" if "label" in features else next(iter(features))]
    # "name" is as likely to be the file's.
    found = [title for title in titles if tables.is_class_title(fold(title)) and title != "name"]
    if titles and not found:
        log.warning(
            f"{shard} is read without labels; if one of {', '.join(titles)} has them, give "
            "--label-column"
        )
    return found
