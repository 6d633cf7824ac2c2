"""`attent score`: did a run help?"""

import logging
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from attent_jax.assembly.taught import can_be_taught, sample_of
from attent_jax.commands.mask_report import report_masks
from attent_jax.commands.options import GivenLabels, Score
from attent_jax.commands.reopening import FinishedRun
from attent_jax.commands.run_features import RunFeatures
from attent_jax.commands.run_labels import RunLabels
from attent_jax.commands.runs import as_task
from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path
from attent_jax.core.progress import say
from attent_jax.core.storage import replacing
from attent_jax.data.labels.columns import Columns
from attent_jax.data.labels.label_files import LabelsFile
from attent_jax.data.labels.names import are_imagenet, display_names, fold
from attent_jax.data.labels.numbering import read_numbering
from attent_jax.engine.device_groups import all_devices
from attent_jax.engine.tasks import run_task
from attent_jax.engine.workspace import Workspace
from attent_jax.models.heads.catalogue import SIGMOIDS, SOFTMAX
from attent_jax.reports.teaching import of_the_run
from attent_jax.reports.verdict import to_label
from attent_jax.reports.verdict.answers import (
    Answer,
    Answers,
    Change,
    Comparison,
    aligned,
    read_answers,
)
from attent_jax.reports.verdict.judging import Judgement, judge
from attent_jax.reports.verdict.kept_labels import labels_for, to_keep
from attent_jax.reports.verdict.naming import names_of
from attent_jax.reports.verdict.page import (
    MOST_CARDS,
    REPORT,
    Wording,
    as_pictures,
    earlier_pictures,
    report_page,
)
from attent_jax.stored.runs import BASELINE, RESULT, RUN, STEPS
from attent_jax.stored.scores import SCORE, read_score, write_score
from attent_jax.stored.tables import read_table
from attent_jax.teaching.accuracy import Accuracy
from attent_jax.teaching.lesson import FEWEST_LABELS, MOST_LABELS, learn

log = logging.getLogger(__name__)


def score(settings: Score) -> None:
    run, given = FinishedRun(settings.run, vars(settings.moved)), settings.given
    if run.is_pixelwise:
        if settings.other or given.labels:
            raise InputError(
                "a pixel-wise run is compared with its unadapted model, by its own masks: give the "
                "run alone"
            )
        _baseline(run)
        return report_masks(run)
    other = None if settings.other is None else FinishedRun(settings.other, {})
    numbering = read_numbering(given.label_names, given.first_label)
    if given.labels is not None and not as_path(given.labels).exists():
        raise InputError(f"--labels {given.labels} does not exist: check the path")
    earlier, own = read_score(run.folder / SCORE), RunLabels(run)
    ours, of_sheet = own.answers, _labels_of_sheet(own)
    comparison = Comparison(ours, _of_other(run, other, ours) if other else _baseline(run))

    class_names, pictures = _class_names_and_pictures(run, comparison.changes)
    names, kept = names_of(comparison, class_names), earlier.get("labels", {})
    if given.labels is None:
        labels = {file: x for file, x in zip(ours.files, ours.labels, strict=True) if x}
        labels |= labels_for(comparison, kept) | of_sheet
    else:
        columns, model = Columns(given.image_column, given.label_column), run.checkpoint
        table = LabelsFile(as_path(given.labels), columns)
        classes = to_label.Classes(model.class_names, model.config.classes, _is_multi_label(run))
        of_file = to_label.read_some_labels(table, numbering, comparison, names, classes)
        kept = kept | to_keep(of_file, comparison, kept)
        labels = labels_for(comparison, kept) | of_sheet | of_file
        listed_changes = [change for change in comparison.changes if change.file not in of_sheet]
        _check_gaps(table.path, listed_changes, labels, bool(of_file))
    judgement = judge(comparison, labels, _obstacle_to_estimating(run, other), list(of_sheet))
    if earlier.get("labels_used") and "labels" not in earlier and not judgement.labels_used:
        return _leave_as_measured(run.folder, earlier, settings.other or "baseline")

    # Nobody labels an image twice.
    rows = [
        to_label.row_of(x, comparison, names) for x in comparison.changes if x.file not in of_sheet
    ]
    listed = to_label.write_list(run.folder, rows, lists := earlier.get("lists", {}))
    accuracy = _accuracy(own, labels, bool(of_sheet), given)
    on_accuracy = "" if accuracy is None else of_the_run(accuracy)
    is_teachable = _is_teachable(run)
    wording = Wording(
        other is None, on_accuracy, _next_step("RUN", given.labels and "FILE", is_teachable, labels)
    )
    steps = read_table(run.folder / STEPS, ["images"])
    with replacing(run.folder / REPORT) as file:
        file.write(report_page(comparison, judgement, names, labels, pictures, steps, wording))
    stored = judgement.as_json(settings.other or "baseline")
    stored |= {"accuracy": accuracy and accuracy.as_json()}
    stored |= {"lists": lists | {listed.path.name: listed.digest}, "labels": kept}
    write_score(run.folder / SCORE, stored)

    say(judgement.in_a_sentence(), *[on_accuracy] * bool(on_accuracy))
    say(f"The report is {run.folder / REPORT}")
    if listed.is_edited and given.labels is None and not kept:
        say(f"{listed.path} has been edited. To use its labels, give it with --labels.")
    elif judgement.basis != "exact":
        first = "the first 30 images" if len(rows) > 30 else "the images"
        which = "more images" if judgement.labels_used else first
        say(f"To narrow the gain down, label {which} in {listed.path}, and give it to --labels.")
    table_name = given.labels and shlex.quote(given.labels)
    return say(_next_step(shlex.quote(settings.run), table_name, is_teachable, labels))


