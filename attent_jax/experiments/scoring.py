"""Scoring a run on the host, the only place where labels are seen."""

import math
from collections import Counter
from collections.abc import Sequence

from attent_jax.data.batches import Segment
from attent_jax.data.classes import display_names, match_labels
from attent_jax.engine.loop import Step
from attent_jax.experiments.run_folder import Prediction, StepRow
from attent_jax.models.checkpoint import Checkpoint


class Scorer:
    """Turns finished steps into the rows of a run's tables, and keeps count of the errors."""

    def __init__(self, segments: Sequence[Segment], checkpoint: Checkpoint) -> None:
        names, count = checkpoint.class_names, checkpoint.config.classes
        self._class_names = display_names(names, count)
        # Under a class mask, the model's outputs are places in the subset.
        self._classes = segments[0].dataset.class_subset or range(count)
        self._to_class = [
            match_labels(segment.dataset, names, count) if segment.dataset.labelled else None
            for segment in segments
        ]
        self._steps = 0
        self._labelled: Counter[int] = Counter()
        self._wrong: Counter[int] = Counter()
        self.images: Counter[int] = Counter()  # by segment
        self.skipped_steps = 0
        self.unanswered = 0

    def score(self, step: Step) -> tuple[list[Prediction], StepRow]:
        batch, to_class = step.batch, self._to_class[step.batch.segment]
        rows = []
        for name, label, output, confidence in zip(
            batch.names, batch.labels, step.predictions, step.confidences.tolist(), strict=True
        ):
            true = to_class(label) if to_class else None
            if math.isnan(confidence):  # the argmax would be class 0, and right now and then
                rows.append(Prediction(name, None, "", confidence, true))
                self.unanswered += 1
            else:
                predicted = self._classes[output]
                rows.append(
                    Prediction(name, predicted, self._class_names[predicted], confidence, true)
                )

        labelled = len(rows) if to_class else 0
        wrong = sum(row.label not in (None, row.prediction) for row in rows)
        metrics = {name: value.item() for name, value in step.metrics.items()}
        self._steps += 1
        self._labelled[batch.segment] += labelled
        self._wrong[batch.segment] += wrong
        self.images[batch.segment] += len(rows)
        self.skipped_steps += metrics.get("skipped", 0)
        error = _percent(wrong, labelled)
        return rows, StepRow(self._steps, batch.segment, len(rows), error, **metrics)

    def error(self, segment: int | None = None) -> float | None:
        """Top-1 error in percent, of one segment or of all. None without labels."""
        if segment is None:
            return _percent(self._wrong.total(), self._labelled.total())
        return _percent(self._wrong[segment], self._labelled[segment])


def _percent(part: int, whole: int) -> float | None:
    return 100 * part / whole if whole else None
