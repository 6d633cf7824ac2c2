"""A run's `labels.csv`. It belongs to the user, so a change keeps every other row and column."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import filelock

from attent_jax.core.errors import InputError, reading
from attent_jax.core.paths import is_remote
from attent_jax.core.storage import replacing
from attent_jax.data.labels.image_names import image_finder
from attent_jax.data.labels.label_files import Finder, Labels, warn_of_strangers
from attent_jax.data.labels.names import fold
from attent_jax.data.labels.tables import Row, cell_at, read_text
from attent_jax.stored.tables import as_cell, from_cell

LABELS = "labels.csv"

_COLUMNS = ["file", "label"]
_LINES_ABOVE = 5  # that may come before the header


def file_as_cell(file: str) -> str:
    """A table's reader drops comments, and the space before a cell."""
    return "./" * file.startswith(("# ", " ", "\t")) + file


def cell_finder(files: Sequence[str]) -> Finder:
    """Finds the image that a cell names, which may have the quote that guards a spreadsheet."""
    find = image_finder(files)
    return lambda cell: found if (found := find(from_cell(cell))) is not None else find(cell)


def starts_like_a_sheet(rows: Sequence[Row]) -> bool:
    """Returns whether a table's header starts with `file` and `label`."""
    return any(list(map(fold, row[:2])) == _COLUMNS for row in rows[:_LINES_ABOVE])


class _Table(NamedTuple):
    rows: list[Row]
    separator: str
    header: int
    file_column: int
    label_column: int


class LabelSheet:
    """Reads the file anew each time, because a spreadsheet or another page may have changed it."""

    def __init__(self, folder: Path, files: Sequence[str]) -> None:
        self.path, self._files, self._find = folder / LABELS, files, cell_finder(files)

    def read(self) -> dict[int, str]:
        """Returns the label of each listed image, by its place in `files`. It may be blank."""
        table, labels, strangers = self._table(), dict[int, str](), []
        width = len(table.rows[table.header])
        for image, row in self._images(table):
            label = from_cell(cell_at(row, table.label_column).strip())
            if image is None:
                strangers += [cell_at(row, table.file_column)] * bool(label)
            elif any(cell.strip() for cell in row[width:]):
                raise InputError(
                    f"the row of {self._files[image]} in {self.path} has more cells than the "
                    "header: put quotes around its label"
                )
            elif (first := labels.get(image)) and label and fold(first) != fold(label):
                raise InputError(
                    f"{self.path} gives {self._files[image]} two labels, {first!r} and {label!r}: "
                    "keep one"
                )
            else:
                labels[image] = first or label
        warn_of_strangers(self.path, Labels({}, strangers=strangers))
        return labels

    def add(self, images: Sequence[int]) -> None:
        """Lists these images, with blank labels."""
        with self._editing() as table:
            listed = {image for image, _ in self._images(table)}
            for image in (image for image in images if image not in listed):
                table.rows.append([""] * len(table.rows[table.header]))
                table.rows[-1][table.file_column] = str(as_cell(file_as_cell(self._files[image])))

    def set(self, image: int, label: str, in_place_of: str) -> bool:
        """Writes a label to the disk. Returns False if the image has another than `in_place_of`."""
        with self._editing() as table:
            if self.read().get(image) not in (in_place_of, label):
                return False
            for row in (row for each, row in self._images(table) if each == image):
                row += [""] * (table.label_column + 1 - len(row))
                row[table.label_column] = str(as_cell(label))
        return True

    def _images(self, table: _Table) -> Iterator[tuple[int | None, Row]]:
        for row in table.rows[table.header + 1 :]:
            if not cell_at(row, 0).startswith("# "):
                yield self._find(cell_at(row, table.file_column).strip()), row

    def _table(self) -> _Table:
        text = read_text(self.path) if self.path.exists() else ""
        if not text.strip():
            return _Table([list(_COLUMNS)], ",", 0, 0, 1)
        for separator in ",;\t|":
            options = {"delimiter": separator, "skipinitialspace": True}
            with reading(self.path, "save it again as CSV"):
                rows = list(csv.reader(io.StringIO(text, None), **options))  # type: ignore[arg-type]
            for header, row in enumerate(rows[: _LINES_ABOVE + 1]):
                if [(titles := list(map(fold, row))).count(x) for x in _COLUMNS] == [1, 1]:
                    _refuse_open_quotes(self.path, rows, titles.index("label"))
                    return _Table(rows, separator, header, *map(titles.index, _COLUMNS))
        raise InputError(
            f"{self.path} has no header with one column `file` and one `label`: give it that "
            "header, or move it away and give it with --labels"
        )

    @contextmanager
    def _editing(self) -> Iterator[_Table]:
        lock = self.path.with_name(".labels.lock")
        with nullcontext() if is_remote(lock) else filelock.FileLock(lock):
            table = self._table()
            before = [list(row) for row in table.rows]
            yield table
            if table.rows != before:
                csv.writer(text := io.StringIO(), delimiter=table.separator).writerows(table.rows)
                with replacing(self.path) as file:  # a spreadsheet needs the byte order mark
                    file.write(text.getvalue().encode("utf-8-sig", "backslashreplace"))


def _refuse_open_quotes(path: Path, rows: Sequence[Row], column: int) -> None:
    """A quote that is never closed would swallow the rows below it."""
    if row := next((row for row in rows if "\n" in cell_at(row, column)), None):
        raise InputError(f"a label of {path} runs over several lines, at {row[0]}: close its quote")
