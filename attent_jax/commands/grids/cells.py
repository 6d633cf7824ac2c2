"""A grid's cells, and the models, data and statistics that they share."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from attent_jax.assembly import statistics as source
from attent_jax.assembly.images import OpenedData, labelling_of, open_images, read_frost
from attent_jax.assembly.models import open_model, subject_of, with_classes_of
from attent_jax.commands.collect import collecting, measurable
from attent_jax.commands.grids.places import Places, require_fine_tuned
from attent_jax.commands.grids.points import as_file_name, departures, folder_of
from attent_jax.commands.options import Adapt, Collect
from attent_jax.commands.runs import (
    Inputs,
    check_images,
    check_model,
    corruptions_of,
    method_of,
    open_stream,
)
from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path
from attent_jax.core.settings import (
    ComputeSettings,
    DataSettings,
    ExecutionSettings,
    MethodSettings,
    group_at,
)
from attent_jax.data.corruptions.catalogue import check_known
from attent_jax.data.dataset import Dataset
from attent_jax.data.sources import Labelling, open_data
from attent_jax.data.twins import CleanFolder
from attent_jax.engine.device_groups import DeviceGroup
from attent_jax.engine.tasks import Task
from attent_jax.engine.workspace import Workspace
from attent_jax.methods.catalogue import Subject
from attent_jax.methods.choice import choose_method
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.stats.fisher import FISHER
from attent_jax.stats.statistics import Statistics
from attent_jax.stored.grids import CELLS, STATISTICS, Point, corruptions_at
from attent_jax.stored.runs import RUN
from attent_jax.stored.statistics import MANIFEST, STATS

_SHAPE_STATISTICS = ("image_size", "preprocess", "classes", "prompt", "bit_depth")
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


def _with_paths(point: Point, places: Places) -> Point:
    corrupt = ",".join(f"{name}:{point['severity']}" for name in corruptions_at(point)) or None
    paths = {"data": places.data[point["data"]], "model": places.models[point["model"]]}
    return point | paths | {"corrupt": corrupt}


def cell_at(
    point: Point,
    places: Places,
    out: Path,
    clean: str | None,
    execution: ExecutionSettings,
) -> Cell:
    name, choice = point["model"], choose_method(group_at(point, MethodSettings))
    stats, collects = None, False
    if needs := choice.statistics:
        stats = places.stats.get(name)
        collects = stats is None and name in places.source_data
        if collects:
            how = [f"{key}={x}" for key, x in departures(point).items() if key in _SHAPE_STATISTICS]
            if FISHER in needs:  # which takes a backward pass
                how += [f"for={choice.collect_for}"]
            stats = str(out / STATISTICS / as_file_name(",".join([name, *how])))
    folder, clean = folder_of(point), clean if point["reconstruction"] else None
    paths = {"out": str(out / CELLS / folder), "stats": stats, "clean": clean}
    values = _with_paths(point, places) | paths
    settings = group_at(values, Adapt, execution=execution)
    return Cell(folder, point, settings, collects)


class Library:
    """Opens each model, data set and statistics file once, however many cells use it."""

    def __init__(self) -> None:
        self._model = cache(open_model)
        self._zero_shot: dict[Hashable, Checkpoint] = {}
        self._data, self._frost = cache(open_data), cache(read_frost)
        self._clean, self._statistics = cache(CleanFolder), cache(source.read_statistics)
        self._uncorrupted: dict[tuple[str, Labelling], list[Dataset]] = {}

    def opened(self, settings: Adapt) -> OpenedData:
        source, corruptions = (
            (settings.data, labelling_of(settings.reading)),
            corruptions_of(settings),
        )
        datasets = self._uncorrupted.get(source) or self._data(*source, tuple(corruptions))
        if datasets[0].corruption is None:
            self._uncorrupted[source] = datasets
            check_known(corruptions)
        elif not corruptions:
            raise InputError(
                f"--data {settings.data} is corrupted, and the grid has a cell with no corruption: "
                "name one with --corruption, or give clean images"
            )
        frost = self._frost(settings.corruption.frost)
        return OpenedData(datasets, settings.reading, corruptions, frost)

    def model(self, settings: Adapt) -> Checkpoint:
        checkpoint = self._model(settings.model)
        if checkpoint.text_tower is None:
            return checkpoint
        key = (settings.model, settings.data, labelling_of(settings.reading))
        if key not in self._zero_shot:
            dataset = self.opened(settings).datasets[0]
            self._zero_shot[key] = with_classes_of(dataset, checkpoint, settings.model)
        return self._zero_shot[key]

    def subject(self, places: Places, point: Point) -> Subject:
        if point["model"] not in places.models or point["data"] not in places.data:
            return Subject()  # the point is left out
        require_fine_tuned([point["model"]], places)
        settings = group_at(_with_paths(point, places), Adapt, out="")
        return subject_of(
            dataset=self.opened(settings).datasets[0], checkpoint=self.model(settings)
        )

    def statistics(self, cell: Cell) -> Statistics | None:
        settings, choice = cell.settings, choose_method(cell.settings.method)
        checkpoint = self.model(settings)
        if (
            choice.statistics
            and settings.stats is None
            and not source.fitting_statistics(checkpoint)
        ):
            name = cell.point["model"]
            raise InputError(
                f"{choice.settings.method} needs statistics of {name}: give --source-data "
                f"{name}=DIR to collect them, or --stats {name}=STATS"
            )
        given = self._statistics(settings.stats)
        resize = self.opened(settings).resize_for(checkpoint)
        return source.choose_statistics(given, settings.stats, checkpoint, choice, resize)

    def inputs(self, cell: Cell) -> Inputs:
        """Opens a cell's inputs, without the statistics while those are still to be collected."""
        settings, clean = cell.settings, cell.settings.scoring.clean
        checkpoint = self.model(settings)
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
            source.needed_arrays(inputs.statistics, method_of(settings).statistics, subset)
        data = (settings.data, settings.corruption, replace(settings.reading, seed=0))
        if (question := (settings.model, *data, settings.stream, settings.scoring)) not in asked:
            asked.add(question)
            open_stream(settings, inputs)
        reading = replace(settings.reading, seed=0)
        reads = settings.stats, inputs.statistics is None
        if (resizing := (settings.model, settings.data, reading, *reads)) not in asked:
            asked.add(resizing)
            check_images(settings, inputs, is_begun=bool(cell.workspace.settings()))


