"""`--label-names` and `--first-label`: what the user says of labels that are numbers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path
from attent_jax.core.storage import digest
from attent_jax.data.dataset import Dataset, Numbering
from attent_jax.data.labels.class_files import read_class_list


def read_numbering(label_names: str | None, first_label: int | None) -> Numbering:
    if label_names is None:
        return Numbering(first=first_label)
    names, own_first = read_class_list(as_path(label_names))
    if not names:
        raise InputError(f"--label-names {label_names} is empty: give a name a line")
    first = own_first if first_label is None else first_label
    return Numbering(tuple(enumerate(names, first or 0)), first, is_given=True)


def with_numbering(dataset: Dataset, given: Numbering) -> Dataset:
    if given == Numbering():
        return dataset
    if not dataset.labelled or not all(map(str.isdecimal, dataset.label_names or ())):
        flag = "--label-names" if given.names else "--first-label"
        raise InputError(
            f"{flag} is for labels that are numbers, and the data has none: leave it out"
        )
    numbering = given if given.names else dataset.numbering._replace(first=given.first)
    changes_labels = given.names or given.first
    listing = digest([dataset.listing, given]) if changes_labels else dataset.listing
    return replace(dataset, numbering=numbering, listing=listing)


def labels_alone(texts: Sequence[str], own: Numbering, given: Numbering) -> Dataset:
    """Returns a data set without images, so that these labels are matched as a data set's are."""
    no_records: Any = None
    labels = Dataset("labels", 0, no_records, "", labelled=True, label_names=tuple(texts))
    return with_numbering(replace(labels, numbering=own), given)


def own_classes(dataset: Dataset) -> tuple[tuple[str, ...] | None, int]:
    """Returns the names and the number of classes for a model that is to be trained on the data."""
    numbering, texts = dataset.numbering, dataset.label_names
    if numbering.names:
        return tuple(name for _, name in numbering.names), len(numbering.names)
    if texts is not None and numbering.first is None:
        return tuple(sorted(texts, key=int if all(map(str.isdecimal, texts)) else str)), len(texts)
    count = max(map(int, texts)) + 1 if texts else dataset.label_count or 0
    return None, count - (numbering.first or 0)
