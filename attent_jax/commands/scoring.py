"""Scoring a run on the host, the only place where labels are read."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np

from attent_jax.commands.smoothing import smoothed
from attent_jax.data.batches import Segment, names_of
from attent_jax.data.labels.matching import match_label_sets, match_labels
from attent_jax.data.labels.names import display_names
from attent_jax.data.streams import first_ids
from attent_jax.engine.loop import Step
from attent_jax.methods.stages.collapse import COLLAPSE_WARNING
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.heads.catalogue import head_of
from attent_jax.reports.choices import with_choice_in_words
from attent_jax.stats.measure import EACH_IMAGES_FEATURES
from attent_jax.stored.checkpoints import Tables
from attent_jax.stored.features import as_text
from attent_jax.stored.runs import EntropyShift, Prediction
from attent_jax.stored.states import Totals

log = logging.getLogger(__name__)


class Scorer:
    """Turns finished steps into the rows of a run's tables, and into totals for each segment."""

    def __init__(
        self, segments: Sequence[Segment], checkpoint: Checkpoint, smooth: float | None
    ) -> None:
        names, count = checkpoint.class_names, checkpoint.config.classes
        self._segments, self._smooth = segments, smooth
        # What is scored apart: a segment, or each part of a mixture.
        self.parts = [part for segment in segments for part in segment.parts or [segment]]
        self._first_part = [0, *accumulate(len(segment.parts) or 1 for segment in segments)]
        self._class_names = display_names(names, count)
        # Under a class mask, the model's outputs are places in the subset.
        self._classes = segments[0].dataset.class_subset or range(count)
        self._head = head_of(checkpoint)
        match: Any = match_label_sets if self._head.is_multi_label else match_labels
        matched = cache(lambda data: match(data, names, count) if data.labelled else None)
        self._to_class = [matched(part.dataset) for part in self.parts]

    def account(self, totals: Totals, step: Step, number: int) -> tuple[Totals, Tables]:
        segment, first = self._segments[step.batch.segment], self._first_part[step.batch.segment]
        totals, answers = self._answers(totals, step)
        rows, metrics = answers["predictions"], step.metrics
        counts, further = self._tally(step, rows)
        counts |= {"images": [1] * len(rows), "unanswered": [x.prediction is None for x in rows]}
        sums = {name: np.zeros((len(self.parts), *np.shape(x)[1:])) for name, x in counts.items()}
        for name, each in counts.items():
            np.add.at(sums[name], [row.segment for row in rows], each)

        of_batch: dict[str, Any] = {"skipped": metrics.get("skipped", 0)}
        of_batch["collapses"] = metrics.get("collapsed", 0)
        if of_batch["collapses"]:
            log.warning(COLLAPSE_WARNING)
        if "reconstruction" in metrics:
            of_batch["reconstruction"] = len(rows) * metrics["reconstruction"]
        if np.isfinite(shift := metrics.get("entropy_shift", np.nan)).all():
            before = (
                totals["images"][first : first + max(len(segment.parts), 1)]
                if "images" in totals
                else 0
            )
            late = len(rows) * (2 * (np.sum(before) + len(rows)) > len(segment.order))
            is_first = "seen" not in totals or not totals["seen"][first]
            of_batch |= {"seen": len(rows), "first_shift": shift * is_first}
            of_batch |= {"late": late, "late_shift": shift * late}
        for name, value in of_batch.items():
            sums[name] = np.zeros((len(self.parts), *np.shape(value)))
            sums[name][first] = value

        score = self._head.score({name: np.sum(each, axis=0) for name, each in counts.items()})
        row = {name: None if np.isnan(x) else x.item() for name, x in metrics.items() if not x.ndim}
        if metrics.get("skipped"):  # other steps that learnt nothing give NaN for these
            row |= {"loss": None, "grad_norm": None}
        row = with_choice_in_words(row)
        row |= {"step": number, "segment": first, "images": len(rows), **score}
        after = totals | {name: totals.get(name, 0) + added for name, added in sums.items()}
        if EACH_IMAGES_FEATURES in metrics:
            answers["features"] = [as_text(metrics[EACH_IMAGES_FEATURES][step.mask])]
        return after, answers | further | {"steps": [row]}

    def _tally(self, step: Step, rows: Sequence[Prediction]) -> tuple[dict[str, Any], dict]:
        """Returns each image's counts, and rows for any further tables."""
        given = [row.present or row.prediction for row in rows]
        return self._head.tally(given, [row.label for row in rows]), {}

    def _answers(self, totals: Totals, step: Step) -> tuple[Totals, dict[str, Any]]:
        """Returns the run's rows and any baseline's. The totals keep what smoothing remembers."""
        steps, number = {"predictions": step}, step.batch.segment
        every = {"predictions": step.metrics.get("probabilities")}
        if "baseline_predictions" in step.metrics:
            every["baseline"] = probabilities = step.metrics["baseline_probabilities"]
            chosen = step.metrics["baseline_predictions"][step.mask]
            answered = self._answered(step, probabilities[step.mask])
            # Probabilities that have rounded to the same number would tie.
            answers = answered.answers if self._head.is_multi_label else chosen
            steps["baseline"] = answered._replace(predictions=chosen, answers=answers)
        for table, padded in every.items():
            if (
                self._smooth
                and padded is not None
                and (moment := self._segments[number].dataset.moment)
            ):
                blank = np.zeros((len(self.parts), 3 + padded.shape[1]))
                memory = totals.get(f"smoothed_{table}", blank).copy()
                moments = list(map(moment, step.ids.tolist()))
                means, memory[number] = smoothed(
                    padded[step.mask], moments, self._smooth, memory[number]
                )
                steps[table], totals = (
                    self._answered(step, means),
                    totals | {f"smoothed_{table}": memory},
                )
        return totals, {table: self._predictions(each) for table, each in steps.items()}

    def _predictions(self, step: Step) -> list[Prediction]:
        segment, first = self._segments[step.batch.segment], self._first_part[step.batch.segment]
        parts = first + np.searchsorted(first_ids(segment.parts), step.ids, "right") - 1
        names, rows = names_of(segment, step.batch, step.ids.tolist()), []
        answers = (x.tolist() for x in (parts, step.labels, step.predictions, step.confidences))
        for name, part, label, output, confidence, answer in zip(
            names, *answers, step.answers, strict=True
        ):
            true = (
                self._head.spell_label(to_class(label))
                if (to_class := self._to_class[part])
                else None
            )
            named = (
                str(self._head.spell(answer, self._classes)) if self._head.is_multi_label else None
            )
            if math.isnan(confidence):  # the argmax would be class 0, and right now and then
                rows.append(Prediction(name, None, "", confidence, true, part))
            else:
                index = self._classes[output]
                class_name = self._class_names[index]
                rows.append(Prediction(name, index, class_name, confidence, true, part, named))
        if segment.dataset.moment is not None:
            ids = (
                step.ids - np.array(first_ids(segment.parts))[parts - first]
                if segment.parts
                else step.ids
            )
            moments = map(segment.dataset.moment, ids.tolist())
            rows = [
                row._replace(time=f"{x.seconds:.3f}") for row, x in zip(rows, moments, strict=True)
            ]
        return rows

    def _answered(self, step: Step, probabilities: np.ndarray) -> Step:
        """Returns the step with the answers that these probabilities give."""
        top = probabilities.argmax(axis=1), probabilities.max(axis=1)
        answers = self._head.answers_from(probabilities)
        return step._replace(predictions=top[0], confidences=top[1], answers=answers)

    def scores(self, totals: Totals, segment: int | None = None) -> dict[str, Any]:
        """Scores one segment, or all."""
        chosen = slice(None) if segment is None else [segment]
        sums = {name: values[chosen].sum(axis=0) for name, values in totals.items()}
        return {
            "images": int(sums["images"]),
            **self._head.score(sums),
            "reconstruction": _share(
                float(sums.get("reconstruction", math.nan)), int(sums["images"])
            ),
            "skipped_steps": int(sums["skipped"]),
            "unanswered": int(sums["unanswered"]),
            "collapses": int(sums["collapses"]),
        }


