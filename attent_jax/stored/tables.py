"""The CSV files that the project writes, in which a user's text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from attent_jax.core.errors import reading, unreadable

_FIX = "copy the run again"


def _needs_a_quote(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@", "'"))


def from_cell(cell: str) -> str:
    """Returns the text that `write_csv` was given."""
    return cell[1:] if cell[:1] == "'" and _needs_a_quote(cell[1:]) else cell


def as_cell(value: object) -> object:
    if isinstance(value, str) and _needs_a_quote(value):
        return f"'{value}"  # so that a spreadsheet shows it and does not run it
    if isinstance(value, bool):
        return int(value)
    return f"{value:.7g}" if isinstance(value, float) else value


def write_rows(file: IO[str], columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    writer = csv.writer(file)
    writer.writerow(columns)
    writer.writerows(map(as_cell, row) for row in rows)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        write_rows(file, columns, rows)


def read_table(path: Path, columns: Sequence[str]) -> dict[str, list[str]]:
    """Returns the cells of one of the run's tables, by column. It must have these `columns`."""
    with reading(path, _FIX):
        rows = csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline=""))
        table = {name: list(map(from_cell, x)) for name, *x in zip(*rows, strict=True)}
    if missing := [name for name in columns if name not in table]:
        raise unreadable(path, f"it has no column {missing[0]!r}", _FIX)
    return table
