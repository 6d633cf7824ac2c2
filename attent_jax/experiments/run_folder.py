"""The files of a run."""

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
from flax.traverse_util import unflatten_dict

from attent_jax.core.contracts import Weights
from attent_jax.core.storage import read_versioned_json, save_arrays

FORMAT_VERSION = 1
RESULT = "result.json"


class Prediction(NamedTuple):
    file: str
    prediction: int | None  # None where the logits are not finite
    class_name: str
    confidence: float
    label: int | None


class StepRow(NamedTuple):
    step: int
    segment: int
    images: int
    error: float | None
    loss: float | None = None
    grad_norm: float | None = None
    skipped: bool | None = None


def _as_cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@", "'")):
        return f"'{value}"  # so that a spreadsheet shows it and does not run it
    if isinstance(value, bool):
        return int(value)
    return f"{value:.7g}" if isinstance(value, float) else value


@contextmanager
def csv_table(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Iterable[tuple]], None]]:
    """Yields a function that appends rows, so that memory does not grow with the stream."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)

        def append(rows: Iterable[tuple]) -> None:
            writer.writerows(map(_as_cell, row) for row in rows)
            file.flush()

        yield append


def save_params(folder: Path, params: Weights) -> None:
    if params:
        save_arrays(folder / "params", unflatten_dict(jax.device_get(params), sep="/"))


def outcome(part: Mapping[str, Any]) -> str:
    """Of a result, or of one of its segments."""
    error = "no labels" if part["error"] is None else f"error {part['error']:.2f} %"
    return f"{part['images']} images, {error}"


def read_result(folder: Path) -> dict[str, Any]:
    return read_versioned_json(folder / RESULT, FORMAT_VERSION, "copy the run again")
