"""`to_label.csv`: the list that a user fills in, and reading it back, or any other labels file."""

import io
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import NamedTuple

from attent_jax.core.errors import InputError
from attent_jax.core.storage import replacing
from attent_jax.data.dataset import Numbering
from attent_jax.data.labels.columns import Columns
from attent_jax.data.labels.label_files import (
    LabelsFile,
    labels_of,
    read_rows,
    warn_of_strangers,
)
from attent_jax.data.labels.matching import match_label_sets, match_labels
from attent_jax.data.labels.names import fold
from attent_jax.data.labels.new_classes import understand
from attent_jax.data.labels.numbering import labels_alone
from attent_jax.data.labels.tables import Row, cell_at
from attent_jax.reports.verdict.answers import NO_ANSWER_FITS, Answer, Change, Comparison
from attent_jax.reports.verdict.naming import NEITHER_ANSWER, word_for_neither
from attent_jax.stored.labels import cell_finder, file_as_cell, starts_like_a_sheet
from attent_jax.stored.tables import from_cell, write_rows

log = logging.getLogger(__name__)

COLUMNS = ("file", "label", "answer", "baseline_answer")


class Classes(NamedTuple):
    names: Sequence[str] | None
    total: int
    is_multi_label: bool


def row_of(change: Change, comparison: Comparison, names: Mapping[Answer, str]) -> list[str]:
    runs = (comparison.ours, comparison.baseline)
    given = (dict.fromkeys(names[run.answers[row]] for row in change.rows) for run in runs)
    return [file_as_cell(change.file), "", *(" | ".join(each) for each in given)]


def as_answer(label: int, classes: int) -> Answer:
    """No answer of the model fits a class that is new."""
    return str(label) if label < classes else NO_ANSWER_FITS


def _paths(folder: Path) -> Iterator[Path]:
    yield folder / "to_label.csv"
    yield from (folder / f"to_label-{number}.csv" for number in count(2))


def _lists(path: Path, rows: Sequence[Row]) -> bool:
    """Returns whether a file that someone has edited still has these images and answers."""
    with suppress(InputError):
        theirs = read_rows(path, cell_finder([row[0] for row in rows]))[1:]
        listed = {tuple(from_cell(cell_at(row, n)) for n in (0, 2, 3)) for row in theirs}
        return listed >= {(row[0], row[2].strip(), row[3].strip()) for row in rows}
    return False


class Listed(NamedTuple):
    path: Path
    is_edited: bool
    digest: str  # of the list as it was written


def write_list(folder: Path, rows: Sequence[Row], written: Mapping[str, str]) -> Listed:
    """Writes the list, and replaces only a file that is still byte for byte as it was written.

    `written` has the digests of the earlier lists, by their names.
    """
    write_rows(text := io.StringIO(), COLUMNS, rows)
    # Without the byte order mark, a spreadsheet garbles every name that is not ASCII.
    contents = text.getvalue().encode("utf-8-sig")
    ours, without_mark = (sha256(x).hexdigest() for x in (contents, text.getvalue().encode()))
    for path in _paths(folder):
        there = sha256(path.read_bytes()).hexdigest() if path.exists() else ours
        if there in (ours, without_mark, written.get(path.name)):
            break
        if _lists(path, rows):
            return Listed(path, True, ours)
    with replacing(path) as file:
        file.write(contents)
    return Listed(path, False, ours)


def _as_classes(
    texts: Sequence[str], own: Numbering, given: Numbering, classes: Classes
) -> dict[str, Answer]:
    if not texts:
        return {}
    labels = labels_alone(texts, own, given)
    if not classes.is_multi_label:
        to_class = match_labels(labels, classes.names, classes.total)
        return {text: str(to_class(place)) for place, text in enumerate(texts)}
    to_set = match_label_sets(labels, classes.names, classes.total)
    spelt = (";".join(map(str, sorted(to_set(place)))) or "none" for place in range(len(texts)))
    return dict(zip(texts, spelt, strict=True))


def _of_other_answers(
    cell_of: Callable[[str], Mapping[int, str]], expected: Mapping[int, Row]
) -> set[int]:
    """Returns the images whose row shows other answers than this comparison's."""
    return {
        image
        for place in (2, 3)
        for image, cell in cell_of(COLUMNS[place]).items()
        if image not in expected or fold(from_cell(cell)) != fold(expected[image][place])
    }


def read_some_labels(
    table: LabelsFile,
    numbering: Numbering,
    comparison: Comparison,
    names: Mapping[Answer, str],
    classes: Classes,
) -> dict[str, Answer]:
    """Returns the label of each file that has one. Names, ids and indices may be mixed."""
    files = list(dict.fromkeys(comparison.ours.files))
    rows = read_rows(table.path, find := cell_finder(files))
    is_ours = any(set(map(fold, COLUMNS)) <= set(map(fold, row)) for row in rows[:5])
    if is_ours and not comparison.changes:
        return {}
    if is_ours or starts_like_a_sheet(rows):
        columns = Columns(table.columns.image or "file", table.columns.label or "label")
        table = table._replace(columns=columns)
    found = labels_of(table, rows, files, find)
    warn_of_strangers(table.path, found)
    texts = {image: from_cell(text) for image, text in found.texts.items()}

    meanings = {name.strip(): x for x, name in names.items() if x and not name.isdecimal()}
    for_neither = {NEITHER_ANSWER, word_for_neither(classes.names or ())}
    meanings |= {text: NO_ANSWER_FITS for text in texts.values() if fold(text) in for_neither}
    rest = sorted(set(texts.values()) - meanings.keys())
    numbers, words = ([x for x in rest if x.isdecimal() == kind] for kind in (True, False))
    if classes.is_multi_label:
        meanings |= _as_classes(words, Numbering(), Numbering(), classes)
    else:
        known = [text for text in texts.values() if meanings.get(text, "").isdecimal()]
        named = understand([*words, *known], classes.names, classes.total).classes
        meanings |= {x: as_answer(named[x], classes.total) for x in words if x in named}
    # The list shows no numbers, so there is no doubt where its user starts to count.
    is_plain = is_ours and numbering == Numbering() and not any(map(str.isdecimal, names.values()))
    meanings |= _as_classes(
        numbers, found.numbering, Numbering(first=0) if is_plain else numbering, classes
    )
    labels = {image: meanings[text] for image, text in texts.items() if text in meanings}

    if is_ours and NO_ANSWER_FITS in labels.values():
        places = {file: image for image, file in enumerate(files)}
        expected = {places[x.file]: row_of(x, comparison, names) for x in comparison.changes}

        def column(name: str) -> Mapping[int, str]:
            asked = table._replace(columns=columns._replace(label=name))
            return labels_of(asked, rows, files, find).texts

        others = _of_other_answers(column, expected)
        if stale := {image for image in others if labels.get(image) == NO_ANSWER_FITS}:
            log.warning(
                f'{len(stale)} rows of {table.path} say "neither" of other answers than these '
                f"runs', such as {files[min(stale)]}, and are left out: label those again"
            )
            labels = {image: label for image, label in labels.items() if image not in stale}
    return {files[image]: label for image, label in labels.items()}
