"""The one place where labels become a model's classes: by name wherever there are names."""

import difflib
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

from attent_jax.core.errors import DoubtError, InputError
from attent_jax.data.dataset import Dataset, Numbering
from attent_jax.data.labels.names import ClassFinder, are_imagenet, are_placeholders, fold

_NAME_THEM = "list the model's classes in order with --classes FILE"
_THEY_ARE_INDICES = "give --first-label 0 if its labels are the model's class indices"

ToClass = Callable[[int], int]


def match_labels(dataset: Dataset, names: Sequence[str] | None, count: int) -> ToClass:
    """Returns a function from a record's label to one of the model's `count` class indices."""
    if dataset.class_subset is not None and not are_imagenet(names, count):
        raise InputError(f"{dataset.layout} needs ImageNet's 1,000 classes: give such a --model")
    classes, texts, numbering = ClassFinder(names, count), dataset.label_names, dataset.numbering
    by_names = partial(_by_name, classes=classes, takes_closest=dataset.takes_closest_class)
    if texts is None:
        numbers: Collection[int] = dataset.labels_in_use or range(dataset.label_count or 0)
        by_name = _by_own_names(numbers, numbering, classes, by_names)
        checked = by_name or _as_indices(numbers, numbering.first, count)
        is_unexplained = by_name is None and numbering.first is None
        if is_unexplained and dataset.label_count in {10, 100} - {count}:  # as CIFAR's sets have
            raise DoubtError(
                f"the data has {dataset.label_count} numbered classes and the model {count}: name "
                f"the data's with --label-names FILE, or {_THEY_ARE_INDICES}",
                first_label=0,
            )
        return checked

    is_settled = numbering != Numbering()
    if not all(map(str.isdecimal, texts)) or (any(map(classes.named, texts)) and not is_settled):
        return by_names(texts).__getitem__
    numbers = list(map(int, texts))
    to_class = _by_own_names(numbers, numbering, classes, by_names)
    if to_class is None:
        if max(numbers) < count and not (is_settled or dataset.numbers_are_indices):
            _refuse_sorted_as_text(texts, count)
        to_class = _as_indices(numbers, numbering.first, count)
    return list(map(to_class, numbers)).__getitem__


def match_label_sets(
    dataset: Dataset, names: Sequence[str] | None, count: int
) -> Callable[[int], frozenset[int]]:
    """Does the same for a multi-label model, whose labels may be "cat;dog" or "none"."""
    if dataset.label_names is None:
        to_class = match_labels(dataset, names, count)
        return lambda label: frozenset([to_class(label)])
    classes = ClassFinder(names, count)

    def parts_of(text: str) -> list[str]:
        if classes.named(text):
            return [text]
        return [] if fold(text) == "none" else [x.strip() for x in text.split(";") if x.strip()]

    each = list(map(parts_of, dataset.label_names))
    places = {part: place for place, part in enumerate(sorted(set().union(*each)))}
    if not places:
        return lambda label: frozenset()
    to_class = match_labels(replace(dataset, label_names=tuple(places)), names, count)
    return [frozenset(to_class(places[part]) for part in parts) for parts in each].__getitem__


def _by_name(
    labels: Sequence[str], others: Sequence[str] = (), *, classes: ClassFinder, takes_closest: bool
) -> list[int]:
    """`others` are the data's names of classes that may have no image."""
    fits = list(map(classes.resembling, labels))
    for label, fit in zip(labels, fits, strict=True):
        if not fit:
            nearest = difflib.get_close_matches(fold(label), classes.spellings, n=1, cutoff=0.8)
            guess = f" (is it {nearest[0]!r}?)" if nearest and not label[1:].isdecimal() else ""
            raise InputError(
                f"the folder or label {label!r} matches none of the model's {classes.count} "
                f"classes{guess}: rename it, or {_NAME_THEM}"
            )
    chosen = [_closest(label, fit, classes) for label, fit in zip(labels, fits, strict=True)]
    taken = set(chosen).union(*(fit for fit in map(classes.resembling, others) if len(fit) == 1))
    are_whole = any("," in x for x in labels) and set(labels) <= set(classes.names)
    for label, fit, index in zip(labels, fits, chosen, strict=True):
        if (rivals := fit - taken) and not (are_whole or takes_closest):
            raise DoubtError(
                f"the folder or label {label!r} could be class {index} ({classes.names[index]}) or "
                f"{min(rivals)} ({classes.names[min(rivals)]}): give it the WordNet id or another "
                "name of one, or give --accept closest-class for the first",
                accept="closest-class",
            )
    return chosen


