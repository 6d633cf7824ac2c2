"""A grid's cells, and the statistics that must be collected before them."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from attent_jax.assembly import statistics as source
from attent_jax.assembly.images import open_images
from attent_jax.assembly.library import Library
from attent_jax.assembly.plan import Plan, resolve
from attent_jax.commands.collect import collecting, measurable
from attent_jax.commands.grids.places import Places, require_fine_tuned
from attent_jax.commands.grids.points import as_file_name, departures, folder_of
from attent_jax.commands.options import Adapt, Collect
from attent_jax.commands.runs import open_stream
from attent_jax.core.errors import InputError
from attent_jax.core.flags import group_at
from attent_jax.core.paths import as_path
from attent_jax.core.run_settings import RunSettings
from attent_jax.core.settings import (
    ComputeSettings,
    DataSettings,
    ExecutionSettings,
    MethodSettings,
)
from attent_jax.engine.device_groups import DeviceGroup
from attent_jax.engine.tasks import Task
from attent_jax.engine.workspace import Workspace
from attent_jax.methods.catalogue import Subject
from attent_jax.methods.choice import choose_method
from attent_jax.stats.fisher import FISHER
from attent_jax.stored.grids import CELLS, STATISTICS, Point, corruptions_at
from attent_jax.stored.runs import RUN
from attent_jax.stored.statistics import MANIFEST, STATS

_SHAPE_STATISTICS = ("image_size", "preprocess", "classes", "prompt", "bit_depth")
_IMAGES_A_DEVICE = 16  # when collecting, whose result does not depend on the batch size


class Cell(NamedTuple):
    folder: str
    point: Point
    settings: Adapt
    plan: Plan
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
    library: Library,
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
    return Cell(folder, point, settings, resolve(settings, library), collects)


def subject_at(places: Places, library: Library, point: Point) -> Subject:
    if point["model"] not in places.models or point["data"] not in places.data:
        return Subject()  # the point is left out
    require_fine_tuned([point["model"]], places)
    plan = resolve(group_at(_with_paths(point, places), RunSettings), library)
    _check_data(plan)
    return plan.subject()


def _check_data(plan: Plan) -> None:
    data, dataset = plan.settings.data, plan.images.datasets[0]
    if dataset.corruption and not plan.images.corruptions:
        raise InputError(
            f"--data {data} is corrupted, and the grid has a cell with no corruption: name one "
            "with --corruption, or give clean images"
        )
    if not (dataset.labelled or plan.settings.scoring.reconstruction):
        raise InputError(
            f"--data {data} has no labels, so there would be no error to report: give class "
            "folders or --labels, or use `attent adapt` for predictions"
        )


def _check_statistics(cell: Cell) -> None:
    plan, name = cell.plan, cell.point["model"]
    if plan.settings.stats is None and not source.fitting_statistics(plan.checkpoint):
        raise InputError(
            f"{plan.choice.settings.method} needs statistics of {name}: give --source-data "
            f"{name}=DIR to collect them, or --stats {name}=STATS"
        )
    subset = plan.images.datasets[0].class_subset
    source.needed_arrays(plan.statistics, plan.choice.statistics, subset)


def check_cells(cells: Sequence[Cell]) -> None:
    """Refuses whatever would stop a cell from starting. Each slow question is asked once."""
    asked: set[Hashable] = set()
    for cell in cells:
        plan, settings = cell.plan, cell.settings
        plan.check_model()
        if has_statistics := bool(plan.choice.statistics) and not cell.awaits_statistics:
            _check_statistics(cell)
        images = (settings.model, settings.data, replace(settings.reading, seed=0))
        if (
            stream := (*images, settings.corruption, settings.stream, settings.scoring)
        ) not in asked:
            asked.add(stream)
            open_stream(plan)
        if (resizing := (*images, settings.stats, has_statistics)) not in asked:
            asked.add(resizing)
            plan.check_images(with_statistics=has_statistics and not cell.workspace.settings())


def missing_statistics(
    cells: Sequence[Cell], places: Places, group: DeviceGroup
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
        needs = {name for cell in (first, *others) for name in cell.plan.choice.statistics}
        given, with_fisher = first.settings.reading, FISHER in needs
        reading = DataSettings(
            preprocess=given.preprocess,
            shuffle=with_fisher,
            skip_unreadable=given.skip_unreadable,
            bit_depth=given.bit_depth,
        )
        filling = 0 if with_fisher else _IMAGES_A_DEVICE * len(group.devices)
        compute = ComputeSettings(max(ComputeSettings.batch_size, filling))
        only = first.plan.choice.collect_for if with_fisher else None
        settings = Collect(data, out, only, model=model, reading=reading, compute=compute)
        checkpoint, opened = (
            first.plan.checkpoint,
            open_images(data, reading, training=True),
        )
        segments = opened.segments_for(checkpoint)
        measurable(needs, checkpoint, segments, model.model)
        task = collecting(settings, checkpoint, opened, group)
        workspace = Workspace(as_path(out), STATS)
        if not workspace.check(task.job):
            tasks.append((task, workspace))
    return tasks
