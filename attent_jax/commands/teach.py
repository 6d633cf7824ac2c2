"""`attent teach`: a model with a new head, from a run and a few of its labels."""

import logging
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from attent_jax.assembly.models import public_name
from attent_jax.assembly.taught import (
    check_teachable,
    lasting_names,
    no_sample,
    sample_of,
    with_taught_head,
)
from attent_jax.commands.mask_teaching import teach_from_masks
from attent_jax.commands.options import Teach
from attent_jax.commands.reopening import FinishedRun
from attent_jax.commands.run_features import RunFeatures
from attent_jax.commands.run_labels import KnownLabels, RunLabels
from attent_jax.commands.training.head_only import of_the_head
from attent_jax.commands.training.model_folder import (
    on_sharing,
    write_checkpoint,
    write_taught_statistics,
)
from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path
from attent_jax.core.progress import say
from attent_jax.core.storage import check_unused, staged
from attent_jax.data.labels.new_classes import spellings
from attent_jax.methods.stages.known_shifts import KNOWN_SHIFTS, left_alone
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.heads.linear import Linear
from attent_jax.models.load import load_checkpoint
from attent_jax.models.parameters import layer_norms
from attent_jax.reports import teaching as reporting
from attent_jax.reports.verdict.answers import read_answers
from attent_jax.stats.merging import Entry
from attent_jax.stats.statistics import Statistics
from attent_jax.stored.features import read_shifts
from attent_jax.stored.runs import BASELINE, PREDICTIONS
from attent_jax.stored.teaching import TEACHING, write_teaching
from attent_jax.teaching.lesson import FEWEST_LABELS, MOST_LABELS, Evidence, Lesson, did_harm, learn
from attent_jax.teaching.seen import Seen

log = logging.getLogger(__name__)

_MOST_COMPARED = 48  # labelled images that go through the source model, to judge the adapting


def teach(settings: Teach) -> None:
    check_unused(out := as_path(settings.out))
    run = FinishedRun(settings.run, vars(settings.moved) | {"stats": settings.stats})
    if run.is_pixelwise:
        return teach_from_masks(run, settings, out)
    if settings.masks is not None or settings.ignore is not None:
        raise InputError("--masks and --ignore are for a pixel-wise head: give --labels")
    check_teachable(run.checkpoint, "use `attent finetune`")
    labels = RunLabels(run)
    known, features = _known_labels(labels, settings), RunFeatures(labels)
    if (sample := sample_of(statistics := run.statistics)) is None or statistics is None:
        raise no_sample("--stats")

    adaptation = _judge_adaptation(labels, features, known)
    is_kept = features.are_kept and (adaptation == "kept" or not run.has_adapted)
    evidence, classes = features.evidence(known, sample, is_kept)
    if run.settings.smooth or (run.has_adapted and not adaptation):
        # The taught model is judged without these, so the old one must be too.
        evidence = evidence._replace(answers=evidence.pool.logits.argmax(axis=1))
    lesson = learn(evidence)
    taught = _taught_checkpoint(run, lesson, classes, known)
    record = _record(run, evidence, lesson, taught, known) | {"adaptation": adaptation}
    record |= {"images": len(labels.files)}
    record |= {"helped": reporting.has_helped(record)}
    record |= {"more_labels_are_worth_it": reporting.needs_more_labels(record)}

    shifts = read_shifts(run.folder) if adaptation else {}
    if shifts and adaptation == "dropped":
        shifts = left_alone(shifts, layer_norms(run.checkpoint.weights))
    # A fixed camera's shift needs that camera's past, and each fresh start forgets those before it.
    starts = sum(part.get("reset", True) for part in run.result["segments"])
    record |= {"knows_the_shift": bool(shifts) and starts == 1}
    with staged(out, last=TEACHING) as folder:
        write_checkpoint(taught, folder, {"source_model": record["source_model"]})
        _write_statistics(statistics, sample, shifts, folder)
        write_teaching(folder, record)
    say(*reporting.on_teaching(record, shlex.quote(settings.run)))
    return say(f"Use --model {out}", on_sharing(out))


