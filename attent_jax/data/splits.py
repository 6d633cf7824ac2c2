"""Choosing one of a data set's splits, whether they are shards, folders or arrays."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from attent_jax.core.errors import InputError
from attent_jax.data.dataset import Dataset

log = logging.getLogger(__name__)

NO_SPLITS = "none"  # as `--split`: the data is one set, whatever its parts are called

# The words that Hugging Face's `datasets` knows splits by, in the order of choice for evaluating.
_ROLES = {
    "test": "test|testing",
    "val": "val|valid|validation",
    "dev": "dev|eval|evaluation",
    "train": "train|training",
}
_ANY_ROLE = "|".join(f"(?P<{role}>{words})" for role, words in _ROLES.items())
_ROLE_WORD = re.compile(rf"(?<![a-z])(?:{_ANY_ROLE})(?![a-z])", re.I)


class WantedSplit(NamedTuple):
    name: str | None = None  # what `--split` says: a name, or a pattern with *
    training: bool = False


def role_of(name: str) -> str | None:
    """Returns "test" for "ood_test", and None for "night"."""
    return [None, *(word.lastgroup for word in _ROLE_WORD.finditer(name))][-1]


def is_role_word(name: str) -> bool:
    return bool(_ROLE_WORD.fullmatch(name))


def read_split(
    source: object,
    names: Collection[str],
    wanted: WantedSplit,
    read: Callable[[Sequence[str]], Dataset],
) -> Dataset:
    """Returns the split that is asked for, or else the only one that suits the work.

    Args:
        read: Makes one data set of the splits with these names.
    """
    if wanted.name == NO_SPLITS or (wanted.name is None and len(names) == 1):
        return read(list(names))
    chosen = _asked_for(source, names, wanted.name) if wanted.name else None
    if chosen:
        dataset = read(chosen)
    else:
        chosen, dataset = _usual(source, names, wanted.training, read)
        log.warning(
            f"{source} has the splits {', '.join(names)}, and only {chosen[0]} is read; "
            "--split chooses another"
        )
    return replace(dataset, layout=f"{dataset.layout}, split {' and '.join(chosen)}")


def no_splits(source: object, asked: str) -> InputError:
    return InputError(f"--split {asked} chooses among splits, and {source} has none: leave it out")


def _asked_for(source: object, names: Collection[str], asked: str) -> list[str]:
    if fitting := [name for name in names if name == asked or fnmatchcase(name, asked)]:
        return fitting
    of_role = [name for name in names if is_role_word(asked) and role_of(name) == role_of(asked)]
    if len(of_role) == 1:
        return of_role
    if not any(names):
        raise no_splits(source, asked)
    raise InputError(f"{source} has no split {asked!r}: give one of {', '.join(names)}")


def _usual(
    source: object, names: Collection[str], training: bool, read: Callable[[Sequence[str]], Dataset]
) -> tuple[list[str], Dataset]:
    by_role = defaultdict(list)
    for name in names:
        by_role[role_of(name)].append(name)
    order = [role for role in (["train"] if training else _ROLES) if role in by_role]
    # Beside the training split, one of an unknown name is the likelier one to evaluate on.
    if not order or (order == ["train"] and None in by_role and not training):
        raise _ambiguous(source, names)

    def only_split(role: str) -> tuple[list[str], Dataset]:
        if len(by_role[role]) > 1:
            raise _ambiguous(source, by_role[role])
        return by_role[role], read(by_role[role])

    chosen, dataset = only_split(order[0])
    # A test split whose labels are withheld has none, or one folder such as "images" for all.
    is_withheld = not dataset.labelled or len(dataset.label_names or ()) == 1
    if is_withheld and order[:2] in (["test", "val"], ["test", "dev"]):
        return only_split(order[1])
    return chosen, dataset


def _ambiguous(source: object, names: Collection[str]) -> InputError:
    listed = ", ".join(list(names)[:8]) + ", …" * (len(names) > 8)
    return InputError(
        f"{source} seems to have the splits {listed}: choose one with --split NAME, or give "
        f"--split {NO_SPLITS} if those are no splits"
    )
