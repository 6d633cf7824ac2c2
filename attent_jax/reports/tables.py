"""Arranging a grid's results into tables: means over corruptions, and their spread over seeds."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import fields
from statistics import fmean, mode, stdev
from typing import Any, NamedTuple, TypeVar

from attent_jax.core.recipes import RECIPES
from attent_jax.core.settings import MethodSettings
from attent_jax.data.corruptions.catalogue import STANDARD_NAMES
from attent_jax.reports.published import ALEXNET_ERRORS, Figure, published
from attent_jax.reports.results import CellResult, departures_of
from attent_jax.stored.grids import DEPARTURES, Grid, Point

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

AVERAGED = ("corruption", "seed")
_NAMED = ("model", "data", "severity", "method")  # the other keys are settings
_METHOD_SETTINGS = {field.name for field in fields(MethodSettings)}


class Entry(NamedTuple):
    row: tuple[str, ...]
    column: str
    ours: Figure | None  # None until one seed has all its cells
    seeds: int
    published: Figure | None
    doubts: tuple[str, ...]  # why the two cannot be compared
    warnings: tuple[str, ...]


class Table(NamedTuple):
    metric: str
    caption: str
    decimals: int
    row_titles: tuple[str, ...]
    entries: Sequence[Entry]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def without(point: Point, keys: Iterable[str]) -> tuple:
    return tuple((key, value) for key, value in point.items() if key not in keys)


def varying(cells: Sequence[CellResult]) -> list[str]:
    """Returns the keys that tell entries apart. A setting that a method does not read is None."""
    values = {key: {cell.point[key] for cell in cells} for key in cells[0].point}
    implied = set()
    if len(values["recipe"]) > 1:  # its name stands for all that it sets
        implied = {key for name in values["recipe"] for key in RECIPES[name].defaults} - {"method"}
        implied -= {key for cell in cells for key in departures_of(cell.point)}
    return [
        key
        for key, found in values.items()
        if key not in (*AVERAGED, DEPARTURES, *implied)
        and len(found - {None} if key in _METHOD_SETTINGS else found) > 1
    ]


def most_usual(cells: Sequence[CellResult], key: str) -> Any:
    return mode(cell.point[key] for cell in cells if cell.point[key] is not None)


def label(point: Point, keys: Iterable[str]) -> str:
    """Names the point by these keys. Settings at their published values go without saying."""
    changed = dict.fromkeys(["stream", *departures_of(point)])  # the protocol is always named
    parts = [_spell(point, key) for key in _NAMED if key in keys]
    parts += [f"{key} {_spell(point, key)}" for key in changed if key in keys]
    return ", ".join(parts)


def _spell(point: Point, key: str) -> str:
    value = point[key]
    if key == "severity":
        return "clean" if value is None else f"severity {value}"
    return "-" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def over_seeds(
    cells: Sequence[CellResult], metric: str, weight: Callable[[Point], float] = lambda _: 1
) -> tuple[Figure | None, int]:
    """Returns the mean over seeds of each seed's mean. An unfinished seed is left out whole."""
    by_seed = grouped(cells, lambda cell: cell.point["seed"]).values()
    most = max(map(len, by_seed))
    means = [
        fmean(weight(cell.point) * (cell.scores[metric] or 0) for cell in seed)
        for seed in by_seed
        if len(seed) == most and all(cell.scores.get(metric) is not None for cell in seed)
    ]
    if not means:
        return None, 0
    return Figure(fmean(means), stdev(means) if len(means) > 1 else None), len(means)


class _Layout(NamedTuple):
    rows: list[str]
    columns: list[str]
    # Where methods run across, one that does not read a setting stands in the row of this value.
    usual: dict[str, Any]

    def place(self, point: Point) -> tuple[tuple[str, ...], str]:
        filled = point | {key: x for key, x in self.usual.items() if point[key] is None}
        row = tuple(_spell(filled, key).removeprefix("severity ") for key in self.rows)
        return row, label(point, self.columns) or "ours"


def _layout(grid: Grid, cells: Sequence[CellResult], pooled: Sequence[str] = ()) -> _Layout:
    keys = [key for key in varying(cells) if key not in pooled]
    columns = [key for key in grid.columns if key not in pooled]
    rows = [key for key in dict.fromkeys([*keys, "method"]) if key not in columns]
    settings = [key for key in rows if key in _METHOD_SETTINGS and "method" in columns]
    return _Layout(rows, columns, {key: most_usual(cells, key) for key in settings})


def _warnings(cells: Sequence[CellResult]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(warning for cell in cells for warning in cell.warnings))


