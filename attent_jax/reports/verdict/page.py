"""`report.html`: one file, which needs no network. Users' text reaches it only as JSON."""

import base64
import html
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from attent_jax.reports.verdict.answers import Answer, Change, Comparison
from attent_jax.reports.verdict.judging import Judgement, verdict_on

REPORT, MOST_CARDS = "report.html", 300
_SIDE, _PICTURE_BYTES = 224, 6_000_000  # so that it stays under 10 MB
_POINTS, _CLASSES = 240, 10  # along the stream; on each side of the table

Pixels = UInt8[np.ndarray, "height width 3"]


def as_url(pixels: Pixels | None, side: int = _SIDE) -> str:
    if pixels is None:
        return ""
    image = Image.fromarray(pixels)
    image.thumbnail((side, side))
    image.save(file := io.BytesIO(), "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def as_pictures(images: Iterable[Pixels | None]) -> list[str]:
    found, size = [], 0
    for url in map(as_url, islice(images, MOST_CARDS)):
        if (size := size + len(url)) > _PICTURE_BYTES:
            break
        found.append(url)
    return found


def earlier_pictures(report: Path, changes: Sequence[Change]) -> list[str]:
    """Returns the pictures that an earlier report has of these images, and "" for the others."""
    by_file = {}
    with suppress(OSError, ValueError, LookupError):
        data = re.findall(r'<script id="data"[^>]*>(.*?)</script>', report.read_text("utf-8"))[0]
        by_file = {card["file"]: card["picture"] for card in json.loads(data)["cards"]}
    return [by_file.get(change.file, "") for change in changes[:MOST_CARDS]]


def _answers(
    change: Change, comparison: Comparison, names: Mapping[Answer, str], label: Answer | None
) -> list[dict[str, Any]]:
    found: dict[Answer, dict[str, Any]] = {}
    for run in (comparison.ours, comparison.baseline):
        for row in change.rows:
            if (answer := run.answers[row]) and answer not in found:
                found[answer] = {
                    "name": names[answer],
                    "isOurs": run is comparison.ours,
                    "confidence": round(float(run.confidences[row]), 2),
                    "isRight": None if label is None else label == answer,
                }
    return list(found.values())


def _stream(comparison: Comparison, steps: Mapping[str, Sequence[str]]) -> list[dict[str, Any]]:
    """Sums up the steps in at most `_POINTS` stretches."""
    sizes = np.array(steps["images"], int)
    ends, blank = sizes.cumsum(), [""] * len(sizes)
    changed = np.array(comparison.ours.answers) != np.array(comparison.baseline.answers)
    by_state = [{"0": "source", "1": "adapt"}.get(x, "") for x in steps.get("adapting", blank)]
    choices, drifts, points = steps.get("choice", by_state), steps.get("drift", blank), []
    for stretch in np.array_split(np.arange(len(sizes)), min(_POINTS, len(sizes))):
        part: list[int] = stretch.tolist()
        start, end = int(ends[part[0]] - sizes[part[0]]), int(ends[part[-1]])
        drift = [float(drifts[n]) for n in part if drifts[n] and np.isfinite(float(drifts[n]))]
        chosen = Counter(
            choices[n] for n in part if choices[n] and (drifts[n] or "drift" not in steps)
        )
        points.append(
            {
                "start": start,
                "end": end,
                "changed": round(100 * float(changed[start:end].mean()), 1),
                "drift": round(float(np.mean(drift)), 2) if drift else None,
                "choice": max(chosen, key=chosen.__getitem__, default=None),
            }
        )
    return points


def _classes(
    comparison: Comparison, names: Mapping[Answer, str], labels: Mapping[str, Answer]
) -> list[dict[str, Any]]:
    """Ranks classes by the right answers that they won if all is labelled, or else by answers."""
    before, after = Counter(comparison.baseline.answers), Counter(comparison.ours.answers)
    is_exact, moved = all(x.file in labels for x in comparison.changes), Counter[Answer]()
    for change in comparison.changes if is_exact else ():
        moved[labels[change.file]] += comparison.effect(change, labels[change.file])
    if not is_exact:
        moved.update(after)
        moved.subtract(before)
    ranked = moved.most_common()
    ends = [x for x in ranked[:_CLASSES] if x[1] > 0] + [
        x for x in ranked[::-1][:_CLASSES] if x[1] < 0
    ]
    return [{"name": names[x], "before": before[x], "after": after[x], "net": n} for x, n in ends]


class Wording(NamedTuple):
    is_against_source: bool
    accuracy: str  # a sentence on the run's own accuracy, if the labels tell it
    next_step: str  # with each command between backticks


def report_page(
    comparison: Comparison,
    judgement: Judgement,
    names: Mapping[Answer, str],
    labels: Mapping[str, Answer],
    pictures: Sequence[str],
    steps: Mapping[str, Sequence[str]],
    wording: Wording,
) -> bytes:
    """`pictures` are of the first changes."""
    cards = [
        {
            "file": x.file,
            "picture": url,
            "answers": _answers(x, comparison, names, labels.get(x.file)),
        }
        for x, url in zip(comparison.changes, pictures, strict=False)
    ]
    contents = {
        "other": "the unadapted model" if wording.is_against_source else "the other run",
        "images": comparison.images,
        "changed": comparison.changed,
        "gain": judgement.gain,
        "basis": judgement.basis,
        "cards": cards,
        "stream": _stream(comparison, steps),
        "classes": _classes(comparison, names, labels),
    }
    question = "Did adapting help?" if wording.is_against_source else "Did this run beat the other?"
    parts = {
        "question": question,
        "verdict": verdict_on(judgement.gain),
        "sentence": html.escape(judgement.in_a_sentence()),
        "accuracy": html.escape(wording.accuracy),
        "next": re.sub("`(.*?)`", r"<code>\1</code>", html.escape(wording.next_step)),
        "data": _as_script(contents),
        "style": _shipped("page.css"),
        "script": _shipped("page.js"),
    }
    return re.sub(r"\{\{ (\w+) }}", lambda found: parts[found[1]], _shipped("page.html")).encode()


def _as_script(contents: object) -> str:
    return json.dumps(contents, separators=(",", ":")).replace("<", "\\u003c")


def _shipped(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")
