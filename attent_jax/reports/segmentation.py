"""`report.html` of a pixel-wise run: one file with no script, in which users' text is escaped."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import NamedTuple

import cv2
import numpy as np

from attent_jax.data.masks import Mask
from attent_jax.reports.verdict.page import Pixels, as_url
from attent_jax.stored.masks import PALETTE

_SIDE, _NOTICEABLE = 480, 0.5  # pixels of a picture; points of mean IoU


class Frame(NamedTuple):
    name: str
    pixels: Pixels  # as the model saw them
    masks: Mapping[str, Mask]  # by their captions


class Summary(NamedTuple):
    gain: float | None  # in points of mean IoU, if there are true masks
    sentence: str
    measure: str  # what the classes' figures are
    classes: Sequence[tuple[str, float | None, float | None]]  # each one's name, before and after


def overlaid(pixels: Pixels, mask: Mask) -> Pixels:
    colours = cv2.resize(PALETTE[mask], pixels.shape[1::-1], interpolation=cv2.INTER_AREA)
    return (0.45 * pixels + 0.55 * colours).astype(np.uint8)


def _frame(frame: Frame) -> str:
    pictures = {"Frame": frame.pixels} | {
        x: overlaid(frame.pixels, m) for x, m in frame.masks.items()
    }
    figures = "".join(
        f'<figure><img src="{as_url(pixels, _SIDE)}" alt="{caption}">'
        f'<figcaption class="note">{caption}</figcaption></figure>'
        for caption, pixels in pictures.items()
    )
    return f'<h3>{escape(frame.name)}</h3><div class="frame">{figures}</div>'


def _row(index: int, name: str, before: float | None, after: float | None) -> str:
    cells = ["–" if x is None else f"{x:.1f}" for x in (before, after)]
    cells.append("–" if before is None or after is None else f"{after - before:+.1f}")
    swatch = f'<i style="background: #{PALETTE[index].tobytes().hex()}"></i>'
    return (
        f"<tr><td>{swatch}{escape(name or str(index))}</td><td>{'</td><td>'.join(cells)}</td></tr>"
    )


def report_page(summary: Summary, frames: Iterable[Frame]) -> bytes:
    gain, rows = summary.gain or 0, enumerate(summary.classes)
    page = Template((files(__package__) / "segmentation.html").read_text("utf-8")).substitute(
        style=(files(__package__) / "verdict/page.css").read_text("utf-8"),
        verdict="helped" if gain >= _NOTICEABLE else "hurt" if gain <= -_NOTICEABLE else "",
        sentence=summary.sentence,
        measure=summary.measure,
        classes="\n".join(_row(index, *row) for index, row in rows if row[1:] != (None, None)),
        frames="\n".join(map(_frame, frames)),
    )
    return page.encode(errors="backslashreplace")
