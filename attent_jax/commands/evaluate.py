"""`attent evaluate`: a grid of runs, of which only the missing ones are made."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from pathlib import Path

import jax

from attent_jax.assembly.library import Library
from attent_jax.assembly.statistics import shipped_statistics_fit
from attent_jax.commands.grids.cells import (
    Cell,
    cell_at,
    check_cells,
    missing_statistics,
    subject_at,
)
from attent_jax.commands.grids.config import Config, read_config
from attent_jax.commands.grids.dealing import deal, describe_plan, work_of
from attent_jax.commands.grids.groups import run_groups
from attent_jax.commands.grids.keys import axes_of_flags
from attent_jax.commands.grids.places import Places, find_places, require_fine_tuned
from attent_jax.commands.grids.points import as_file_name, names_in, points_of
from attent_jax.commands.options import Evaluate
from attent_jax.core.buckets.listings import remembered
from attent_jax.core.errors import InputError, RunError
from attent_jax.core.paths import REQUESTS_AT_ONCE, as_path
from attent_jax.core.progress import say
from attent_jax.core.storage import digest
from attent_jax.data.batches import map_ahead
from attent_jax.engine.agreement import check_agreement
from attent_jax.engine.device_groups import DeviceGroup, all_devices, local_groups
from attent_jax.engine.tasks import run_task
from attent_jax.engine.workspace import check_shared
from attent_jax.reports import paper
from attent_jax.reports.evaluation import write_report
from attent_jax.stored.grids import CELLS, Grid, check_evaluation_folder, stored_points, write_grid
from attent_jax.stored.jobs import Job


def evaluate(settings: Evaluate) -> None:
    config, out = read_config(settings.config), as_path(settings.out)
    check_evaluation_folder(out)
    group, groups = all_devices(), local_groups(settings.group_size)
    with remembered():
        places, cells = _plan(settings, config, out)
    outline = {
        "cells": digest([cell.folder for cell in cells]),
        "source_data": digest([cell.collects for cell in cells]),
    }
    check_agreement(group, Job({"dry_run": settings.dry_run}, outline))
    check_shared(out, group)
    with remembered():
        for folder in (out, out / CELLS):  # what these lack needs no further request
            if group.leads and folder.is_dir():
                list(folder.iterdir())
        # The settings alone come first, because they explain any other difference.
        _check_folders(
            cells,
            [Job(x.plan.stored_settings) for x in cells],
            group,
        )
        check_cells(cells)
        collections = missing_statistics(cells, places, group)
        jobs = [cell.plan.job(with_statistics=not cell.awaits_statistics) for cell in cells]
        finished = _check_folders(cells, jobs, group)
        for cell in compress(cells, finished) if group.leads and not settings.dry_run else ():
            cell.workspace.tidy()
    work = [work_of(cell) for cell in cells]
    if settings.dry_run:
        for task, workspace in collections:
            say(f"collect: {len(task.segments[0].order):,} images, into {workspace.out}")
        _list_cells(cells, finished, [each.images for each in work])
        hosts = settings.plan_for_hosts or group.host_count
        say(*describe_plan(work, deal(work, finished, hosts * len(groups)), hosts))
        return

    check_agreement(group, _whole_job(jobs))
    grid = _describe(config, cells)
    if group.leads:
        write_grid(grid, out)
    for task, workspace in collections:
        run_task(task, workspace, settings.execution.checkpoint_every)
    group.share("collected")  # one host writes the statistics, and all are about to read them

    first = jax.process_index() * len(groups)
    shares = deal(work, finished, group.host_count * len(groups))[first:]
    try:
        own = [(devices, [cells[n] for n in x]) for devices, x in zip(groups, shares, strict=False)]
        own_failures = run_groups(own, settings.tensorboard)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("the work so far is saved") from None
    failures = {cell: cause for part in group.share(own_failures) for cell, cause in part.items()}
    if group.leads:
        ran = finished.count(False) - len(failures)
        say(f"Ran {ran} cells; {sum(finished)} were finished already.")
        write_report(grid, out)
    group.share("reported")  # a failure that is raised earlier would interrupt the report
    if failures:
        cell, cause = next(iter(failures.items()))
        raise RunError(
            f"{len(failures)} of {len(cells)} cells failed, and the same command tries only those "
            f"again. The first was {cell}: {cause}"
        )


def _plan(settings: Evaluate, config: Config, out: Path) -> tuple[Places, list[Cell]]:
    overrides = axes_of_flags(settings.overrides)
    blocks = [block | overrides for block in config.blocks]
    data_names = names_in(blocks, "data")
    places = find_places(
        names_in(blocks, "model"),
        data_names,
        models=settings.model,
        data=settings.data,
        stats=settings.stats,
        source_data=settings.source_data,
    )
    begun = stored_points(out, as_file_name(config.name))
    library = Library()
    points = points_of(blocks, partial(subject_at, places, library), begun)
    points = [p for p in points if p["model"] in places.models and p["data"] in places.data]
    if not points:
        raise InputError("the config runs none of those models on that data: give others")
    require_fine_tuned(list(dict.fromkeys(point["model"] for point in points)), places)
    if absent := [name for name in data_names if name not in places.data]:
        say(f"Leaving out {' and '.join(absent)}, for which there is no --data.")
    return places, [
        cell_at(p, places, out, settings.clean, settings.execution, library) for p in points
    ]


def _check_folders(cells: Sequence[Cell], jobs: Sequence[Job], group: DeviceGroup) -> list[bool]:
    """Returns which cells are finished. One host looks, and at many folders at once."""
    pairs = list(zip(cells, jobs, strict=True)) * group.leads
    checked = map_ahead(lambda x: x[0].workspace.check(x[1]), pairs, len(pairs), REQUESTS_AT_ONCE)
    return group.share(list(checked))[0]


def _list_cells(cells: Sequence[Cell], finished: Sequence[bool], counts: Sequence[int]) -> None:
    for cell, images, done in zip(cells, counts, finished, strict=True):
        say(f"{cell.folder}: {images:,} images" + (", finished" if done else ""))
    left = sum(images for images, done in zip(counts, finished, strict=True) if not done)
    say(
        f"{len(cells):,} cells of {sum(counts):,} images in all. {finished.count(False):,} cells "
        f"of {left:,} images are left to run."
    )


def _whole_job(jobs: Sequence[Job]) -> Job:
    each = [job.fingerprints for job in jobs]
    return Job({}, {key: digest([x[key] for x in each]) for key in each[0]})


def _describe(config: Config, cells: Sequence[Cell]) -> Grid:
    models = {cell.point["model"]: cell.plan for cell in cells}
    paper_weights = {
        name: plan.settings.model.model == paper.PUBLISHED_MODELS.get(name)
        or (name == "vit-b16" and shipped_statistics_fit(plan.checkpoint))
        for name, plan in models.items()
    }
    points = {cell.folder: cell.point for cell in cells}
    layout = (config.title, config.columns, config.each_corruption)
    return Grid(as_file_name(config.name), *layout, paper_weights, points)
