"""An evaluation's folder, and the file that says which of its cells make a grid."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from attent_jax.core.errors import InputError
from attent_jax.core.schemas import read_json, schema
from attent_jax.core.storage import check_unused, write_json
from attent_jax.data.corruptions.catalogue import STANDARD_NAMES

FORMAT_VERSION = 1
GRIDS, CELLS, STATISTICS, REPORT = "grids", "cells", "statistics", "report"

DEPARTURES = "departures"  # in a stored point, the keys that are not at their published values

Point = dict[str, Any]  # one value for each key of a config
_STORED = {"title": str, "columns": list[str], "each_corruption": bool, "paper_weights": dict}
_STORED |= {"cells": dict[str, dict]}


@dataclass(frozen=True)
class Grid:
    name: str  # of its config, and so of its report's files
    title: str
    columns: list[str]
    each_corruption: bool
    paper_weights: dict[str, bool]  # for each model, whether it has the weights that the paper used
    cells: dict[str, Point]  # each one's point, by its folder


def corruptions_at(point: Point) -> Sequence[str]:
    text = point["corruption"]
    return STANDARD_NAMES if text == "standard" else text.split(",") if text else ()


def check_evaluation_folder(out: Path) -> None:
    if not (out / GRIDS).is_dir():
        check_unused(out)


def write_grid(grid: Grid, out: Path) -> None:
    write_json(out / GRIDS / f"{grid.name}.json", {"format_version": FORMAT_VERSION} | asdict(grid))


def read_grids(out: Path) -> Iterator[Grid]:
    files = sorted((out / GRIDS).glob("*.json"))
    if not files:
        raise InputError(f"{out} holds no evaluation: give the --out of `attent evaluate`")
    for file in files:
        stored = read_json(file, "run its `evaluate` again", schema(**_STORED), FORMAT_VERSION)
        yield Grid(file.stem, **{name: stored[name] for name in _STORED})


def stored_points(out: Path, name: str) -> list[Point]:
    """Returns the points that a config of this name has had in the evaluation, if any."""
    if not (out / GRIDS / f"{name}.json").exists():
        return []
    return [x for grid in read_grids(out) if grid.name == name for x in grid.cells.values()]
