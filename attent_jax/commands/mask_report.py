"""`attent score` under a pixel-wise head: the run's masks beside the unadapted model's."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from attent_jax.commands.reopening import FinishedRun
from attent_jax.core.progress import say
from attent_jax.core.storage import replacing
from attent_jax.data.labels.names import display_names
from attent_jax.data.masks import Mask, Masks
from attent_jax.data.streams import first_ids
from attent_jax.models.heads.pixels import confusion
from attent_jax.reports.segmentation import Frame, Summary, report_page
from attent_jax.reports.verdict.page import REPORT
from attent_jax.stored.runs import BASELINE, PREDICTIONS, read_result
from attent_jax.stored.tables import read_table

_FRAMES_SHOWN = 12


def report_masks(run: FinishedRun) -> None:
    """The baseline must be there."""
    table = read_table(run.folder / PREDICTIONS, ["file", "mask"])
    summary = _by_true_masks(run) if run.result["class_iou"] else _by_changes(run, table["mask"])
    page = report_page(summary, _frames(run, table["file"], table["mask"]))
    with replacing(run.folder / REPORT) as file:
        file.write(page)
    say(summary.sentence, f"The report is {run.folder / REPORT}")


def _both(folder: Path, name: str) -> list[Mask]:
    """Returns a frame's mask from the unadapted model, and then the run's."""
    masks = Masks([folder / BASELINE / name, folder / name])
    return [mask for index in (0, 1) if (mask := masks.load(index)) is not None]


def _by_true_masks(run: FinishedRun) -> Summary:
    before, after = read_result(run.folder / BASELINE), run.result
    gain, pairs = after["mean_iou"] - before["mean_iou"], (before["class_iou"], after["class_iou"])
    sentence = (
        f"The mean IoU is {after['mean_iou']:.1f} %, and the unadapted model's is "
        f"{before['mean_iou']:.1f} %: a change of {gain:+.1f} points over {after['images']} frames."
    )
    classes = [(old["name"], old["iou"], new["iou"]) for old, new in zip(*pairs, strict=True)]
    return Summary(gain, sentence, "Each class's IoU, in percent.", classes)


def _by_changes(run: FinishedRun, masks: Sequence[str]) -> Summary:
    names = display_names(run.checkpoint.class_names, count := run.checkpoint.config.classes)
    moved = np.zeros((count, count + 1))
    for before, after in (_both(run.folder, name) for name in masks):
        moved += confusion(before, after, count)
    moved *= 100 / max(float(moved.sum()), 1)
    sentence = (
        f"Adapting changed {100 - np.trace(moved):.1f} % of the pixels. Without true masks there "
        "is no score, so judge by the overlays."
    )
    shares = zip(names, moved.sum(axis=1), moved.sum(axis=0), strict=False)
    classes = [row if any(row[1:]) else (row[0], None, None) for row in shares]
    return Summary(None, sentence, "Each class's share of the pixels, in percent.", classes)


def _frames(run: FinishedRun, files: Sequence[str], masks: Sequence[str]) -> Iterator[Frame]:
    rows = np.unique(np.linspace(0, len(files) - 1, _FRAMES_SHOWN).astype(int)).tolist()
    for row, pixels in zip(rows, run.pixels_at(rows), strict=True):
        segment, index = run.place_of(row)
        if segment.parts:  # a mixture
            starts = first_ids(segment.parts)
            part = int(np.searchsorted(starts, index, "right")) - 1
            segment, index = segment.parts[part], index - starts[part]
        shown = dict(zip(("Unadapted", "Adapted"), _both(run.folder, masks[row]), strict=True))
        if segment.dataset.masks and (true := segment.dataset.masks.load(index)) is not None:
            shown["True mask"] = true
        corruption = segment.pipeline.corruption
        if pixels is not None:
            yield Frame(files[row] + f" under {corruption}" * bool(corruption), pixels, shown)
