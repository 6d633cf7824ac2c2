"""The files of a run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import jax
from flax.traverse_util import flatten_dict, unflatten_dict

from attent_jax.core.array_folders import load_arrays, save_arrays
from attent_jax.core.contracts import Weights
from attent_jax.core.errors import InputError
from attent_jax.core.schemas import read_json, schema
from attent_jax.core.storage import UNFINISHED
from attent_jax.stored.features import FEATURES, SHIFTS
from attent_jax.stored.jobs import Layout
from attent_jax.stored.masks import MASKS
from attent_jax.stored.migrations import migrated_result, with_manifest
from attent_jax.stored.tables import write_csv

RESULT = "result.json"
PREDICTIONS, STEPS, ENTROPY_SHIFT = "predictions.csv", "steps.csv", "entropy_shift.csv"
DRIFT_PLOT, _PARAMS, BASELINE = "drift.png", "params", "baseline"
_TABLES = (PREDICTIONS, STEPS, ENTROPY_SHIFT)
RUN = Layout(RESULT, 1, others=(*_TABLES, DRIFT_PLOT, _PARAMS, BASELINE, FEATURES, SHIFTS, MASKS))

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
    mask: str | None = None  # a pixel-wise answer's file, in the run's folder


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
    return flatten_dict(load_arrays(with_manifest(folder / _PARAMS), _FIX), sep="/")


def read_result(folder: Path) -> dict[str, Any]:
    return migrated_result(read_json(folder / RESULT, _FIX, _RESULT, RUN.format_version))


def read_finished(folder: Path) -> dict[str, Any]:
    """Reads the result of a run that the user has named."""
    if not (folder / RESULT).exists():
        fix = (
            "repeat its command" if (folder / UNFINISHED).exists() else "give the --out of `adapt`"
        )
        raise InputError(f"{folder} holds no finished run: {fix}")
    return read_result(folder)
