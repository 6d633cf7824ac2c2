"""A grid's cells, and the models, data and statistics that they share."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path
from attent_jax.core.settings import (
    ComputeSettings,
    CorruptionSettings,
    DataSettings,
    ExecutionSettings,
    MethodSettings,
    ModelSettings,
    StreamSettings,
    group_at,
)
from attent_jax.data.dataset import Dataset
from attent_jax.data.sources import open_data
from attent_jax.data.twins import CleanFolder
from attent_jax.engine.tasks import Task
from attent_jax.engine.team import Team
from attent_jax.engine.workspace import Workspace
from attent_jax.experiments.collect import STATS, Collect, collecting, measurable
from attent_jax.experiments.grids.grid_file import CELLS, STATISTICS
from attent_jax.experiments.grids.places import Places
from attent_jax.experiments.grids.points import (
    Point,
    as_file_name,
    corruptions_at,
    departures,
    folder_of,
)
from attent_jax.experiments.inputs import OpenedData, open_images, open_model, read_frost
from attent_jax.experiments.run_folder import RUN
from attent_jax.experiments.runs import (
    Adapt,
    Inputs,
    ScoringSettings,
    check_model,
    corruptions_of,
    method_of,
    open_stream,
)
from attent_jax.experiments.source_statistics import (
    choose_statistics,
    fits_shipped_statistics,
    needed_arrays,
)
from attent_jax.methods.choice import choose_method
from attent_jax.stats.fisher import FISHER
from attent_jax.stats.statistics import MANIFEST, Statistics, load_statistics

_SHAPE_STATISTICS = ("image_size", "preprocess", "classes")
_IMAGES_A_DEVICE = 16  # when collecting, whose result does not depend on the batch size


class Cell(NamedTuple):
    folder: str
    point: Point
    settings: Adapt
    collects: bool  # whether its statistics are the evaluation's own, from the source data

    @property
    def workspace(self) -> Workspace:
        return Workspace(as_path(self.settings.out), RUN)

    @property
    def awaits_statistics(self) -> bool:
        return self.collects and not (as_path(str(self.settings.stats)) / MANIFEST).exists()


def cell_at(
    point: Point, places: Places, out: Path, clean: str | None, execution: ExecutionSettings
) -> Cell:
    name, method = point["model"], group_at(point, MethodSettings)
    stats, collects = None, False
    choice = choose_method(method)
    if needs := choice.needs:
        stats = places.stats.get(name)
        collects = stats is None and name in places.source_data
        if collects:
            how = [f"{key}={x}" for key, x in departures(point).items() if key in _SHAPE_STATISTICS]
            if FISHER in needs:  # which takes a backward pass
                how += [f"for={choice.collect_for}"]
            stats = str(out / STATISTICS / as_file_name(",".join([name, *how])))
    corrupt = ",".join(f"{name}:{point['severity']}" for name in corruptions_at(point)) or None
    settings = Adapt(
        places.data[point["data"]],
        str(out / CELLS / (folder := folder_of(point))),
        stats,
        group_at(point, ModelSettings, model=places.models[name]),
        method,
        group_at(point, CorruptionSettings, corrupt=corrupt),
        group_at(point, StreamSettings),
        group_at(point, DataSettings),
        group_at(point, ScoringSettings, clean=clean if point["reconstruction"] else None),
        group_at(point, ComputeSettings),
        execution,
    )
    return Cell(folder, point, settings, collects)


class Library:
    """Opens each model, data set and statistics file once, however many cells use it."""

    def __init__(self) -> None:
        self.model = cache(open_model)
        self._data, self._frost, self._clean = (
            cache(open_data),
            cache(read_frost),
            cache(CleanFolder),
        )
        self._statistics = cache(lambda path: load_statistics(as_path(path)))
        self._uncorrupted: dict[tuple[str, str | None], list[Dataset]] = {}

    def opened(self, settings: Adapt) -> OpenedData:
        source, corruptions = (settings.data, settings.reading.labels), corruptions_of(settings)
        datasets = self._uncorrupted.get(source) or self._data(*source, tuple(corruptions))
        if datasets[0].corruption is None:
            self._uncorrupted[source] = datasets
        elif not corruptions:
            raise InputError(
                f"--data {settings.data} is corrupted, and the grid has a cell with no corruption: "
                "name one with --corruption, or give clean images"
            )
        frost = self._frost(settings.corruption.frost)
        return OpenedData(datasets, settings.reading, corruptions, frost)

    def statistics(self, cell: Cell) -> Statistics | None:
        settings, choice = cell.settings, choose_method(cell.settings.method)
        checkpoint = self.model(settings.model)
        if choice.needs and settings.stats is None and not fits_shipped_statistics(checkpoint):
            name = cell.point["model"]
            raise InputError(
                f"{choice.settings.method} needs statistics of {name}: give --source-data "
                f"{name}=DIR to collect them, or --stats {name}=STATS"
            )
        given = None if settings.stats is None else self._statistics(settings.stats)
        return choose_statistics(given, settings.stats, checkpoint, choice)

    def inputs(self, cell: Cell) -> Inputs:
        """Without the statistics, while those are still to be collected."""
        settings, clean = cell.settings, cell.settings.scoring.clean
        checkpoint = self.model(settings.model)
        check_model(settings, method_of(settings), checkpoint)
        statistics = None if cell.awaits_statistics else self.statistics(cell)
        twins = None if clean is None else self._clean(clean)
        return Inputs(checkpoint, self.opened(settings), statistics, twins)


def check_cells(cells: Sequence[Cell], library: Library) -> None:
    """Refuses whatever would stop a cell from starting. Each question is asked once."""
    for cell in cells:  # before any model loads
        labelled = library.opened(cell.settings).datasets[0].labelled
        if not (labelled or cell.settings.scoring.reconstruction):
            raise InputError(
                f"--data {cell.settings.data} has no labels, so there would be no error to report: "
                "give class folders or --labels, or use `attent adapt` for predictions"
            )
    asked: set[Hashable] = set()
    for cell in cells:
        settings, inputs = cell.settings, library.inputs(cell)
        if inputs.statistics is not None:
            subset = inputs.opened.datasets[0].class_subset
            needed_arrays(inputs.statistics, choose_method(settings.method).needs, subset)
        stream = (
            settings.model,
            settings.data,
            settings.corruption,
            settings.stream,
            settings.scoring,
        )
        if (question := (*stream, replace(settings.reading, seed=0))) not in asked:
            asked.add(question)
            open_stream(settings, inputs)


def missing_statistics(
    cells: Sequence[Cell], places: Places, library: Library, team: Team
) -> list[tuple[Task, Workspace]]:
    """The collections that must come first. Each measures all that it can, for later grids.

    One that was made from other data, or for other weights, is refused.
    """
    waiting: dict[str, list[Cell]] = {}
    for cell in cells:
        if cell.collects:
            waiting.setdefault(str(cell.settings.stats), []).append(cell)
    tasks = []
    for out, (first, *others) in waiting.items():
        model, source = first.settings.model, places.source_data[first.point["model"]]
        needs = {n for cell in (first, *others) for n in choose_method(cell.settings.method).needs}
        given, with_fisher = first.settings.reading, FISHER in needs
        reading = DataSettings(
            preprocess=given.preprocess, shuffle=with_fisher, skip_unreadable=given.skip_unreadable
        )
        filling = 0 if with_fisher else _IMAGES_A_DEVICE * len(team.devices)
        compute = ComputeSettings(max(ComputeSettings.batch_size, filling))
        only = method_of(first.settings).collect_for if with_fisher else None
        settings = Collect(source, out, only, model=model, reading=reading, compute=compute)
        checkpoint, opened = library.model(model), open_images(source, reading, training=True)
        segments = opened.segments(checkpoint.config.image_size, checkpoint.resize)
        measurable(needs, checkpoint, segments, model.model)
        task = collecting(settings, checkpoint, opened, team)
        workspace = Workspace(as_path(out), STATS)
        if not workspace.check(task.job):
            tasks.append((task, workspace))
    return tasks
