"""Two runs' answers to the same images, side by side."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from attent_jax.core.errors import InputError, reading, unreadable
from attent_jax.stored.runs import PREDICTIONS, USUAL_COLUMNS
from attent_jax.stored.tables import read_table

# A class's index as text. For a multi-label head it is "0;3" or "none". No answer is "".
Answer = str
NO_ANSWER_FITS: Answer = "neither"  # a label, which says only that both answers are wrong

_FIX = "copy the run again"


class Answers(NamedTuple):
    """Each field has an entry for each image of the stream."""

    files: Sequence[str]
    segments: Sequence[int]
    answers: Sequence[Answer]
    confidences: Float[np.ndarray, "images"]
    labels: Sequence[Answer]  # "" where the data has none
    class_names: Sequence[str]  # of the most probable class

    def in_order(self, rows: Sequence[int]) -> "Answers":
        columns: Any = ([column[row] for row in rows] for column in self)
        return Answers(*columns)._replace(confidences=self.confidences[list(rows)])


def read_answers(folder: Path, result: Mapping[str, Any]) -> Answers:
    path = folder / PREDICTIONS
    table = read_table(path, [*USUAL_COLUMNS, *["present"] * (result["head"] == "sigmoids")])
    if (count := len(table["file"])) != result["images"]:
        raise unreadable(path, f"it has {count} of the run's {result['images']} images", _FIX)
    with reading(path, _FIX):
        numbers = range(len(result["segments"]))
        segments = [numbers[int(cell)] for cell in table["segment"]]
        confidences = np.nan_to_num(np.array(table["confidence"], float))
    # A run of the first release named one class, even with a multi-label model.
    answers = table["present" if result["head"] == "sigmoids" else "prediction"]
    return Answers(
        table["file"], segments, answers, confidences, table["label"], table["class_name"]
    )


def aligned(
    ours: Answers, theirs: Answers, results: Sequence[Mapping[str, Any]], names: str
) -> Answers:
    """Returns `theirs` in our order. The nth sight of an image pairs with its nth sight."""

    def sights(answers: Answers, result: Mapping[str, Any]) -> list[tuple[Any, ...]]:
        corruptions = [segment["corruption"] for segment in result["segments"]]
        seen, found = Counter[tuple[str, str]](), []
        for file, segment in zip(answers.files, answers.segments, strict=True):
            seen[image := (file, corruptions[segment])] += 1
            found.append((*image, seen[image]))
        return found

    wanted, there = sights(ours, results[0]), sights(theirs, results[1])
    if apart := set(wanted) ^ set(there):
        file, corruption, _ = min(apart, key=str)
        raise InputError(
            f"{names} are runs of different images: only one has {file}"
            f"{f' under {corruption}' if corruption else ''}. Compare runs with the same --data, "
            "--corrupt, --limit, --seed and --passes"
        )
    rows = {sight: row for row, sight in enumerate(there)}
    return theirs.in_order([rows[sight] for sight in wanted])


class Change(NamedTuple):
    """An image whose answer changed. A stream may show an image several times."""

    file: str
    rows: list[int]  # at which it changed


@dataclass(frozen=True)
class Comparison:
    ours: Answers
    baseline: Answers

    @property
    def images(self) -> int:
        return len(self.ours.files)

    @cached_property
    def changes(self) -> list[Change]:
        """In the order of their names' hashes, which is random, so a user can stop anywhere."""
        rows = defaultdict(list)
        for row, file in enumerate(self.ours.files):
            if self.ours.answers[row] != self.baseline.answers[row]:
                rows[file].append(row)
        order = sorted(rows, key=lambda file: hashlib.sha256(file.encode()).digest())
        return [Change(file, rows[file]) for file in order]

    @property
    def changed(self) -> int:
        return sum(len(change.rows) for change in self.changes)

    def effect(self, change: Change, label: Answer) -> int:
        """Returns the right answers that the run won on this image, less those that it lost."""
        ours, baseline = self.ours.answers, self.baseline.answers
        return sum((ours[row] == label) - (baseline[row] == label) for row in change.rows)
