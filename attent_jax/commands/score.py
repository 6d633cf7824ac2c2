"""`attent score`: did a run help?"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attent_jax.commands.options import Score
from attent_jax.commands.reopening import FinishedRun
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
from attent_jax.reports.verdict.naming import names_of, word_for_neither
from attent_jax.reports.verdict.page import (
    MOST_CARDS,
    REPORT,
    as_pictures,
    earlier_pictures,
    report_page,
)
from attent_jax.stored.runs import BASELINE, RESULT, RUN, STEPS
from attent_jax.stored.scores import SCORE, read_score, write_score
from attent_jax.stored.tables import read_table

log = logging.getLogger(__name__)


def score(settings: Score) -> None:
    moved = {name: getattr(settings, name) for name in ("data", "model", "classes")}
    run = FinishedRun(settings.run, moved)
    other = None if settings.other is None else FinishedRun(settings.other, {})
    numbering = read_numbering(settings.label_names, settings.first_label)
    if settings.labels is not None and not as_path(settings.labels).exists():
        raise InputError(f"--labels {settings.labels} does not exist: check the path")
    earlier = read_score(run.folder / SCORE)
    ours = read_answers(run.folder, run.result)
    comparison = Comparison(ours, _of_other(run, other, ours) if other else _baseline(run))

    class_names, pictures = _class_names_and_pictures(run, comparison.changes)
    names, kept = names_of(comparison, class_names), earlier.get("labels", {})
    if settings.labels is None:
        own = {file: x for file, x in zip(ours.files, ours.labels, strict=True) if x}
        labels = labels_for(comparison, kept) if kept else own
    else:
        columns, model = Columns(settings.image_column, settings.label_column), run.checkpoint
        table = LabelsFile(as_path(settings.labels), columns)
        classes = to_label.Classes(model.class_names, model.config.classes, _is_multi_label(run))
        labels = to_label.read_some_labels(table, numbering, comparison, names, classes)
        _check_gaps(table.path, comparison.changes, labels)
        kept = to_keep(labels, comparison, kept)
    judgement = judge(comparison, labels, _obstacle_to_estimating(run, other))
    if earlier.get("labels_used") and "labels" not in earlier and not judgement.labels_used:
        return _leave_as_measured(run.folder, earlier, settings.other or "baseline")

    texts = {
        "title": f"This run, compared with {'another run' if other else 'the unadapted model'}",
        "ours": "this run",
        "baseline": "other run" if other else "unadapted",
        "neither": word_for_neither(class_names or list(names.values())),
    }
    steps = read_table(run.folder / STEPS, ["images"])
    page = report_page(comparison, judgement, names, labels, pictures, steps, texts)
    rows = [to_label.row_of(change, comparison, names) for change in comparison.changes]
    listed = to_label.write_list(run.folder, rows, lists := earlier.get("lists", {}))
    with replacing(run.folder / REPORT) as file:
        file.write(page)
    remembered = {"lists": lists | {listed.path.name: listed.digest}, "labels": kept}
    write_score(run.folder / SCORE, judgement.as_json(settings.other or "baseline") | remembered)

    say(judgement.in_a_sentence(), f"The report is {run.folder / REPORT}")
    if listed.is_edited and settings.labels is None and not kept:
        say(f"{listed.path} has been edited. To use its labels, give it with --labels.")
    elif judgement.basis != "exact":
        first = "the first 30 images" if len(rows) > 30 else "the changed images"
        which = "more images" if judgement.labels_used else first
        say(f"To narrow it down, label {which} there or in {listed.path}, and give it to --labels.")
    return None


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


def _check_gaps(path: Path, changes: Sequence[Change], labels: Mapping[str, Answer]) -> None:
    labelled = [n for n, change in enumerate(changes) if change.file in labels]
    if changes and not labelled:
        raise InputError(
            f"{path} labels no image whose answer changed: fill in its column of labels, name that "
            "column with --label-column, or leave --labels out"
        )
    if gaps := [x.file for x in changes[: max(labelled, default=0)] if x.file not in labels]:
        log.warning(
            f"{path} skips {len(gaps)} of the list's images, such as {gaps[0]}. They might go "
            "either way, which widens the interval: label the list from its top, without gaps"
        )