def _corruptions(cells: Sequence[CellResult]) -> str:
    names = list(dict.fromkeys(cell.point["corruption"] or "none" for cell in cells))
    if set(names) == set(STANDARD_NAMES):
        return "mean of the 15 corruptions"
    return f"mean of {', '.join(names)}" if len(names) > 1 else names[0]


def _entry(grid: Grid, layout: _Layout, cells: Sequence[CellResult], metric: str) -> Entry:
    point, corruptions = cells[0].point, list(grouped(cells, lambda c: c.point["corruption"]))
    theirs = published(metric, point, corruptions, grid.name)
    doubts = [doubt for cell in cells for doubt in cell.doubts]
    if theirs and not theirs.same_corruptions:
        doubts.append("other corruptions than the 15 that the paper's mean is over")
    figures = over_seeds(cells, metric)
    kept = tuple(dict.fromkeys(doubts)) if theirs else ()
    figure = theirs.figure if theirs else None
    return Entry(*layout.place(point), *figures, figure, kept, _warnings(cells))


def _table(
    grid: Grid, cells: Sequence[CellResult], metric: str, caption: str, decimals: int
) -> Table:
    layout, entries = _layout(grid, cells), []
    groups = grouped(cells, lambda cell: without(cell.point, AVERAGED)).values()
    alike = len({_corruptions(group) for group in groups}) == 1
    in_rows = grid.each_corruption or not alike
    for group in groups:
        parts = grouped(group, lambda cell: cell.point["corruption"] or "none")
        if len(parts) > 1:
            mean = {"mean" if alike else _corruptions(group): group}
            parts = parts | mean if grid.each_corruption else mean
        for name, part in parts.items():
            entry = _entry(grid, layout, part, metric)
            entries.append(entry._replace(row=(*entry.row, name)) if in_rows else entry)
    if in_rows:
        return Table(metric, caption, decimals, (*layout.rows, "corruption"), entries)
    return Table(metric, f"{caption}: {_corruptions(cells)}", decimals, (*layout.rows,), entries)


def _corruption_error(grid: Grid, cells: Sequence[CellResult]) -> Table:
    """Tabulates mCE, which needs ImageNet, the 15 corruptions, and severities known for AlexNet."""
    cells = [cell for cell in cells if cell.point["data"] == "imagenet-c"]
    cells = [cell for cell in cells if cell.point["corruption"] in STANDARD_NAMES]
    severities = tuple(sorted({cell.point["severity"] for cell in cells}))
    alexnet = dict(zip(STANDARD_NAMES, ALEXNET_ERRORS.get(severities, ()), strict=False))
    caption = "mCE (%): each corruption's error as a share of AlexNet's, at severity "
    caption += "5" if severities == (5,) else "1 to 5"
    if not alexnet:
        return Table("mCE", caption, 1, (), [])
    layout, entries = _layout(grid, cells, pooled=["severity"]), []
    for group in grouped(cells, lambda cell: without(cell.point, (*AVERAGED, "severity"))).values():
        covered = {(cell.point["corruption"], cell.point["severity"]) for cell in group}
        if len(covered) == len(alexnet) * len(severities):
            figures = over_seeds(group, "error", lambda point: 1 / alexnet[point["corruption"]])
            doubts = tuple(dict.fromkeys(doubt for cell in group for doubt in cell.doubts))
            place = layout.place(group[0].point)
            entries.append(Entry(*place, *figures, None, doubts, _warnings(group)))
    return Table("mCE", caption, 1, tuple(layout.rows), entries)


def tables_of(grid: Grid, cells: Sequence[CellResult]) -> list[Table]:
    tables = [_table(grid, cells, "error", "Top-1 error (%)", 1), _corruption_error(grid, cells)]
    if scored := [cell for cell in cells if cell.point["reconstruction"]]:
        caption = "Attention reconstruction (lower is closer)"
        tables.insert(0, _table(grid, scored, "reconstruction", caption, 2))
    protocol = _protocol(cells)
    return [x._replace(caption=f"{x.caption}; {protocol}") for x in tables if x.entries]


def _protocol(cells: Sequence[CellResult]) -> str:
    """Names the protocol. What varies within the grid also stands in its rows or columns."""
    streams, passes, sizes = (
        " or ".join(dict.fromkeys(str(cell.point[key]) for cell in cells))
        for key in ("stream", "passes", "batch_size")
    )
    repeated = "" if passes == "1" else f", {passes} passes"
    return f"protocol: {streams}{repeated}, batch size {sizes}"