def _known_labels(labels: RunLabels, settings: Teach) -> KnownLabels:
    """The data's own labels count only where the user has asked for none and has given none."""
    known = labels.known(settings.given)
    if not known.asked:
        known = known._replace(classes=dict(list(labels.of_the_data().items())[:MOST_LABELS]))
    if not FEWEST_LABELS <= len(known.classes) <= MOST_LABELS:
        more = f"give more with `attent label {shlex.quote(settings.run)}`, or with --labels"
        raise InputError(
            f"{settings.run} has {reporting.counted(len(known.classes), 'label')}, and teaching "
            f"takes {FEWEST_LABELS} to {MOST_LABELS:,}: "
            + (more if len(known.classes) < FEWEST_LABELS else "use `attent finetune --head-only`")
        )
    return known


def _judge_adaptation(labels: RunLabels, features: RunFeatures, known: KnownLabels) -> str | None:
    """Returns "kept" or "dropped" for what `auto` did, and None if it did nothing."""
    run = labels.run
    if not (run.settings.method.drift == "auto" and run.has_adapted and features.are_kept):
        return None
    images = [image for image in known.classes if image in features.rows]
    if (run.folder / BASELINE / PREDICTIONS).exists():
        baseline = read_answers(run.folder / BASELINE, run.result).answers
        unadapted = np.array([int(baseline[features.rows[image]] or -1) for image in images])
    else:
        try:
            source = features.of_the_source(images := images[:_MOST_COMPARED])
        except InputError as error:
            log.warning(f"what `auto` did is kept unchecked, without the run's images: {error}")
            return "kept"
        unadapted = features.answers_from(source)
    classes = np.array([known.classes[image] for image in images])
    return "dropped" if did_harm(features.answers(images), unadapted, classes) else "kept"


def _taught_checkpoint(
    run: FinishedRun, lesson: Lesson, classes: list[int], known: KnownLabels
) -> Checkpoint:
    source = run.checkpoint
    own = [each for each in classes if each < source.config.classes]
    head = lesson.change.head(*(np.asarray(part)[..., own] for part in Linear.of(source.weights)))
    names = source.class_names
    if classes != list(range(source.config.classes)):
        every = (*lasting_names(source), *known.new_names)
        names = tuple(every[each] for each in classes)
    return replace(with_taught_head(source, *head, names), resize=run.resize or source.resize)


def _record(
    run: FinishedRun, evidence: Evidence, lesson: Lesson, taught: Checkpoint, known: KnownLabels
) -> dict[str, Any]:
    answers = lesson.change.logits(evidence.pool).argmax(axis=1)
    kept = lesson.change.logits(evidence.source).argmax(axis=1) == evidence.source.logits.argmax(
        axis=1
    )
    return {
        "before": lesson.before.as_json(),
        "after": lesson.after.accuracy.as_json(),
        "labels": len(evidence.labels.places),
        "classes_in_use": len(np.union1d(answers, evidence.labels.classes)),
        "new_classes": known.new_names,
        **reporting.described(lesson.after, spellings(taught.class_names, taught.config.classes)),
        "sample_answers_kept": round(100 * float(kept.mean()), 1),
        "source_model": public_name(run.settings.model.model),
        "source_weights": run.checkpoint.fingerprint,
    }


def _write_statistics(
    source: Statistics, sample: np.ndarray, shifts: Mapping[str, np.ndarray], folder: Path
) -> None:
    """All that comes before the head still holds. The rest is made anew from the sample."""
    head = Linear.of(load_checkpoint(str(folder)).weights)
    answers = Seen.under(sample, *head).logits.argmax(axis=1)
    entries = of_the_head(head.as_weights(), sample, answers)
    entries |= {name: Entry(0, shifts[name]) for name in KNOWN_SHIFTS if shifts}
    write_taught_statistics(source, entries, folder)
