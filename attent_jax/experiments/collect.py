"""`attent collect`: source statistics in one streaming pass."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from attent_jax.core.contracts import Frozen
from attent_jax.core.errors import InputError
from attent_jax.core.settings import (
    ComputeSettings,
    DataSettings,
    ExecutionSettings,
    MethodSettings,
    ModelSettings,
    required,
    setting,
)
from attent_jax.core.storage import check_unused, local_path, staged
from attent_jax.data.batches import Segment
from attent_jax.data.classes import match_labels
from attent_jax.experiments.inputs import (
    check_preprocessing,
    identity_of,
    open_images,
    open_model,
    require_head,
)
from attent_jax.experiments.running import Tally, plan_run, run_plan
from attent_jax.methods.catalogue import choose_method
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.stats.measure import STATISTICS, Labels, add_batch, measuring_step
from attent_jax.stats.merging import Entry
from attent_jax.stats.statistics import MANIFEST, Statistics, save_statistics

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Collect:
    """Measure a model's statistics on the data that it was trained on."""

    data: str = required("clean images like the training set's; only CFA needs labels", "DIR")
    out: str = required("a new folder for the statistics", "STATS")
    for_: str | None = setting(None, "measure only what these need, such as attent,cfa", "METHODS")
    note: str = setting("", "a remark to store with them", "TEXT")
    model: ModelSettings = ModelSettings()
    reading: DataSettings = DataSettings()
    compute: ComputeSettings = ComputeSettings()
    execution: ExecutionSettings = ExecutionSettings()


def collect(settings: Collect) -> None:
    asked = None if settings.for_ is None else _needed_by(settings.for_)
    out = local_path(settings.out)
    check_unused(out)
    opened = open_images(settings.data, settings.reading)
    if corruption := opened.datasets[0].corruption:
        log.warning(
            "%s is corrupted (%s), and a source is usually clean", settings.data, corruption
        )
    with staged(out, last=MANIFEST) as folder:
        checkpoint = open_model(settings.model)
        segments = opened.segments(checkpoint.config.image_size, checkpoint.resize)
        names, to_classes = _measurable(asked, checkpoint, segments, settings.model.model)
        preprocessing = check_preprocessing(segments[0])
        plan = plan_run(checkpoint.config, segments, settings.compute, settings.execution)
        entries: dict[str, Entry] = {}
        tally = Tally()
        for step in run_plan(
            "collect",
            plan,
            lambda frozen: None,
            measuring_step(plan.model, names),
            Frozen(checkpoint.weights, {}),
            tally,
            skip_unreadable=settings.reading.skip_unreadable,
        ):
            if not all(np.isfinite(values).all() for values in step.metrics.values()):
                raise InputError(f"--model {settings.model.model} overflows: check its weights")
            indices = (
                list(map(to_classes[step.batch.segment], step.batch.labels)) if to_classes else []
            )
            labels = Labels(indices, checkpoint.config.classes)
            entries = add_batch(entries, step.metrics, len(step.predictions), labels)
        statistics = Statistics(
            entries, identity_of(checkpoint), settings.model.model, preprocessing, settings.note
        )
        save_statistics(statistics, folder)
    print(f"Measured {', '.join(entries)} on {tally.images} images. The statistics are in {out}")


def _needed_by(methods: str) -> set[str]:
    choices = [choose_method(MethodSettings(method)) for method in methods.split(",")]
    needs = {name for choice in choices for name in choice.needs}
    if not needs:
        raise InputError(f"--for {methods} needs no statistics: run `attent adapt` without them")
    return needs


def _measurable(
    asked: set[str] | None, checkpoint: Checkpoint, segments: Sequence[Segment], model: str
) -> tuple[set[str], list[Callable[[int], int]]]:
    """The statistics to measure and, if the class means are among them, each segment's classes.

    What cannot be measured is an error if it was asked for, and is otherwise left out.
    """
    names, of_classes = asked or set(STATISTICS), {"prediction_entropy", "class_means"}
    if asked and asked & of_classes:
        require_head(checkpoint, model)
    if not checkpoint.has_head:
        return names - of_classes, []
    if "class_means" not in names:
        return names, []
    try:
        if not all(segment.dataset.labelled for segment in segments):
            raise InputError("the class means need labels: give class folders, or --labels")
        own = (checkpoint.class_names, checkpoint.config.classes)
        return names, [match_labels(segment.dataset, *own) for segment in segments]
    except InputError as error:
        if asked:
            raise
        print(f"Leaving out what only CFA uses, because {error}")
        return names - {"class_means"}, []
