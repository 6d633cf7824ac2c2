"""Labels that a person gives to teach a model. Unlike a data set's, they may name a new class."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from attent_jax.core.errors import InputError, printable
from attent_jax.data.dataset import Numbering
from attent_jax.data.labels.matching import match_labels
from attent_jax.data.labels.names import WNID, ClassFinder, are_placeholders, display_names, fold
from attent_jax.data.labels.numbering import labels_alone
from attent_jax.data.labels.tables import plain_label

CANNOT_TELL, NEW = "cannot tell", "new: "
MOST_NEW_CLASSES, _LONGEST_NAME = 1000, 200

_NO_CLASS = {CANNOT_TELL, "can't tell", "?", "unsure", "skip", "n/a", "neither", "neither answer"}
_CLASS_OR_NONE = {"unknown", "none", "null", "na", "nan", ""}
_MARKED_NEW = re.compile(r"new\s*:\s*(.*)", re.IGNORECASE | re.DOTALL)


class Understood(NamedTuple):
    classes: dict[str, int]  # by the label's text. One that says "cannot tell" is left out
    new_names: tuple[str, ...]  # of the classes that follow the model's own


def spellings(names: Sequence[str] | None, count: int) -> list[str]:
    """Returns a label for each class that `understand` reads back as that class."""
    shown = display_names(names, count)
    uses = Counter(map(fold, shown))
    named = (name + f" #{index}" * (uses[fold(name)] > 1) for index, name in enumerate(shown))
    return [name if shown[index].strip() else f"class {index}" for index, name in enumerate(named)]


def understand(
    texts: Iterable[str],
    names: Sequence[str] | None,
    count: int,
    own: Numbering = Numbering(),
    given: Numbering = Numbering(),
) -> Understood:
    """Finds each label's class. `own` and `given` are what the table and the user say of numbers.

    A name that the model lacks is a new class, unless it looks like a mistake. "new: NAME" settles
    that.
    """
    finder, texts = ClassFinder(names, count), list(dict.fromkeys(texts))
    exact = {text.strip(): index for index, text in enumerate(spellings(names, count))}
    found = {text: exact[text] for text in texts if text in exact and not text.isdecimal()}
    numbers = {x: plain_label(x) for x in texts if x not in found and plain_label(x).isdecimal()}
    # A spreadsheet writes the name 2.0 as 2, and the index 2 as 2.0.
    by_value = {plain_label(name): index for name, index in exact.items() if not name.isdecimal()}
    if not given.is_given:
        found |= {x: by_value[plain] for x, plain in numbers.items() if plain in by_value}
    indices = _matched(
        [x for text, x in numbers.items() if text not in found], names, count, own, given
    )
    found |= {text: indices[x] for text, x in numbers.items() if text not in found}
    marked, unknown = {}, []
    for text in (text for text in texts if text not in found):
        if not finder.named(text) and (mark := _MARKED_NEW.fullmatch(text)):
            marked[text] = mark[1].strip()
        elif finder.resembling(text):
            found |= _matched([text], names, count)
        elif fold(text) not in _NO_CLASS:
            unknown.append(text)

    settled = set(map(fold, marked.values()))
    doubtful = list({fold(x): x for x in unknown if fold(x) not in settled}.values())
    if doubtful and not found and (len(doubtful) > 1 or are_placeholders(finder.names)):
        raise InputError(
            f"no label is one of the model's classes, which start with {next(iter(exact))!r}: use "
            f"their names, or write {NEW + doubtful[0]!r} for each class that is new"
        )
    for place, text in enumerate(doubtful):
        _refuse_a_mistake(text, [*finder.spellings, *settled, *map(fold, doubtful[:place])])

    new: dict[str, str] = {}
    for text in texts:
        if (name := marked.get(text, text if text in unknown else None)) is None:
            continue
        if finder.named(name):  # a taught model has it by now
            found[text] = _matched([name], names, count)[name]
        else:
            _check_name(name, len(new))
            new.setdefault(fold(name), name)
            found[text] = count + list(new).index(fold(name))
    return Understood(found, tuple(new.values()))


def _matched(
    texts: Sequence[str],
    names: Sequence[str] | None,
    count: int,
    own: Numbering = Numbering(),
    given: Numbering = Numbering(),
) -> dict[str, int]:
    if not texts:
        return {}
    to_class = match_labels(labels_alone(texts, own, given), names, count)
    return {text: to_class(place) for place, text in enumerate(texts)}


def _refuse_a_mistake(text: str, known: Sequence[str]) -> None:
    settle = f"or write {NEW + text!r} if it is a new class"
    if fold(text) in _CLASS_OR_NONE or WNID.fullmatch(text) or not re.search(r"[^\W\d]", text):
        raise InputError(
            f"the label {text!r} is none of the model's classes: write one of those, or "
            f"{CANNOT_TELL!r}, {settle}"
        )
    if nearest := difflib.get_close_matches(fold(text), known, n=1, cutoff=0.8):
        raise InputError(
            f"the label {text!r} is none of the model's classes (is it {nearest[0]!r}?): correct "
            f"it, {settle}"
        )


def _check_name(name: str, others: int) -> None:
    if not fold(name) or len(name) > _LONGEST_NAME or printable(name) != name:
        raise InputError(
            f"{name[:40]!r} cannot name a class: give one line of 1 to {_LONGEST_NAME} characters"
        )
    if others >= MOST_NEW_CLASSES:
        raise InputError(
            f"the labels name over {MOST_NEW_CLASSES:,} new classes: train with `attent finetune`"
        )
