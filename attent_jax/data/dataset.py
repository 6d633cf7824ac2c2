"""A data set, whatever its layout on disk."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from attent_jax.data.corruptions.catalogue import Corruption

NO_LABEL = -1

Origin = Literal["released", "regenerated"]


class Record(NamedTuple):
    name: str
    image: Path | bytes | np.ndarray  # not yet decoded
    label: int


@dataclass(frozen=True)
class Dataset:
    layout: str
    size: int
    record: Callable[[int], Record]  # called from several threads
    fingerprint: str  # of the listing: names and labels
    labelled: bool = False
    # A label is a place in this tuple. Without it, a label is one of the model's class indices.
    label_names: tuple[str, ...] | None = None
    # For label names that are numbers. Those of folders may have been sorted as text in training.
    numbers_are_indices: bool = True
    label_count: int | None = None  # for class indices: one more than the highest
    class_subset: tuple[int, ...] | None = None  # the only classes that may be predicted
    benchmark: bool = False  # published figures exist, and those ignore EXIF rotation
    # What the files already have. Such images are never resized or cropped again.
    corruption: Corruption | None = None
    origin: Origin | None = None
    made_frost: bool = False