def is_sure_by_chance(predictions: Iterable[Prediction]) -> bool:
    """Returns whether the model is confident, and still right no more often than by chance.

    A shift makes a model unsure, or draws its answers onto one class. Wrong labels do neither.
    """
    answers, labels = Counter[object](), Counter[object]()
    right = confidence = 0.0
    for row in predictions:
        if row.label is not None and row.prediction is not None:
            answers[row.prediction] += 1
            labels[row.label] += 1
            right, confidence = right + (row.label == row.prediction), confidence + row.confidence
    if not (images := labels.total()):
        return False
    chance = sum(answers[label] * count for label, count in labels.items()) / images**2
    noise = 3 * math.sqrt(chance * (1 - chance) / images) + 0.01
    has_collapsed = max(answers.values()) - max(labels.values()) > 0.4 * images
    is_overconfident = (confidence - right) / images > max(0.3, 2 / math.sqrt(images))
    return right / images <= chance + noise and is_overconfident and not has_collapsed


def entropy_shifts(totals: Totals) -> Iterator[EntropyShift]:
    for place, first in np.ndenumerate(totals["first_shift"]):
        if not totals["seen"][place[0]]:  # a mixture's shift stands under its first part
            continue
        late = _share(totals["late_shift"][place].item(), totals["late"][place[0]].item())
        yield EntropyShift(place[0], place[1], place[2], float(first), late)


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole and math.isfinite(part) else None