def missing_statistics(
    cells: Sequence[Cell], places: Places, library: Library, group: DeviceGroup
) -> list[tuple[Task, Workspace]]:
    """Returns the collections that must come first. Each measures all it can, for later grids.

    One that was made from other data, or for other weights, is refused.
    """
    waiting: dict[str, list[Cell]] = {}
    for cell in cells:
        if cell.collects:
            waiting.setdefault(str(cell.settings.stats), []).append(cell)
    tasks = []
    for out, (first, *others) in waiting.items():
        model, data = first.settings.model, places.source_data[first.point["model"]]
        needs = {name for cell in (first, *others) for name in method_of(cell.settings).statistics}
        given, with_fisher = first.settings.reading, FISHER in needs
        reading = DataSettings(
            preprocess=given.preprocess,
            shuffle=with_fisher,
            skip_unreadable=given.skip_unreadable,
            bit_depth=given.bit_depth,
        )
        filling = 0 if with_fisher else _IMAGES_A_DEVICE * len(group.devices)
        compute = ComputeSettings(max(ComputeSettings.batch_size, filling))
        only = method_of(first.settings).collect_for if with_fisher else None
        settings = Collect(data, out, only, model=model, reading=reading, compute=compute)
        checkpoint, opened = (
            library.model(first.settings),
            open_images(data, reading, training=True),
        )
        segments = opened.segments_for(checkpoint)
        measurable(needs, checkpoint, segments, model.model)
        task = collecting(settings, checkpoint, opened, group)
        workspace = Workspace(as_path(out), STATS)
        if not workspace.check(task.job):
            tasks.append((task, workspace))
    return tasks
