"""`attent finetune`: a source model for new classes, from pretrained weights."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from attent_jax.assembly.images import OpenedData, as_begun, check_preprocessing, open_images
from attent_jax.assembly.models import (
    given_classes,
    job_for,
    open_model,
    open_weights,
)
from attent_jax.commands.collect import collecting
from attent_jax.commands.options import Collect, Finetune
from attent_jax.commands.training import all_weights, head_only, pixel_head
from attent_jax.commands.training.groups import groups_of
from attent_jax.commands.training.model_folder import Start, on_sharing, with_new_head
from attent_jax.core.errors import InputError
from attent_jax.core.identity import FINETUNING_FIELDS, identity
from attent_jax.core.paths import as_path
from attent_jax.core.progress import say
from attent_jax.core.settings import ComputeSettings, ModelSettings
from attent_jax.data.dataset import Dataset
from attent_jax.data.labels.matching import ToClass, match_labels
from attent_jax.data.labels.numbering import own_classes
from attent_jax.engine.device_groups import all_devices
from attent_jax.engine.tasks import run_task
from attent_jax.engine.workspace import Workspace
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.load import STATISTICS_FOLDER
from attent_jax.stored.jobs import Job, read_job
from attent_jax.stored.models import MODEL
from attent_jax.stored.statistics import STATS

_MOST_CLASSES = 100_000
_FEWEST_MEASURED, _MOST_MEASURED = 1000, 50_000  # images for the statistics, if there are so many


def finetune(settings: Finetune) -> None:
    workspace = Workspace(as_path(settings.out), MODEL)
    settings = replace(settings, reading=as_begun(settings.reading, workspace.settings()))
    opened = open_images(settings.data, settings.reading, training=True)
    has_masks = opened.datasets[0].masks is not None
    start = (_start_on_masks if has_masks else _start_on_classes)(settings, opened, workspace)
    settings, group, fitting = start.settings, start.group, pixel_head if has_masks else head_only
    task = (fitting if settings.training.head_only else all_weights).as_task(start)
    task = task._replace(tensorboard=settings.tensorboard)
    worked = run_task(task, workspace, settings.execution.checkpoint_every)
    record = group.share(read_job(workspace.out / MODEL.mark, MODEL) if group.leads else None)[0]
    if not settings.training.head_only and record.get("has_statistics"):
        worked |= _collect(start, opened, workspace.out)
    if not group.leads:
        return
    if settings.training.head_only:
        fitted, details = fitting.summary(record)
        done = ("Fitted" if worked else "Already finished:") + f" {fitted}"
    else:
        done = ("Trained" if worked else "Already finished:") + f" {settings.training.steps} steps"
        details = ["To measure its accuracy, run `attent adapt` on other labelled images."]
    say(f"{done}. Use --model {workspace.out}", *details)
    if (workspace.out / STATISTICS_FOLDER).exists():
        say(on_sharing(workspace.out))


def _start_on_masks(settings: Finetune, opened: OpenedData, workspace: Workspace) -> Start:
    chosen = identity(FINETUNING_FIELDS, settings.model, settings.training, settings.reading)
    workspace.check(Job(chosen))
    return _start(settings, opened, chosen, pixel_head.starting_model(settings, opened), int, None)


def _start_on_classes(settings: Finetune, opened: OpenedData, workspace: Workspace) -> Start:
    if len(opened.datasets) > 1 or not opened.datasets[0].labelled:
        raise InputError(
            f"{settings.data} is not one labelled set: give class folders, --labels or --masks"
        )
    names, classes = _new_classes(opened.datasets[0], given_classes(settings.model))
    to_class = match_labels(opened.datasets[0], names, classes)
    settings = replace(settings, training=settings.training.for_classes(classes))
    groups = (settings.model, settings.training, settings.reading)
    chosen = identity(FINETUNING_FIELDS, *groups)
    workspace.check(Job(chosen))
    if settings.training.head_only:
        head_only.check_images(opened, to_class, names, classes)
    groups_of_images = groups_of(opened.datasets[0], settings)

    pretrained = open_weights(settings.model)
    checkpoint = with_new_head(pretrained, settings.model.model, names, classes)
    return _start(settings, opened, chosen, checkpoint, to_class, groups_of_images)


def _start(
    settings: Finetune,
    opened: OpenedData,
    chosen: dict[str, Any],
    checkpoint: Checkpoint,
    to_class: ToClass,
    groups: np.ndarray | None,
) -> Start:
    job = job_for(checkpoint, chosen, opened.fingerprints).without_paths()
    [segment], group = opened.segments_for(checkpoint), all_devices()
    return Start(
        settings, job, checkpoint, segment, check_preprocessing(segment), to_class, group, groups
    )


def _new_classes(
    dataset: Dataset, given: tuple[str, ...] | None
) -> tuple[tuple[str, ...] | None, int]:
    names, count = own_classes(dataset) if given is None else (given, len(given))
    if not 2 <= count <= _MOST_CLASSES:
        raise InputError(
            f"the data has {count} class(es): give from 2 to {_MOST_CLASSES:,}, or name them with "
            "--classes"
        )
    return names, count


def _collect(start: Start, opened: OpenedData, out: Path) -> bool:
    """Stores the trained model's statistics with it, from no more images than training took."""
    settings, plan = start.settings, start.settings.training
    most = min(max((plan.steps or 0) * plan.batch_size, _FEWEST_MEASURED), _MOST_MEASURED)
    reading = settings.reading
    if len(start.segment.order) > most:
        reading = replace(reading, limit=most, shuffle=True)
    model, folder = ModelSettings(str(out), settings.model.image_size), out / STATISTICS_FOLDER
    compute = ComputeSettings(start.images_a_forward_pass, plan.precision)
    asked = Collect(settings.data, str(folder), model=model, reading=reading, compute=compute)
    opened = replace(opened, settings=reading)
    task = collecting(asked, open_model(model), opened, start.group)
    return run_task(task, Workspace(folder, STATS), settings.execution.checkpoint_every)
