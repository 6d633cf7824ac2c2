"""From the labels that shards hold, as numbers or as names, to a data set."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from attent_jax.core.errors import InputError
from attent_jax.core.storage import digest
from attent_jax.data import imagenet
from attent_jax.data.dataset import NO_LABEL, Dataset, Numbering, Record
from attent_jax.data.decode import Source
from attent_jax.data.labels.tables import plain_label

_MISSING = ("", "-1")


class Contents(NamedTuple):
    """What the shards hold, but for the images themselves."""

    shards: Sequence[Path]
    starts: Sequence[int]  # the index of each shard's first image
    names: Sequence[str]
    texts: Sequence[str]  # each image's label, which is empty or -1 where there is none
    numbering: Numbering

    def place_of(self, index: int) -> tuple[int, int]:
        """Returns the number of an image's shard, and its row there."""
        number = bisect_right(self.starts, index) - 1
        return number, index - self.starts[number]


def _unique_names(contents: Contents) -> Sequence[str]:
    """Puts the shard before names that repeat, and if need be the index. Scoring goes by names."""
    names = contents.names
    if len(set(names)) == len(names):
        return names
    shards = [contents.shards[contents.place_of(index)[0]].name for index in range(len(names))]
    by_shard = [f"{shard}/{name}" for shard, name in zip(shards, names, strict=True)]
    if len(set(by_shard)) == len(names):
        return by_shard
    return [f"{shards[index]}/{index}/{name}" for index, name in enumerate(names)]


def sharded_dataset(
    layout: str,
    contents: Contents,
    image_of: Callable[[int], Source],
    repeats_names: bool,
    **details: Any,
) -> Dataset:
    """With `repeats_names`, images keep the names that the shards give them, even the same one."""
    texts, numbering = contents.texts, contents.numbering
    name_of = (contents.names if repeats_names else _unique_names(contents)).__getitem__
    if not texts:
        raise InputError(f"the {layout} hold no images: give others")
    distinct = {text: plain_label(text) for text in dict.fromkeys(texts)}
    labelled = not set(distinct) <= set(_MISSING)
    if labelled and (missing := [text for text in _MISSING if text in distinct]):
        raise InputError(
            f"{name_of(texts.index(missing[0]))} has no label, and other images have: give shards "
            "in which all have one, or none"
        )
    are_numbers = labelled and all(x.isdecimal() and len(x) < 10 for x in distinct.values())
    names = tuple(distinct.values()) if labelled and not are_numbers else None
    label_of = {text: int(x) if are_numbers else n for n, (text, x) in enumerate(distinct.items())}
    labels = np.fromiter((label_of[x] if labelled else NO_LABEL for x in texts), np.int32)

    listing = hashlib.sha256(digest([names, numbering]).encode() + labels.tobytes())
    benchmark = True
    for name in map(name_of, range(len(texts))):
        listing.update(f"{name}\0".encode(errors="surrogateescape"))
        benchmark = benchmark and bool(imagenet.BENCHMARK_NAME.match(name.rpartition("/")[2]))
    return Dataset(
        layout,
        len(texts),
        lambda index: Record(name_of(index), image_of(index), int(labels[index])),
        listing.hexdigest(),
        labelled=labelled,
        label_names=names,
        label_count=int(labels.max()) + 1 if are_numbers else None,
        labels_in_use=frozenset(label_of.values()) if are_numbers else None,
        numbering=numbering if are_numbers else Numbering(),
        benchmark=benchmark,
        **details,
    )