def _labels_of_sheet(own: RunLabels) -> dict[str, Answer]:
    """Returns those of labels.csv, in the order of asking. Without any, no model is needed."""
    texts = own.sheet.read()
    if not any(texts.values()):
        return {}
    found, count = own.understand(texts).classes, own.run.checkpoint.config.classes
    return {
        own.files[n]: to_label.as_answer(found[x], count) for n, x in texts.items() if x in found
    }


def _accuracy(
    own: RunLabels, labels: Mapping[str, Answer], has_sheet: bool, given: GivenLabels
) -> Accuracy | None:
    """It is exact if every image has a label, and otherwise what `teach` gives as "before"."""
    if len(labels) == len(own.files):
        pairs = zip(own.answers.files, own.answers.answers, strict=True)
        share = sum(labels[file] == answer for file, answer in pairs) / len(own.answers.files)
        return Accuracy(share, share, share)
    with suppress(InputError):  # a verdict needs no statistics, which may have moved
        if has_sheet and (features := RunFeatures(own)).are_kept:
            known, sample = own.known(given), sample_of(own.run.statistics)
            if FEWEST_LABELS <= len(known.classes) <= MOST_LABELS and sample is not None:
                return learn(features.evidence(known, sample, is_kept=True)[0]).before
    return None


def _is_teachable(run: FinishedRun) -> bool:
    with suppress(InputError):  # the model may have moved
        return can_be_taught(run.checkpoint)
    return not _is_multi_label(run)


def _next_step(
    name: str, table: str | None, is_teachable: bool, labels: Mapping[str, Answer]
) -> str:
    if not is_teachable:
        return f"`attent score {name} --labels FILE` measures the gain from the list's labels."
    if len(labels) >= FEWEST_LABELS:
        name += f" --labels {table}" * bool(table)
        return f"`attent teach {name} --out MODEL` teaches the model from the labels."
    return (
        f"`attent label {name}` asks for 30 labels. They tell how accurate the model is, and "
        "`attent teach` then learns from them."
    )


def _leave_as_measured(folder: Path, earlier: Mapping[str, Any], compared_with: str) -> None:
    """An earlier release kept no labels, so its measurement cannot be made again without them."""
    if earlier["compared_with"] != compared_with:
        raise InputError(
            f"{folder / SCORE} was measured with labels, and would be replaced by a guess: give "
            "--labels, or move that file away"
        )
    say(Judgement.from_json(earlier).in_a_sentence(), f"The report is {folder / REPORT}")


