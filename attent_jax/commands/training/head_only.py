"""`finetune --head-only`: one pass for the features and the statistics, then a linear head."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from attent_jax.assembly.images import OpenedData
from attent_jax.assembly.placement import place_model
from attent_jax.assembly.statistics import identity_of
from attent_jax.commands.collect import entries_in, usual_statistics, with_step
from attent_jax.commands.training.model_folder import Start, write_model, write_statistics
from attent_jax.core.contracts import Frozen, Outputs, Weights
from attent_jax.core.errors import InputError
from attent_jax.core.rows import Rows
from attent_jax.core.settings import ComputeSettings
from attent_jax.data.batches import stream_order
from attent_jax.data.labels.matching import ToClass
from attent_jax.data.labels.new_classes import spellings
from attent_jax.engine.loop import Step, engine_for
from attent_jax.engine.tasks import Outcome, Task
from attent_jax.methods.linear_head import FEWEST_A_CLASS, fit_head
from attent_jax.models.heads.catalogue import SOFTMAX, head_of
from attent_jax.models.heads.linear import Linear
from attent_jax.models.parameters import layer_norms
from attent_jax.reports import teaching as reporting
from attent_jax.stats.measure import (
    EACH_IMAGES_FEATURES,
    OF_THE_HEAD,
    STATISTICS,
    Labels,
    add_batch,
    measuring_step,
)
from attent_jax.stats.merging import Entry
from attent_jax.stats.statistics import Statistics
from attent_jax.stored.checkpoints import Tables
from attent_jax.stored.states import Totals
from attent_jax.teaching.accuracy import of_a_test

MOST_IMAGES = 100_000  # whose features are held in memory, and in each checkpoint


def check_images(
    opened: OpenedData, to_class: ToClass, names: Sequence[str] | None, classes: int
) -> None:
    [dataset], reading = opened.datasets, opened.settings
    if (count := min(dataset.size, reading.limit or dataset.size)) > MOST_IMAGES:
        raise InputError(
            f"--head-only takes up to {MOST_IMAGES:,} images, and the data has {count:,}: give "
            f"--limit {MOST_IMAGES}"
        )
    order = stream_order(
        dataset.size, shuffle=reading.shuffle, seed=reading.seed, limit=reading.limit
    )
    labels = [to_class(record.label) for record in dataset.records(sorted(order.tolist()))]
    _refuse_rare_classes(labels, names, classes, ", or raise --limit" * (count < dataset.size))


def _refuse_rare_classes(labels: Any, names: Sequence[str] | None, classes: int, fix: str) -> None:
    counts = np.bincount(labels, minlength=classes)
    if rare := np.flatnonzero(counts < FEWEST_A_CLASS).tolist():
        name = repr(names[rare[0]]) if names else rare[0]
        others = f" ({len(rare) - 1} more have too few)" * (len(rare) > 1)
        raise InputError(
            f"the class {name} has {counts[rare[0]]} image(s), and fitting and testing a head "
            f"takes {FEWEST_A_CLASS} of each{others}: add images or leave the class out{fix}"
        )


def as_task(start: Start) -> Task:
    settings, checkpoint = start.settings, start.checkpoint

    def account(totals: Totals, step: Step, number: int) -> tuple[Totals, Tables]:
        features = {f"features of step {number}": step.metrics[EACH_IMAGES_FEATURES][step.mask]}
        labels = [start.to_class(label) for label in step.labels.tolist()]
        tables = {"labels": labels, "ids": step.ids.tolist()}
        return with_step(totals, step, Labels(), settings.model.model) | features, tables

    def write(folder: Path, outcome: Outcome) -> None:
        totals, steps = outcome.progress.totals, range(1, outcome.progress.steps + 1)
        features = np.concatenate([totals[f"features of step {number}"] for number in steps])
        labels, classes = np.array(list(outcome.rows("labels"))), checkpoint.config.classes
        _refuse_rare_classes(labels, checkpoint.class_names, classes, ", in another --out")
        groups = None if start.groups is None else start.groups[list(outcome.rows("ids"))]
        if groups is not None and len(set(groups)) < 2:
            raise InputError("the images that were read are of one group: raise --limit")
        fit = fit_head(features, labels, settings.reading.seed, groups)
        test = of_a_test(fit.probabilities, labels[fit.held_out], groups)
        head = Linear(jnp.asarray(fit.kernel), jnp.asarray(fit.bias)).as_weights()
        described: dict[str, Any] = {
            "images": len(labels),
            "classes": classes,
            "penalty": fit.penalty,
        }
        described |= {
            "held_out_images": len(fit.held_out),
            "held_out_accuracy": 100 * test.accuracy.value,
        }
        described |= {"held_out_groups": None if groups is None else len(set(groups))}
        described |= {"interval": test.accuracy.as_json()["interval"]}
        described |= reporting.described(test, spellings(checkpoint.class_names, classes))
        write_model(start, checkpoint.weights | head, outcome, folder, head=described)

        write_measured(start, entries_in(totals) | of_the_head(head, features, labels), folder)

    return measuring_task(start, account, write)


def write_measured(start: Start, entries: dict[str, Entry], folder: Path) -> None:
    statistics = Statistics(entries, identity_of(start.checkpoint), "", start.preprocessing)
    write_statistics(statistics, folder, start.job.as_json())


def measuring_task(start: Start, account: Callable, write: Callable) -> Task:
    """Returns one pass of the frozen model, whose steps give the statistics and the features."""
    settings, checkpoint, group = start.settings, start.checkpoint, start.group
    compute = ComputeSettings(start.images_a_forward_pass, settings.training.precision)
    placed = place_model(
        checkpoint.config, [start.segment], group, compute, settings.execution.memory
    )
    names = frozenset({*usual_statistics(checkpoint), EACH_IMAGES_FEATURES})
    step = measuring_step(placed.model, names, layer_norms)
    engine = engine_for((placed.model, names), step, group, placed.batch_size, head_of(checkpoint))
    frozen, skip = Frozen(checkpoint.weights, {}), settings.reading.skip_unreadable
    segments = [start.segment]
    return Task(
        "features", start.job, engine, lambda _: 0.0, frozen, segments, skip, account, write
    )


def of_the_head(
    head: Weights, features: Float[np.ndarray, "images width"], labels: Int[np.ndarray, "images"]
) -> dict[str, Entry]:
    """Returns the statistics that depend on the head, for which the features are enough."""
    given, every_row = jnp.asarray(features), np.ones(len(labels), bool)
    outputs, rows = Outputs(Linear.of(head).logits(given), given), Rows(jnp.asarray(every_row))
    names = sorted(OF_THE_HEAD & STATISTICS.keys())
    measured = {name: STATISTICS[name].on_devices(outputs, rows, SOFTMAX) for name in names}
    known = Labels(labels.tolist(), len(Linear.of(head).bias), every_row)
    return add_batch({}, jax.device_get(measured), len(labels), known)


def summary(record: Mapping[str, Any]) -> tuple[str, list[str]]:
    """Returns what was fitted, and further lines. An earlier release stored less."""
    head = record["head"]
    groups = f", by fits that had not seen their group of the {head.get('held_out_groups')}"
    tested = groups if head.get("held_out_groups") else " that were first held out"
    fitted = (
        "a head for {classes} classes on {images} images. Its accuracy was "
        "{held_out_accuracy:.1f} % on {held_out_images} of them"
    ).format_map(head)
    if "interval" not in head:
        return fitted + tested, []
    interval = "The 90 % interval of that accuracy is {:.0f} to {:.0f}.".format(*head["interval"])
    return fitted + tested, [interval, *reporting.on_mistakes(head)]
