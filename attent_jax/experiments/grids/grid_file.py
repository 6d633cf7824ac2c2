"""An evaluation's folder, and the file that says which of its cells make a grid."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from attent_jax.core.errors import InputError, reading
from attent_jax.core.storage import check_unused, read_versioned_json, write_json

FORMAT_VERSION = 1
GRIDS, CELLS, STATISTICS, REPORT = "grids", "cells", "statistics", "report"

DEPARTURES = "departures"  # in a stored point, the keys that are not at their published values


@dataclass(frozen=True)
class Grid:
    name: str  # of its config, and so of its report's files
    title: str
    columns: list[str]
    each_corruption: bool
    paper_weights: dict[str, bool]  # for each model, whether it has the weights that the paper used
    cells: dict[str, dict[str, Any]]  # each one's point, by its folder


def check_evaluation_folder(out: Path) -> None:
    if not (out / GRIDS).is_dir():
        check_unused(out)


def write_grid(grid: Grid, out: Path) -> None:
    write_json(out / GRIDS / f"{grid.name}.json", {"format_version": FORMAT_VERSION} | asdict(grid))


def read_grids(out: Path) -> Iterator[Grid]:
    files = sorted((out / GRIDS).glob("*.json"))
    if not files:
        raise InputError(f"{out} holds no evaluation: give the --out of `attent evaluate`")
    fix = "run its `attent evaluate` again"
    for file in files:
        stored = read_versioned_json(file, FORMAT_VERSION, fix)
        with reading(file, fix):
            grid = Grid(file.stem, *(stored[field.name] for field in fields(Grid)[1:]))
        yield grid
