"""Scoring a run on the host, the only place where labels are read."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from attent_jax.data.batches import Segment, names_of
from attent_jax.data.classes import display_names, match_labels
from attent_jax.engine.checkpoints import Tables, Totals
from attent_jax.engine.loop import Step
from attent_jax.experiments.run_folder import EntropyShift, Prediction, StepRow
from attent_jax.models.checkpoint import Checkpoint


class Scorer:
    """Turns finished steps into the rows of a run's tables, and into totals for each segment."""

    def __init__(self, segments: Sequence[Segment], checkpoint: Checkpoint) -> None:
        names, count = checkpoint.class_names, checkpoint.config.classes
        self._segments = segments
        self._class_names = display_names(names, count)
        # Under a class mask, the model's outputs are places in the subset.
        self._classes = segments[0].dataset.class_subset or range(count)
        self._to_class = [
            match_labels(segment.dataset, names, count) if segment.dataset.labelled else None
            for segment in segments
        ]

    def account(self, totals: Totals, step: Step, number: int) -> tuple[Totals, Tables]:
        segment, metrics, rows = step.batch.segment, dict(step.metrics), self._predictions(step)
        sums: dict[str, Any] = {
            "images": len(rows),
            "labelled": sum(row.label is not None for row in rows),
            "wrong": sum(row.label not in (None, row.prediction) for row in rows),
            "unanswered": sum(row.prediction is None for row in rows),
            "skipped": metrics.get("skipped", 0),
        }
        if "reconstruction" in metrics:
            sums["reconstruction"] = len(rows) * metrics["reconstruction"]
        if (shift := metrics.pop("entropy_shift", None)) is not None:
            before = totals["images"][segment] if totals else 0
            late = len(rows) * (2 * (before + len(rows)) > len(self._segments[segment].order))
            sums |= {"first_shift": shift * (not before), "late_shift": shift * late, "late": late}

        after = {}
        for name, value in sums.items():
            added = np.zeros((len(self._segments), *np.shape(value)))
            added[segment] = value
            after[name] = totals.get(name, 0) + added
        error = _share(100 * sums["wrong"], sums["labelled"])
        scalars = {name: value.item() for name, value in metrics.items()}
        row = StepRow(number, segment, len(rows), error, **scalars)
        return after, {"predictions": rows, "steps": [row]}

    def _predictions(self, step: Step) -> list[Prediction]:
        to_class, rows = self._to_class[step.batch.segment], []
        names = names_of(self._segments[step.batch.segment], step.batch, step.ids.tolist())
        answers = (step.labels.tolist(), step.predictions.tolist(), step.confidences.tolist())
        for name, label, output, confidence in zip(names, *answers, strict=True):
            true = to_class(label) if to_class else None
            if math.isnan(confidence):  # the argmax would be class 0, and right now and then
                rows.append(Prediction(name, None, "", confidence, true))
            else:
                index = self._classes[output]
                rows.append(Prediction(name, index, self._class_names[index], confidence, true))
        return rows


def scores(totals: Totals, segments: int | slice = slice(None)) -> dict[str, Any]:
    """Of one segment, or of all. The error is top-1, in percent, and None without labels."""
    sums = {name: values[segments].sum().item() for name, values in totals.items()}
    return {
        "images": int(sums["images"]),
        "error": _share(100 * sums["wrong"], sums["labelled"]),
        "reconstruction": _share(sums.get("reconstruction", math.nan), sums["images"]),
        "skipped_steps": int(sums["skipped"]),
        "unanswered": int(sums["unanswered"]),
    }


def entropy_shifts(totals: Totals) -> Iterator[EntropyShift]:
    for place, first in np.ndenumerate(totals["first_shift"]):
        late = _share(totals["late_shift"][place].item(), totals["late"][place[0]].item())
        yield EntropyShift(place[0], place[1], place[2], float(first), late)


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole and math.isfinite(part) else None
