"""The files of a run."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import IO, Any, NamedTuple

import jax
from flax.traverse_util import flatten_dict, unflatten_dict

from attent_jax.core.array_folders import load_arrays, save_arrays
from attent_jax.core.contracts import Weights
from attent_jax.core.errors import InputError, reading, unreadable
from attent_jax.core.schemas import read_json, schema
from attent_jax.core.storage import UNFINISHED
from attent_jax.engine.workspace import Layout

RESULT = "result.json"
PREDICTIONS, STEPS, ENTROPY_SHIFT = "predictions.csv", "steps.csv", "entropy_shift.csv"
DRIFT_PLOT, _PARAMS, BASELINE = "drift.png", "params", "baseline"
RUN = Layout(RESULT, 1, others=(PREDICTIONS, STEPS, ENTROPY_SHIFT, DRIFT_PLOT, _PARAMS, BASELINE))

_FIX = "copy the run again"
_SCORES = {"images": int, "error": float | None, "reconstruction": float | None}
_RESULT = schema(
    segments=list[schema(corruption=str | None, layout=str, origin=str, **_SCORES)],  # type: ignore[misc]
    settings=schema(model=str, image_size=int | None, classes=str | None),
    fingerprints=dict,
    statistics=schema(images=int) | None,
    class_subset=list[int] | None,
    zero_shot_classes=list[str],
    unreadable=list,
    **_SCORES,
)


class Prediction(NamedTuple):
    file: str
    prediction: int | None  # None where the logits are not finite
    class_name: str
    confidence: float
    label: int | str | None
    segment: int
    # The classes that a multi-label head names. They and its labels are spelt "0;3", or "none".
    present: str | None = None
    time: str | None = None  # a frame's, in seconds


USUAL_COLUMNS = Prediction._fields[:6]


# A method's own metrics follow these.
_STEP_COLUMNS = "step segment images error loss grad_norm skipped reconstruction"


class EntropyShift(NamedTuple):
    """A head's mean attention entropy, less the source's."""

    segment: int
    layer: int
    head: int
    first_batch: float
    second_half: float | None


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


def write_predictions(folder: Path, rows: Iterable[Sequence[Any]], further: Sequence[str]) -> None:
    columns = [*USUAL_COLUMNS, *further]
    cells = attrgetter(*columns)
    write_csv(folder / PREDICTIONS, columns, (cells(Prediction(*row)) for row in rows))


def write_steps(folder: Path, steps: Iterator[Mapping[str, object]]) -> None:
    first = next(steps)
    columns = list(dict.fromkeys([*_STEP_COLUMNS.split(), *first]))
    write_csv(folder / STEPS, columns, (map(step.get, columns) for step in chain([first], steps)))


def save_params(folder: Path, params: Weights) -> None:
    if params:
        save_arrays(folder / _PARAMS, unflatten_dict(jax.device_get(params), sep="/"))


def load_params(folder: Path) -> Weights:
    if not (folder / _PARAMS).exists():
        return {}
    return flatten_dict(load_arrays(folder / _PARAMS, _FIX), sep="/")


def outcome(part: Mapping[str, Any]) -> str:
    """Sums up a result, or one of its segments, in a few words."""
    error = "no labels" if part["error"] is None else f"error {part['error']:.2f} %"
    score = part["reconstruction"]
    return f"{part['images']} images, {error}" + (f", reconstruction {score:.3f}" if score else "")


def read_result(folder: Path) -> dict[str, Any]:
    return read_json(folder / RESULT, _FIX, _RESULT, RUN.format_version)


def read_finished(folder: Path) -> dict[str, Any]:
    """Reads the result of a run that the user has named."""
    if not (folder / RESULT).exists():
        fix = (
            "repeat its command" if (folder / UNFINISHED).exists() else "give the --out of `adapt`"
        )
        raise InputError(f"{folder} holds no finished run: {fix}")
    return read_result(folder)