def _closest(label: str, fit: set[int], classes: ClassFinder) -> int:
    """Chooses among classes of one name by spelling: `Cardigan` is a dog, and `cardigan` not."""
    tests: list[Callable[[str], bool]] = [
        lambda name: name == label,
        lambda name: label.replace("_", " ") in name.split(", "),
        lambda name: fold(name) == fold(label),
        lambda name: True,
    ]
    for test in tests:
        if len(passed := [index for index in fit if test(classes.names[index])]) == 1:
            return passed[0]
    raise InputError(
        f"the folder or label {label!r} matches the classes {sorted(fit)}: give it the full name "
        f"or WordNet id of one, or {_NAME_THEM}"
    )


def _by_own_names(
    numbers: Collection[int],
    numbering: Numbering,
    classes: ClassFinder,
    by_names: Callable[[Sequence[str], Sequence[str]], list[int]],
) -> ToClass | None:
    """Matches numbers by the names that the data gives them. None leaves them to be indices."""
    own = dict(numbering.names)
    if not own:
        return None
    if missing := set(numbers) - own.keys():
        raise InputError(
            f"the label {min(missing)} has no name, as the names are numbered from {min(own)} to "
            f"{max(own)}: correct --label-names, or give --first-label"
        )
    if numbering.is_given and numbering.first is None:
        _doubt_the_start(numbers, len(own))
    fits = {number: classes.resembling(name) for number, name in own.items()}
    first = numbering.first or 0
    agree = [number - first in fit for number, fit in fits.items() if fit]
    if not agree and not numbering.is_given:
        # A model without names can be matched only by numbers, which fit if they are as many.
        is_unnamed = are_placeholders(classes.names) or not any(classes.names)
        if numbering.first is None and not (is_unnamed and len(own) == classes.count):
            raise DoubtError(
                f"none of the data's class names, such as {own[min(own)]!r}, is the model's: "
                f"{_NAME_THEM}, or {_THEY_ARE_INDICES}",
                first_label=0,
            )
        return None
    # Two lists in one order may still spell some classes differently, or lend one another's name.
    is_same_order = 2 * sum(agree) > len(fits) and _nothing_swapped(fits, first)
    if agree and (is_same_order or (all(agree) and not numbering.is_given)):
        return _as_indices(numbers, first, classes.count)
    matched = by_names([own[number] for number in numbers], list(own.values()))
    return dict(zip(numbers, matched, strict=True)).__getitem__


def _nothing_swapped(fits: dict[int, set[int]], first: int) -> bool:
    """Returns whether each class that a name points away to is also pointed to by its own name."""
    stay = {number - first for number, fit in fits.items() if number - first in fit}
    return all(fit & stay for fit in fits.values() if fit)


def _as_indices(numbers: Collection[int], first: int | None, count: int) -> ToClass:
    start = first or 0

    def checked(label: int) -> int:
        if not 0 <= label - start < count:
            from_one = first is None and label == count and 0 not in numbers
            fix = (
                "if the labels count from 1, give --first-label 1"
                if from_one
                else (
                    "give a --model that was trained on these classes, or name them with "
                    "--label-names"
                )
            )
            raise InputError(
                f"the folder or label '{label}' is no class index of the model, whose classes run "
                f"from {start} to {count - 1 + start}: {fix}"
            )
        return label - start

    if numbers:
        checked(max(numbers))
        checked(min(numbers))
    if first is None:
        _doubt_the_start(numbers, count)
    return checked


def _doubt_the_start(numbers: Collection[int], count: int) -> None:
    """Refuses if class 0 is missing, unless so few classes are there that it might be by chance."""
    used = set(numbers)
    if len(used) > 1 and 0 not in used and (max(used) == len(used) or 2 * len(used) > count):
        raise DoubtError(
            "no label is 0, so they may count from 1: give --first-label 1 if they do, and "
            "--first-label 0 if they do not",
            first_label=0,
        )


def _refuse_sorted_as_text(labels: Sequence[str], count: int) -> None:
    """Training code sorts folders as text or as numbers, and the two differ from 10 on."""
    width = max(map(len, labels))
    padded = min(map(len, labels)) == width > 1 and any(label[0] == "0" for label in labels)
    if count > 10 and not padded:
        raise InputError(
            "the class folders' numbering is ambiguous, since 10 comes before 2 as text and after "
            f"it as a number: {_NAME_THEM}, or give --first-label 0 if they are its class indices"
        )
