"""What the labelling page shows of a run, and what it does with a label."""

import io
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from attent_jax.assembly.images import open_images
from attent_jax.commands.run_labels import RunLabels
from attent_jax.core.errors import InputError
from attent_jax.core.settings import DataSettings
from attent_jax.data.batches import Segment
from attent_jax.data.decode import UnreadableImageError
from attent_jax.data.labels.matching import match_labels
from attent_jax.data.labels.names import fold
from attent_jax.data.labels.new_classes import CANNOT_TELL, NEW
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.web.labelling import GivenLabel

_KEYS, _EXAMPLES, _LOOKED_AT = 9, 4, 20_000  # the last is how far it searches for examples
_LARGEST, _SMALL = 2400, 160  # pixels

Place = tuple[Segment, int]


def examples_in(folder: str, checkpoint: Checkpoint) -> dict[int, list[Place]]:
    """Returns a few images of each class."""
    segment = open_images(folder, DataSettings(limit=_LOOKED_AT)).segments_for(checkpoint)[0]
    if not segment.dataset.labelled:
        raise InputError(f"--examples {folder} has no labels: give a folder for each class")
    to_class = match_labels(segment.dataset, checkpoint.class_names, checkpoint.config.classes)
    found, order = defaultdict(list), sorted(segment.order.tolist())
    for index, record in zip(order, segment.dataset.records(order), strict=True):
        found[to_class(record.label)].append((segment, index))
    return {label: x[:: -(-len(x) // _EXAMPLES)] for label, x in found.items()}


def _as_jpeg(place: Place, side: int) -> bytes | None:
    """Shows the whole image. One that the run corrupted itself is shown as the model saw it."""
    segment, index = place
    record, pipeline = segment.dataset.record(index), segment.pipeline
    try:
        if pipeline.corruption or segment.parts:
            image = Image.fromarray(pipeline.pixels(record, index))
        else:
            image = pipeline.decoded(record.image).copy()
    except UnreadableImageError:
        return None
    image.thumbnail((side, side))
    image.save(file := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    return file.getvalue()


class LabelPage:
    """`logits` are those of the images to show, by their places in `RunLabels.files`."""

    def __init__(
        self,
        labels: RunLabels,
        places: Mapping[int, Place],
        logits: Mapping[int, np.ndarray],
        examples: Mapping[int, Sequence[Place]],
        command: str,
    ) -> None:
        self._labels, self._places, self._command = labels, places, command
        self._ranked = {
            n: np.argsort(-x, kind="stable")[:_KEYS].tolist() for n, x in logits.items()
        }
        self._examples = [(label, place) for label, each in examples.items() for place in each]
        self._decoding = threading.Lock()  # a video's decoder serves one thread
        self.picture = lru_cache(256)(self._picture)

    def _picture(self, kind: str, number: int) -> bytes | None:
        examples = dict(enumerate(place for _, place in self._examples))
        if (place := (examples if kind == "example" else self._places).get(number)) is None:
            return None
        with self._decoding:
            return _as_jpeg(place, _LARGEST if kind == "image" else _SMALL)

    def state(self) -> dict[str, Any]:
        texts = self._labels.sheet.read()
        found, own = self._labels.understand(texts), self._labels.class_labels
        classes, examples, images = [*own, *found.new_names], defaultdict(list), []
        new = list(range(len(own), len(classes)))[-3:]
        for number, (label, _) in enumerate(self._examples):
            examples[classes[label]].append(f"pictures/example/{number}")
        for image, text in texts.items():
            if image not in self._places:
                continue
            shown = classes[found.classes[text]] if text in found.classes else text and CANNOT_TELL
            if text in found.classes and len(examples[shown]) < _EXAMPLES:
                examples[shown].append(f"pictures/small/{image}")
            images.append(
                {
                    "id": image,
                    "file": self._labels.files[image],
                    "picture": f"pictures/image/{image}",
                    "small": f"pictures/small/{image}",
                    "label": text,
                    "shown": shown,
                    "likeliest": self._ranked[image][: _KEYS - len(new)] + new,
                }
            )
        described = {"classes": classes, "images": images, "examples": examples}
        path = str(self._labels.sheet.path)
        return described | {"cannotTell": CANNOT_TELL, "path": path, "command": self._command}

    def set(self, given: GivenLabel) -> bool:
        if given.image not in self._places:
            raise InputError("that image is not in the list: load the page again")
        label, others = given.label.strip(), self._labels.sheet.read()
        is_new = given.is_new or fold(label) in map(fold, self._labels.understand(others).new_names)
        # A new name is written plainly, unless it could be taken for a mistake or for no label.
        if is_new and not self._reads_as_new(others | {given.image: label}, label):
            label = NEW + label
        self._labels.understand(others | {given.image: label})
        return self._labels.sheet.set(given.image, label, given.was)

    def _reads_as_new(self, texts: Mapping[int, str], label: str) -> bool:
        try:
            self._labels.understand({0: label, 1: self._labels.class_labels[0]})
            found = self._labels.understand(texts).classes
            return found.get(label, -1) >= len(self._labels.class_labels)
        except InputError:
            return False
