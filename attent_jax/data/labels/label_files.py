"""`--labels`: a table of image names and their classes."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from attent_jax.core.errors import InputError, reading
from attent_jax.data.dataset import Numbering
from attent_jax.data.labels import tables
from attent_jax.data.labels.annotations import annotation_rows
from attent_jax.data.labels.columns import Columns, labels_in
from attent_jax.data.labels.image_names import image_finder
from attent_jax.data.labels.names import WNID, fold
from attent_jax.data.labels.records import as_cell, as_table, parse_structure
from attent_jax.data.labels.tables import SEPARATORS, Row, cell_at
from attent_jax.data.listing import without_suffixes

log = logging.getLogger(__name__)

_FILE_HEADER = re.compile(r"(file|image|img|photo) ?(name|id|path)?|path")
_ROW_COUNTER = re.compile(r"|unnamed: \d+")  # as pandas saves and reloads it

Finder = Callable[[str], int | None]


class LabelsFile(NamedTuple):
    path: Path
    columns: Columns = Columns()


class Labels(NamedTuple):
    texts: dict[int, str]  # as the table spells them, by the image's place
    numbering: Numbering = Numbering()  # any names that it gives to numbers
    strangers: Sequence[str] = ()  # names in it that are of no image


def read_labels(table: LabelsFile, files: Sequence[str]) -> tuple[list[str], Numbering]:
    """Returns the label of each of `files`."""
    find = image_finder(files)
    labels = labels_of(table, read_rows(table.path, find), files, find)
    if missing := [file for index, file in enumerate(files) if index not in labels.texts]:
        raise InputError(
            f"{table.path} has no label for {len(missing)} of the images, such as {missing[0]}: "
            "add their rows, or move them away. `attent teach` learns from the labels of only a few"
        )
    warn_of_strangers(table.path, labels)
    return [labels.texts[index] for index in range(len(files))], labels.numbering


def warn_of_strangers(path: Path, labels: Labels) -> None:
    if names := labels.strangers:
        log.warning(f"{len(names)} rows of {path} name no image in the data, such as {names[0]!r}")


def labels_of(table: LabelsFile, rows: Sequence[Row], files: Sequence[str], find: Finder) -> Labels:
    """Returns the labels that the table's rows give, which may be of only some of `files`."""
    path = table.path
    if not _images_named(rows, find):
        bare = _read_bare_labels(path, [cell for row in rows for cell in row], files)
        return Labels(dict(enumerate(bare)))

    file_column = _file_column(table, rows, find)
    named = [(find(cell_at(row, file_column)), row) for row in rows]
    first = next(number for number, (image, _) in enumerate(named) if image is not None)
    data = [(image, row) for image, row in named if image is not None]
    texts, numbering = labels_in(
        path, rows[:first], [row for _, row in data], file_column, table.columns.label
    )
    labels: dict[int, str] = {}
    for (image, _), label in zip(data, texts, strict=True):
        if label and fold(labels.setdefault(image, label)) != fold(label):
            raise InputError(
                f"{path} gives {files[image]} two labels, {labels[image]!r} and {label!r}: keep one"
            )
    strangers = [cell_at(row, file_column) for image, row in named[first:] if image is None]
    return Labels({image: text for image, text in labels.items() if text}, numbering, strangers)


def _images_named(rows: Sequence[Row], find: Finder) -> int:
    return len({find(cell) for row in rows if len(row) > 1 for cell in row} - {None})


def read_rows(path: Path, find: Finder) -> list[Row]:
    if path.suffix.lower() == ".parquet":
        import pyarrow.parquet  # slow to import

        with reading(path, "save it again"), path.open("rb") as file:
            records = pyarrow.parquet.read_table(file).to_pylist()
        return as_table(records)
    text = tables.read_text(path)
    found = parse_structure(path, text)
    if found is None:
        readings = (tables.split_rows(path, text, mark) for mark in SEPARATORS if mark in text)
        rows = max(readings, key=lambda rows: _images_named(rows, find), default=[])
        return rows if _images_named(rows, find) else [[word] for word in text.split()]
    if isinstance(found, dict):
        if annotations := annotation_rows(path, found):
            return annotations
        pairs = [[as_cell(key), as_cell(value)] for key, value in found.items()]
        is_record = any(find(value) is not None and not value.isdecimal() for _, value in pairs)
        return as_table([found]) if is_record and find(pairs[0][0]) is None else pairs
    if all(isinstance(entry, dict) for entry in found):
        return as_table(found)
    return [list(map(as_cell, x if isinstance(x, list | tuple) else [x])) for x in found]


def _file_column(table: LabelsFile, rows: Sequence[Row], find: Finder) -> int:
    """Finds the column that names the images. A row counter may fit 1.jpg, 2.jpg, … as well."""
    path = table.path
    hits: dict[int, dict[int, int]] = defaultdict(dict)  # the image, by column and row
    for number, row in enumerate(rows):
        for column, cell in enumerate(row):
            if (image := find(cell)) is not None:
                hits[column][number] = image
    above = rows[: min(min(found) for found in hits.values())]
    if table.columns.image is not None:
        column = tables.column_named(path, above, table.columns.image, "--image-column")
        if column not in hits:
            raise InputError(f"--image-column {table.columns.image} names no image: give another")
        return column

    def title(column: int) -> str | None:
        return fold(cell_at(above[-1], column)) if above else None

    def rank(column: int) -> tuple[bool, ...]:
        cells = [cell_at(rows[number], column) for number in hits[column]]
        return (
            any(without_suffixes(cell) != cell for cell in cells),
            not all(map(str.isdecimal, cells)),
            bool(_FILE_HEADER.fullmatch(title(column) or "")),
            not tables.is_class_title(title(column) or ""),
            not above or not _ROW_COUNTER.fullmatch(title(column) or ""),
        )

    ranks = {column: (*rank(column), len(set(hits[column].values()))) for column in sorted(hits)}
    best, *others = [column for column in ranks if ranks[column] == max(ranks.values())]
    rivals = [column for column in others if hits[column] != hits[best]]
    if not ranks[best][1] and not ranks[best][2]:  # bare numbers, beside names that fit no image
        row = rows[min(hits[best])]
        rivals += [column for column, cell in enumerate(row) if without_suffixes(cell) != cell]
    if rivals:
        one, other = (tables.spell_column(above, column) for column in (best, rivals[0]))
        raise InputError(
            f"the columns {one} and {other} of {path} could both name the images, and disagree: "
            f"name the right one, as in --image-column {other}"
        )
    return best


def _read_bare_labels(path: Path, labels: Sequence[str], files: Sequence[str]) -> list[str]:
    """Reads ImageNet's list of validation labels: a WordNet id a line, for photo 1, 2, 3, …"""
    numbers = [re.fullmatch(r"ILSVRC2012_val_(\d{8})\.\w+", file, re.I) for file in files]
    places = [int(number[1]) - 1 for number in numbers if number]
    if len(places) == len(files) and labels and all(map(str.isdecimal, labels)):
        raise InputError(
            f"{path} has bare numbers, and those of ImageNet's devkit are not class indices: give "
            "LOC_val_solution.csv, or a WordNet id a line"
        )
    is_list = labels and all(map(WNID.fullmatch, labels))
    if not is_list or len(places) < len(files) or not 0 <= min(places) <= max(places) < len(labels):
        raise InputError(
            f"no row of {path} has both an image's name, such as {files[0]}, and a label: write "
            "rows of `file,label`"
        )
    return [labels[place] for place in places]
