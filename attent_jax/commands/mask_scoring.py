"""Scoring a pixel-wise run: a mask for each frame, and one confusion matrix for each segment."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from attent_jax.assembly.masks import check_masks
from attent_jax.commands.scoring import Scorer
from attent_jax.data.batches import Segment, Target
from attent_jax.data.decode import size_of
from attent_jax.data.streams import first_ids
from attent_jax.engine.loop import Step
from attent_jax.methods.recording import FRAME_SIZES
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.heads.pixels import class_ious, confusion, mask_from
from attent_jax.stored.masks import as_png_text
from attent_jax.stored.runs import Prediction
from attent_jax.stored.states import Totals


def with_sizes(segment: Segment) -> Segment:
    """Sends each frame's own size along, as the host that writes its mask may not have read it."""
    turns = segment.pipeline.apply_exif
    sizes = Target(lambda record: np.array(size_of(record.image, turns)), np.zeros(2, np.int32))
    return replace(segment, target=sizes)


class MaskScorer(Scorer):
    def __init__(self, segments: Sequence[Segment], checkpoint: Checkpoint) -> None:
        super().__init__(segments, checkpoint, smooth=None)
        for part in {x.dataset: x for x in self.parts if x.dataset.masks}.values():
            check_masks(part, checkpoint.config.classes, checkpoint.class_names)

    def _tally(self, step: Step, rows: Sequence[Prediction]) -> tuple[dict[str, Any], dict]:
        number, classes, matrices, files = step.batch.segment, len(self._classes), [], []
        starts, first = first_ids(self._segments[number].parts), self._first_part[number]
        frames = (step.metrics[name][step.mask] for name in ("probabilities", FRAME_SIZES))
        for row, index, probabilities, size in zip(rows, step.ids.tolist(), *frames, strict=True):
            answer, masks = mask_from(probabilities, size), self.parts[row.segment].dataset.masks
            true = masks.load(index - starts[row.segment - first]) if masks else None
            matrices.append(confusion(true, answer, classes))
            files.append((f"{row.segment}/" * (len(self.parts) > 1), row.file, as_png_text(answer)))
        return {"confusion": matrices}, {"masks": files}

    def scores(self, totals: Totals, segment: int | None = None) -> dict[str, Any]:
        matrix = (
            totals["confusion"].sum(axis=0) if segment is None else totals["confusion"][segment]
        )
        ious = zip(self._class_names, class_ious(matrix), strict=True)
        each = [{"name": name, "iou": iou} for name, iou in ious] if matrix.any() else None
        return super().scores(totals, segment) | {"class_iou": each}