def _baseline(run: FinishedRun) -> Answers:
    """Reads the source model's answers. If they were not recorded, it makes a run of them."""
    folder = run.folder / BASELINE
    if not run.settings.baseline and not (folder / RESULT).exists():
        try:
            plan = run.unadapted()
        except InputError as error:
            raise InputError(
                f"{run.folder} has no baseline, so its model and data are needed (--model, "
                f"--data): {error}"
            ) from error
        task = as_task(plan, all_devices())._replace(title="baseline")
        run_task(task, Workspace(folder, RUN), None)
    return read_answers(folder, run.result)


def _of_other(run: FinishedRun, other: FinishedRun, ours: Answers) -> Answers:
    both, results = f"{run.folder} and {other.folder}", (run.result, other.result)
    if other.is_pixelwise:
        raise InputError(f"only one of {both} has a pixel-wise head: compare models that agree")
    theirs = aligned(ours, read_answers(other.folder, other.result), results, both)
    if set(run.result["fingerprints"]["data"]) != set(other.result["fingerprints"]["data"]):
        raise InputError(
            f"{both} are runs of different images or labels, under the same names: compare runs "
            "with the same --data and --labels"
        )
    is_drawn = any(part["origin"] == "regenerated" for part in run.result["segments"])
    draws = {(x["settings"]["seed"], x["fingerprints"].get("frost")) for x in results}
    if is_drawn and len(draws) > 1:
        raise InputError(
            f"{both} are runs of different images, as their corruptions were drawn apart: compare "
            "runs with the same --seed and --frost"
        )
    is_configured_alike = _share(run, other, "model_configuration")
    if not is_configured_alike and _classes_of(run) != _classes_of(other):
        raise InputError(f"the models of {both} have different classes: compare models that agree")
    return theirs


def _share(run: FinishedRun, other: FinishedRun, fingerprint: str) -> bool:
    return run.result["fingerprints"].get(fingerprint) == other.result["fingerprints"].get(
        fingerprint
    )


def _classes_of(run: FinishedRun) -> object:
    names, config = run.checkpoint.class_names, run.checkpoint.config
    if are_imagenet(names, config.classes):
        return "ImageNet's"
    return config.head == SIGMOIDS.name, list(map(fold, display_names(names, config.classes)))


def _obstacle_to_estimating(run: FinishedRun, other: FinishedRun | None) -> str | None:
    """The estimate was fitted to photos, a softmax's confidences and a run's own source model."""
    if other and not (other.settings.method.method == "source" and _share(run, other, "weights")):
        return "the other run is not this run's unadapted model"
    if any(part["layout"] == "video" for part in run.result["segments"]):
        return "a video's frames are too alike"
    is_softmax = run.result["head"] == SOFTMAX.name
    if not (is_softmax and run.result["confidence_is_probability"]):
        return "the confidences are not those of a softmax"
    return None


def _is_multi_label(run: FinishedRun) -> bool:
    return run.result["head"] == SIGMOIDS.name


def _class_names_and_pictures(
    run: FinishedRun, changes: Sequence[Change]
) -> tuple[Sequence[str], list[str]]:
    """A verdict needs neither the model nor the data, so a run can be scored away from them."""
    names: Sequence[str] = ()
    try:
        names = display_names(run.checkpoint.class_names, run.checkpoint.config.classes)
        return names, as_pictures(run.pixels_at([x.rows[0] for x in changes[:MOST_CARDS]]))
    except InputError as error:
        if _is_multi_label(run) and not names:
            raise
        if not all(pictures := earlier_pictures(run.folder / REPORT, changes)):
            log.warning(f"the report lacks images without the run's --model and --data: {error}")
        return names, pictures


def _check_gaps(
    path: Path, changes: Sequence[Change], labels: Mapping[str, Answer], has_any: bool
) -> None:
    labelled = [n for n, change in enumerate(changes) if change.file in labels]
    if changes and not has_any:
        raise InputError(
            f"{path} labels no image: fill in its column of labels, name that "
            "column with --label-column, or leave --labels out"
        )
    if gaps := [x.file for x in changes[: max(labelled, default=0)] if x.file not in labels]:
        log.warning(
            f"{path} skips {len(gaps)} of the list's images, such as {gaps[0]}. They might go "
            "either way, which widens the interval: label the list from its top, without gaps"
        )
