"""`attent collect`: source statistics in one streaming pass."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from attent_jax.assembly.images import OpenedData, as_begun, check_preprocessing, open_images
from attent_jax.assembly.models import (
    job_for,
    open_model,
    public_name,
    with_classes_of,
)
from attent_jax.assembly.placement import place_model
from attent_jax.assembly.statistics import identity_of
from attent_jax.commands.options import Collect
from attent_jax.core.contracts import Frozen
from attent_jax.core.errors import InputError, unknown_name
from attent_jax.core.flags import group_at
from attent_jax.core.identity import STATISTICS_FIELDS, identity
from attent_jax.core.offers import check_needs
from attent_jax.core.paths import as_path
from attent_jax.core.progress import say
from attent_jax.core.recipes import RECIPES
from attent_jax.core.settings import MethodSettings
from attent_jax.data.batches import Segment
from attent_jax.data.labels.matching import match_label_sets, match_labels
from attent_jax.engine.device_groups import DeviceGroup, all_devices
from attent_jax.engine.loop import Step, engine_for
from attent_jax.engine.tasks import Outcome, Task, run_task
from attent_jax.engine.workspace import Workspace
from attent_jax.methods.choice import choose_method
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.heads.catalogue import head_of
from attent_jax.models.parameters import layer_norms
from attent_jax.stats.early import EARLY
from attent_jax.stats.fisher import FISHER, FISHER_IMAGES
from attent_jax.stats.measure import STATISTIC_NEEDS, STATISTICS, Labels, add_batch, measuring_step
from attent_jax.stats.merging import Entry
from attent_jax.stats.pixelwise import PIXELWISE
from attent_jax.stats.sample import SAMPLE
from attent_jax.stats.statistics import Statistics
from attent_jax.stored.checkpoints import Tables
from attent_jax.stored.jobs import Job
from attent_jax.stored.states import Totals
from attent_jax.stored.statistics import STATS, load_statistics, save_statistics

log = logging.getLogger(__name__)

_ALL = (*STATISTICS, *EARLY, SAMPLE, FISHER)
_ANY = (*_ALL, *PIXELWISE)


def collect(settings: Collect) -> None:
    workspace = Workspace(as_path(settings.out), STATS)
    settings = replace(settings, reading=as_begun(settings.reading, workspace.settings()))
    workspace.check(Job(_job_settings(settings)))
    opened = open_images(settings.data, settings.reading)
    group = all_devices()
    checkpoint = open_model(settings.model)
    checkpoint = with_classes_of(opened.datasets[0], checkpoint, settings.model)
    task = collecting(settings, checkpoint, opened, group)
    worked = run_task(task, workspace, settings.execution.checkpoint_every)
    if group.leads:
        statistics = load_statistics(workspace.out)
        measured = "Measured" if worked else "Already finished:"
        say(
            f"{measured} {', '.join(statistics.entries)} on {statistics.images} images. The "
            f"statistics are in {workspace.out}"
        )
        if SAMPLE in statistics.entries:
            count = len(statistics.entries[SAMPLE].values)
            say(f"The sample holds the model's features of {count} of the images, and no pixels")


def _job_settings(settings: Collect) -> dict[str, object]:
    """Returns no paths, as statistics travel, and no batch size, as batches merge exactly."""
    unlabelled = replace(settings.reading, labels=None, label_names=None, masks=None, ignore=None)
    reading = identity(STATISTICS_FIELDS, unlabelled)
    asked = None if settings.for_ is None else sorted(_needed_by(settings.for_))
    if asked == sorted(_ALL):  # stored jobs spell `all` without the sample
        asked.remove(SAMPLE)
    job = reading | {"precision": settings.compute.precision, "note": settings.note}
    # The Fisher information is of a batch's gradient, and so does depend on its size.
    batch_size = settings.compute.batch_size if FISHER in (asked or ()) else None
    return job | {"for": asked and ",".join(asked), "batch_size": batch_size}


def collecting(
    settings: Collect, checkpoint: Checkpoint, opened: OpenedData, group: DeviceGroup
) -> Task:
    if corruption := opened.datasets[0].corruption:
        log.warning(f"{settings.data} is corrupted ({corruption}), and a source is usually clean")
    segments = opened.segments_for(checkpoint)
    asked = None if settings.for_ is None else _needed_by(settings.for_)
    names, to_classes = measurable(asked, checkpoint, segments, settings.model.model)
    if names == {FISHER}:
        segments = [replace(part, order=part.order[:FISHER_IMAGES]) for part in segments]
    preprocessing = check_preprocessing(segments[0])
    placed = place_model(
        checkpoint.config, segments, group, settings.compute, settings.execution.memory
    )
    job = job_for(checkpoint, _job_settings(settings), opened.fingerprints)

    def account(totals: Totals, step: Step, number: int) -> tuple[Totals, Tables]:
        indices = list(map(to_classes[step.batch.segment], step.labels)) if to_classes else []
        labels = Labels(indices, checkpoint.config.classes, step.mask)
        return with_step(totals, step, labels, settings.model.model), {}

    def write(folder: Path, outcome: Outcome) -> None:
        how = (
            identity_of(checkpoint),
            public_name(settings.model.model),
            preprocessing,
            settings.note,
        )
        statistics = Statistics(whole_entries_in(outcome.progress.totals), *how)
        save_statistics(statistics, folder, job.as_json())

    step = measuring_step(placed.model, names, layer_norms)
    engine = engine_for(
        (placed.model, frozenset(names)), step, group, placed.batch_size, head_of(checkpoint)
    )
    frozen, skip = Frozen(checkpoint.weights, {}), settings.reading.skip_unreadable
    return Task("collect", job, engine, lambda frozen: 0.0, frozen, segments, skip, account, write)


def entries_in(totals: Totals) -> dict[str, Entry]:
    names = sorted(totals.keys() & _ANY)
    return {name: Entry(int(totals[f"{name} images"]), totals[name]) for name in names}


def whole_entries_in(totals: Totals) -> dict[str, Entry]:
    """Leaves out a sample that lacks the first images, because an earlier release read those."""
    entries = entries_in(totals)
    if SAMPLE in entries and entries[SAMPLE].images < max(x.images for x in entries.values()):
        del entries[SAMPLE]
    return entries


def with_step(totals: Totals, step: Step, labels: Labels, model: str) -> Totals:
    """Merges the statistics that a step has measured into the totals, which checkpoints hold."""
    if not all(np.isfinite(values).all() for values in step.metrics.values()):
        raise InputError(f"--model {model} overflows: check its weights")
    measured = {name: values for name, values in step.metrics.items() if name in _ANY}
    entries = add_batch(entries_in(totals), measured, len(step.ids), labels)
    counts = {f"{name} images": np.array(entry.images) for name, entry in entries.items()}
    return totals | {name: entry.values for name, entry in entries.items()} | counts


def _settings_named(name: str) -> MethodSettings:
    """Returns the settings of a method, of a recipe, or of the drift score."""
    word = name.strip().lower()
    if word == "drift":
        return MethodSettings("source", drift="record")
    return group_at(RECIPES[word].defaults if word in RECIPES else {"method": name}, MethodSettings)


def _needed_by(methods: str) -> set[str]:
    if methods.strip().lower() == "all":
        return set(_ALL)
    choices = [choose_method(_settings_named(name)) for name in methods.split(",")]
    needs = {name for choice in choices for name in choice.to_measure}
    if not needs:
        raise InputError(f"--for {methods} needs no statistics: run `attent adapt` without them")
    if unknown := needs - set(_ANY):
        raise unknown_name("statistic", min(unknown), _ALL)
    return needs


def usual_statistics(checkpoint: Checkpoint) -> set[str]:
    """Returns all that a forward pass of this model gives."""
    lacking = {name for name, need in STATISTIC_NEEDS.items() if need not in checkpoint.offers}
    if head_of(checkpoint).is_pixelwise:
        return set(_ANY) - {FISHER, "class_means"} - lacking
    return set(_ALL) - {FISHER} - lacking


def measurable(
    asked: set[str] | None, checkpoint: Checkpoint, segments: Sequence[Segment], model: str
) -> tuple[set[str], list[Callable[[int], Any]]]:
    """Returns the statistics to measure and, for the class means, each segment's classes.

    What cannot be measured is an error if it was asked for, and is otherwise left out.
    """
    if head_of(checkpoint).is_pixelwise:  # one pass gives all that its methods and recipes read
        asked = None
    needs = {STATISTIC_NEEDS[x]: f"the statistic {x}" for x in asked or () if x in STATISTIC_NEEDS}
    check_needs(needs, checkpoint, f"--model {model}")
    names = asked or usual_statistics(checkpoint)
    if "class_means" not in names:
        return names, []
    try:
        if not all(segment.dataset.labelled for segment in segments):
            raise InputError("the class means need labels: give class folders, or --labels")
        own = (checkpoint.class_names, checkpoint.config.classes)
        match: Any = match_label_sets if head_of(checkpoint).is_multi_label else match_labels
        return names, [match(segment.dataset, *own) for segment in segments]
    except InputError as error:
        if asked:
            raise
        say(f"Leaving out what only CFA uses, because {error}")
        return names - {"class_means"}, []
