"""Checking masks against their images and a model's classes, before any long work."""

from collections.abc import Sequence

import numpy as np

from attent_jax.core.errors import InputError
from attent_jax.data.batches import Segment, Unreadable, attempt, map_ahead
from attent_jax.data.decode import size_of
from attent_jax.data.labels.names import fold
from attent_jax.data.masks import IGNORED


def check_masks(segment: Segment, classes: int | None, names: Sequence[str] | None) -> int:
    """Reads each mask of the stream, and returns how many classes their values call for."""
    dataset, masks = segment.dataset, segment.dataset.masks
    assert masks is not None
    if classes and masks.classes not in (None, classes):
        raise InputError(
            f"the masks are numbered in their data set's {masks.classes} classes, and the model "
            f"has {classes}: give a model of those classes, or the images alone"
        )
    ours, theirs = (list(map(fold, each or ())) for each in (names, masks.class_names))
    if ours != theirs and sorted(ours) == sorted(theirs):
        raise InputError("the model has the masks' classes in another order: renumber the masks")

    def values_of(index: int) -> set[int]:
        if (mask := masks.load(index)) is None:
            return set()
        record, file = dataset.record(index), masks.files[index]
        size = attempt(lambda: size_of(record.image, segment.pipeline.apply_exif), record, True)
        if not isinstance(size, Unreadable) and size != mask.shape[::-1]:
            raise InputError(
                f"the mask {file} is {mask.shape[1]}x{mask.shape[0]}, and its image is {size[0]}x"
                f"{size[1]}: give masks of their images' size"
                + ", or another --exif if the image is turned"
                * (size == mask.shape)
            )
        values = set(np.flatnonzero(np.bincount(mask.ravel())).tolist())
        if (highest := max(values - {IGNORED}, default=0)) >= (classes or IGNORED):
            raise InputError(
                f"the mask {file} has the value {highest + masks.first_label}, which is none of "
                f"the {classes} classes: give --ignore {highest + masks.first_label} if it means "
                "unlabelled, or --first-label 1 if the classes count from 1"
            )
        return values

    values = set[int]().union(*map_ahead(values_of, segment.order.tolist(), ahead=8))
    if not values - {IGNORED}:
        raise InputError("no mask labels any pixel: check the masks, --ignore and --limit")
    if values == {0, IGNORED} and masks.ignore is None and not masks.first_label:
        raise InputError(
            "the masks hold only 0 and 255: save white as 1 if it is a class, or give --ignore 255 "
            "if it means unlabelled"
        )
    return masks.classes or max(values - {IGNORED}) + 1
