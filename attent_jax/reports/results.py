"""A grid's finished cells, and why each may not be compared with the paper."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from attent_jax.core.errors import reading
from attent_jax.data.batches import map_ahead
from attent_jax.reports import paper
from attent_jax.reports.published import VARIANT_KEYS
from attent_jax.stored.grids import CELLS, DEPARTURES, Grid, Point, corruptions_at
from attent_jax.stored.runs import ENTROPY_SHIFT, RESULT, STEPS, read_result

_HARMLESS = (
    *VARIANT_KEYS,
    "limit",
    "labels",
    "classes",
    "frost",
    "reconstruction",
    "index_column",
    "image_column",
    "label_column",
    "label_names",
    "first_label",
    "trust_classes",
)
_FIX = "delete that cell, and run `attent evaluate` again"
_WARNINGS = {
    "skipped_steps": "Steps were skipped, because their gradient was not finite",
    "collapses": "The answers collapsed onto a few classes",
    "unanswered": "Images whose logits were not finite count as errors",
    "unreadable": "Damaged images were left out",
    "labels_in_doubt": "The model was confident and right only by chance, so check the labels",
}
_READ_AHEAD = 64
FIGURES = ("images", "error", "reconstruction_score", "collapses", "skipped_steps", "seconds")


class CellResult(NamedTuple):
    point: Point
    scores: dict[str, float | None]  # empty until the cell is finished
    doubts: Sequence[str] = ()
    steps: np.ndarray | None = None  # for each step, its images and its error
    shift: np.ndarray | None = None  # (first batch and second half, layers, heads)
    warnings: Sequence[str] = ()
    whole: dict[str, Any] | None = None  # the finished cell's settings and figures


def departures_of(point: Point) -> list[str]:
    return point[DEPARTURES].split(",") if point[DEPARTURES] else []


def read_cells(grid: Grid, out: Path) -> list[list[CellResult]]:
    """Returns each cell's result for each of its corruptions. The first has the cell's curves."""

    def read(item: tuple[str, Point]) -> list[CellResult]:
        folder, point = out / CELLS / item[0], item[1]
        parts = [point | {"corruption": name} for name in corruptions_at(point)] or [point]
        if not (folder / RESULT).exists():
            return [CellResult(part, {}) for part in parts]
        result = read_result(folder)
        doubts = list(_doubts(point, result, grid.paper_weights[point["model"]]))
        said = [text for key, text in _WARNINGS.items() if result.get(key)]
        first, *others = (CellResult(x, _scores(result, x), doubts, warnings=said) for x in parts)
        steps = _columns(folder / STEPS, ("images", "error"))
        used = {key: x for key, x in result["settings"].items() if point.get(key, "") is None}
        whole = used | {key: result.get(key.removesuffix("_score")) for key in FIGURES}
        return [first._replace(steps=steps, shift=_shift(folder), whole=whole), *others]

    return list(map_ahead(read, grid.cells.items(), _READ_AHEAD, _READ_AHEAD))


def _scores(result: dict[str, Any], point: Point) -> dict[str, float | None]:
    """Scores all the segments of one corruption: its severities in a gradual stream, and passes."""
    name = point["corruption"] or ""
    own = [x for x in result["segments"] if (x["corruption"] or "").split(":")[0] == name]
    own = [segment for segment in own if segment["images"]]
    return {
        metric: fmean([x[metric] for x in own], [x["images"] for x in own])
        if own and all(x[metric] is not None for x in own)
        else None
        for metric in ("error", "reconstruction")
    }


def _shift(folder: Path) -> np.ndarray | None:
    if not (folder / ENTROPY_SHIFT).exists():
        return None
    table = _columns(folder / ENTROPY_SHIFT, ("first_batch", "second_half", "layer", "head"))
    with reading(folder / ENTROPY_SHIFT, _FIX):  # a file that was cut short has no such shape
        by_segment = table.reshape(-1, *(table[:, 2:].max(axis=0).astype(int) + 1), 4)
    return np.stack([by_segment[0, ..., 0], by_segment[-1, ..., 1]])


def _columns(path: Path, names: Iterable[str]) -> np.ndarray:
    with reading(path, _FIX):
        rows = csv.DictReader(io.StringIO(path.read_bytes().decode()))
        return np.array([[float(row[name] or "nan") for name in names] for row in rows])


def _doubts(point: Point, result: dict[str, Any], paper_weights: bool) -> Iterator[str]:
    data = paper.DATA.get(point["data"])
    if data is None:
        return
    if (images := result["segments"][0]["images"]) != data.images:
        yield f"{images:,} images a corruption, where the paper has {data.images:,}"
    if result["segments"][0]["origin"] != "released":
        yield "regenerated corruptions, not the released files"
    if not paper_weights:
        yield "other weights than the paper's"
    if (statistics := result["statistics"]) and statistics["images"] < 0.99 * data.training_images:
        yield f"statistics from {statistics['images']:,} images, not the whole training set"
    for key in departures_of(point):
        if key not in _HARMLESS:
            yield f"{key} {point[key]}, which is not the paper's"
