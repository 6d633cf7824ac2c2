"""A grid's finished cells, and why each may not be compared with the paper."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from attent_jax.core.errors import reading
from attent_jax.data.batches import map_ahead
from attent_jax.experiments.grids import paper
from attent_jax.experiments.grids.grid_file import CELLS, Grid
from attent_jax.experiments.grids.points import Point, departures
from attent_jax.experiments.reports.published import VARIANT_KEYS
from attent_jax.experiments.run_folder import ENTROPY_SHIFT, RESULT, STEPS, read_result

_HARMLESS = (
    *VARIANT_KEYS,
    "limit",
    "labels",
    "classes",
    "frost",
    "reconstruction",
)
_WARNINGS = {
    "skipped_steps": "Steps were skipped, because their gradient was not finite",
    "unanswered": "Images whose logits were not finite count as errors",
    "unreadable": "Damaged images were left out",
}
_READ_AHEAD = 64


class CellResult(NamedTuple):
    point: Point
    scores: dict[str, float | None]  # empty until the cell is finished
    doubts: Sequence[str] = ()
    steps: np.ndarray | None = None  # for each step, its images and its error
    shift: np.ndarray | None = None  # (first batch and second half, layers, heads)
    warnings: Sequence[str] = ()


def read_cells(grid: Grid, out: Path) -> list[CellResult]:
    def read(item: tuple[str, Point]) -> CellResult:
        folder, point = out / CELLS / item[0], item[1]
        if not (folder / RESULT).exists():
            return CellResult(point, {})
        result, shift = read_result(folder), None
        with reading(folder, "delete that cell, and run `attent evaluate` again"):
            if (folder / ENTROPY_SHIFT).exists():
                table = _columns(folder / ENTROPY_SHIFT, ("first_batch", "second_half", "head"))
                shift = table[:, :2].T.reshape(2, -1, int(table[:, 2].max()) + 1)
            return CellResult(
                point,
                {metric: result[metric] for metric in ("error", "reconstruction")},
                list(_doubts(point, result, grid.paper_weights[point["model"]])),
                _columns(folder / STEPS, ("images", "error")),
                shift,
                [text for key, text in _WARNINGS.items() if result[key]],
            )

    return list(map_ahead(read, grid.cells.items(), _READ_AHEAD))


def _columns(path: Path, names: Iterable[str]) -> np.ndarray:
    rows = csv.DictReader(io.StringIO(path.read_bytes().decode()))
    return np.array([[float(row[name] or "nan") for name in names] for row in rows])


def _doubts(point: Point, result: dict[str, Any], paper_weights: bool) -> Iterator[str]:
    data = paper.DATA.get(point["data"])
    if data is None:
        return
    if result["images"] != data.images:
        yield f"{result['images']:,} images a corruption, where the paper has {data.images:,}"
    if result["segments"][0]["origin"] != "released":
        yield "regenerated corruptions, not the released files"
    if not paper_weights:
        yield "other weights than the paper's"
    if (statistics := result["statistics"]) and statistics["images"] < 0.99 * data.training_images:
        yield f"statistics from {statistics['images']:,} images, not the whole training set"
    for key, value in departures(point).items():
        if key not in _HARMLESS:
            yield f"{key} {value}, which is not the paper's"
