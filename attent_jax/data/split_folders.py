"""Folders of images whose top level may be splits, as in <split>/<class>/<image>."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from attent_jax.core.errors import InputError
from attent_jax.data.dataset import Dataset
from attent_jax.data.splits import (
    NO_SPLITS,
    WantedSplit,
    is_role_word,
    no_splits,
    read_split,
    role_of,
)


def read_split_folder(
    root: Path,
    files: Sequence[str],
    wanted: WantedSplit,
    has_table: bool,
    read: Callable[[str, Sequence[str]], Dataset],
) -> Dataset:
    """Reads the whole of `root`, or one folder in it if its folders are splits.

    Args:
        has_table: Whether `--labels` gives the classes, so that folders are not taken for them.
        read: Makes a data set of a prefix, such as "test/" or "", and the files under it.
    """
    inside = defaultdict(list)
    for file in files:
        top, slash, rest = file.partition("/")
        if slash:
            inside[top].append(rest)
    if wanted.name == NO_SPLITS or not (wanted.name or (_are_splits(inside) and not has_table)):
        return read("", files)
    if wanted.name and not inside:
        raise no_splits(root, wanted.name)

    def read_one(names: Sequence[str]) -> Dataset:
        if len(names) > 1:
            raise InputError(f"--split fits the folders {', '.join(names)} of {root}: name one")
        return read(f"{names[0]}/", inside[names[0]])

    return read_split(root, inside, wanted, read_one)


def _are_splits(inside: dict[str, list[str]]) -> bool:
    """Tells splits from classes, of which some are called "train" or "test_tube"."""
    below = {top: {x.partition("/")[0] for x in files if "/" in x} for top, files in inside.items()}
    roles = [role_of(top) for top in inside if is_role_word(top) or (role_of(top) and below[top])]
    if len(inside) == 1:
        return bool(roles) and any(below.values())
    if len(set(roles)) > 1 and 2 * len(roles) >= len(inside):
        return True
    # day/cat, day/dog, night/cat and night/dog: either level could be the classes.
    shared = set.intersection(*below.values()) if below else set()
    return len({name for name in shared if not name.isdecimal()}) > 1
