"""`--labels` and `--classes` files, as people and spreadsheets save them."""

import csv
import io
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import charset_normalizer

from attent_jax.core.errors import InputError, reading
from attent_jax.data.classes import fold

log = logging.getLogger(__name__)

MAX_BYTES = 256 * 2**20
_SEPARATORS = ",;\t| "
_CLASS_HEADER = re.compile(
    r"((true|ground truth|imagenet) ?)?(label|class|classe|categor(y|ie)|target|synset|wnid|name)s?"
    r"( ?(name|id|idx|index)s?)?|ground truth|predictionstring"
)
_WNID = re.compile(r"n\d{8}")

Row = list[str]


def _read_text(path: Path) -> str:
    with reading(path, "give a CSV or text file"):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of 256 MiB: keep only the rows in use")
        text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise InputError(f"{path} is not text: save it as CSV, in UTF-8")
    return str(text)


def _rows(path: Path, text: str, separator: str) -> list[Row]:
    """Without empty rows and comments."""
    with reading(path, "save it again as CSV"):
        reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in reader)
        return [row for row in rows if "".join(row).strip(_SEPARATORS) and row[0][:2] != "# "]


def _cell(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""


def _filled_columns(rows: Sequence[Row]) -> list[int]:
    return sorted({column for row in rows for column, cell in enumerate(row) if cell})


def _plain(label: str) -> str:
    """Drops the ".0" of a number that passed through a float, and Kaggle's bounding boxes."""
    match = re.fullmatch(r"(\d+)[.,]0+|(n\d{8})(?: \d+){4}.*", label)
    return match[1] or match[2] if match else label


def _file_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")


def _image_finder(files: Sequence[str]) -> Callable[[str], int | None]:
    """Finds an image by its path, by a longer path, or by its bare name or stem where unique."""
    exact = {file: index for index, file in enumerate(files)}
    loose: dict[str, int | None] = {}
    for index, file in enumerate(files):
        path = _file_key(file)
        name = path.rpartition("/")[2]
        for key in {path, name, path.rpartition(".")[0], name.rpartition(".")[0]} - {""}:
            loose[key] = None if key in loose else index

    def find(cell: str) -> int | None:
        if cell in exact:
            return exact[cell]
        key = _file_key(cell)
        while key and key not in loose:
            key = key.partition("/")[2]
        return loose.get(key)

    return find


def read_labels(path: Path, files: Sequence[str]) -> list[str]:
    """The label of each of `files`, as the table spells it."""
    text, find = _read_text(path), _image_finder(files)
    rows, file_column, best = [], 0, 0
    for separator in (separator for separator in _SEPARATORS if separator in text):
        table = _rows(path, text, separator)
        # The column that names the most images holds the files, whatever its header says.
        found = {(c, find(cell)) for row in table if len(row) > 1 for c, cell in enumerate(row)}
        counts = Counter(column for column, image in found if image is not None)
        if counts and max(counts.values()) > best:
            rows, best = table, max(counts.values())
            tied = [column for column in sorted(counts) if counts[column] == best]
            # Row numbers can look like the stems of 0.jpg, 1.jpg, …, so prefer real names.
            file_column = max(tied, key=lambda c: sum(not _cell(r, c).isdecimal() for r in table))
    if not rows:
        return _read_bare_labels(path, text.split(), files)

    named = [(find(_cell(row, file_column)), row) for row in rows]
    first = next(number for number, (image, _) in enumerate(named) if image is not None)
    data = [(image, row) for image, row in named if image is not None]
    column = _label_column(path, rows[:first], [row for _, row in data], file_column)
    labels: dict[int, str] = {}
    for image, row in data:
        label = _plain(_cell(row, column))
        if label and fold(labels.setdefault(image, label)) != fold(label):
            raise InputError(
                f"{path} gives {files[image]} two labels, {labels[image]!r} and {label!r}: keep one"
            )
    if missing := [file for index, file in enumerate(files) if index not in labels]:
        raise InputError(
            f"{path} has no label for {len(missing)} of the images, such as {missing[0]}: add "
            "their rows, or move them away"
        )
    if unused := [row for image, row in named[first:] if image is None]:
        example = _cell(unused[0], file_column)
        log.warning(
            "%d rows of %s name no image in the data, such as %r", len(unused), path, example
        )
    return [labels[index] for index in range(len(files))]


def _label_column(path: Path, above: Sequence[Row], data: Sequence[Row], file_column: int) -> int:
    columns = [column for column in _filled_columns(data) if column != file_column]
    if len(columns) == 1:
        return columns[0]
    for header in reversed(above):
        titles = {column: fold(_cell(header, column)) for column in columns}
        named = [column for column in columns if _CLASS_HEADER.fullmatch(titles[column])]
        # An unquoted name with a separator in it would spill into columns without a title.
        if named and titles[columns[-1]]:
            named = [column for column in named if titles[column] == "label"] or named
            if len(named) == 1:
                return named[0]
    raise InputError(
        f"cannot tell which column of {path} holds the labels: give it the header `label`, and "
        "put quotes around names that contain the separator"
    )


def _read_bare_labels(path: Path, labels: Sequence[str], files: Sequence[str]) -> list[str]:
    """ImageNet's list of validation labels: a WordNet id a line, for photo 1, 2, 3, …"""
    numbers = [re.fullmatch(r"ILSVRC2012_val_(\d{8})\.\w+", file, re.I) for file in files]
    places = [int(number[1]) - 1 for number in numbers if number]
    if len(places) == len(files) and labels and all(map(str.isdecimal, labels)):
        raise InputError(
            f"{path} has bare numbers, and those of ImageNet's devkit are not class indices: give "
            "LOC_val_solution.csv, or a WordNet id a line"
        )
    is_list = labels and all(map(_WNID.fullmatch, labels))
    if not is_list or len(places) < len(files) or not 0 <= min(places) <= max(places) < len(labels):
        raise InputError(
            f"no row of {path} has both an image's name, such as {files[0]}, and a label: write "
            "rows of `file,label`"
        )
    return [labels[place] for place in places]


def read_class_names(path: Path) -> tuple[str, ...]:
    """One name a line in the model's order, or a table of indices and names in any order."""
    text = _read_text(path)
    for separator in (separator for separator in _SEPARATORS if separator in text):
        if names := _read_class_table(path, _rows(path, text, separator), separator):
            return names
    # Names may contain any separator ("tench, Tinca tinca"), so a line is taken whole.
    lines = [row[0].strip(_SEPARATORS).strip('"') for row in _rows(path, text, "\0")]
    header = next(
        (n for n, line in enumerate(lines[:6]) if _CLASS_HEADER.fullmatch(fold(line))), -1
    )
    return tuple(lines[header + 1 :])


def _read_class_table(path: Path, rows: Sequence[Row], separator: str) -> tuple[str, ...] | None:
    """The names, if a column numbers the rows from 0 or 1."""
    for index_column in _filled_columns(rows):
        numbers = [_plain(_cell(row, index_column)).rstrip(":") for row in rows]
        first = next((n for n, number in enumerate(numbers) if number.isdecimal()), len(rows))
        if len(rows) - first < 2 or not all(map(str.isdecimal, numbers[first:])):
            continue
        numbered = sorted(zip(map(int, numbers[first:]), rows[first:], strict=True))
        indices, data = [index for index, _ in numbered], [row for _, row in numbered]
        columns = [column for column in _filled_columns(data) if column != index_column]
        if not columns:
            continue
        if indices[0] > 1 or indices != list(range(indices[0], indices[0] + len(data))):
            raise InputError(
                f"{path} skips or repeats a class index: number the classes 0, 1, 2, …"
            )
        if first and separator != " ":
            columns = [_label_column(path, rows[:first], data, index_column)]
        joint = ", " if separator != " " else " "
        return tuple(joint.join(filter(None, (_cell(row, c) for c in columns))) for row in data)
    return None
