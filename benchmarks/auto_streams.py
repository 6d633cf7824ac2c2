"""The streams of the auto recipe's benchmark, each named by parts such as "sorted fog:5 300"."""

import io
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from auto_shifts import OWN_SHIFTS, shifted
from PIL import Image

from attent_jax.assembly.images import open_images, read_frost
from attent_jax.core.settings import DataSettings
from attent_jax.data.batches import load_batches
from attent_jax.data.corruptions.catalogue import STANDARD_NAMES, corrupted_file, parse_corruption
from attent_jax.data.labels.matching import match_labels

SCENES, CLEAN_FRAMES = range(8, 16), 16
REPORTED_PHOTOS, _TUNING_PHOTOS = 512, 384  # the last and the first ones after shuffling
_SEED, _IMAGENETTE_SEED = 4, 5
_REPORTED_CLASSES, _TUNING_CLASSES = range(4, 10), range(4)
_FOLDERS = {
    "sketch": "pacs/sketch",
    "art": "pacs/art",
    "night": "trailcam/night",
    "photos": "pacs/photo-test",
    "dusk": "street/dusk",
    "far": "aerial/far",
    "day": "street/day",
    "near": "aerial/near",
}


class Stream(NamedTuple):
    images: np.ndarray
    labels: np.ndarray


class Streams:
    def __init__(self, data: Path, checkpoint, preprocess):
        self.data, self.checkpoint, self.preprocess = data, checkpoint, preprocess
        self.clean, self.part = cache(self._clean), lru_cache(5)(self._part)
        self.frost = read_frost(str(data / "frost"))

    def _clean(self, folder, preprocess=None):
        is_split = folder == "imagenet-val"
        seed = {"imagenet-val": 0, "imagenette": _IMAGENETTE_SEED}.get(folder, _SEED)
        reading = DataSettings(preprocess=preprocess or self.preprocess, shuffle=True, seed=seed)
        opened = open_images(str(self.data / folder), reading)
        [segment], model = opened.segments_for(self.checkpoint), self.checkpoint
        order = segment.order
        if is_split:
            reported = np.random.default_rng(_SEED).permutation(order[-REPORTED_PHOTOS:])
            order = np.concatenate([reported, order[:_TUNING_PHOTOS]])
        batches = list(load_batches([replace(segment, order=order)], 64))
        names = None if model.config.classes == 1000 else model.class_names
        to_class = match_labels(segment.dataset, names, model.config.classes)
        labels = np.array([to_class(label) for batch in batches for label in batch.labels])
        return Stream(np.concatenate([batch.images for batch in batches]), labels)

    def _uncorrupted(self, kind, count, rng):
        kind, _, number = kind.partition("-")
        if kind in _FOLDERS:
            return _reordered(self.clean(_FOLDERS[kind]), number, rng)
        images, labels = self.clean("imagenet-val")
        if kind == "shuffled":  # from this photo on
            return images[int(number or 0) :], labels[int(number or 0) :]
        if kind == "repeated":
            return images[:8].repeat(32, axis=0), labels[:8].repeat(32)
        if kind == "camera":  # one scene, shaken a little
            frames = [_moved(images[int(number)], rng, 4, False) for _ in range(count)]
            return np.stack(frames), labels[[int(number)] * count]
        if kind == "visitor":  # another photo comes into that scene
            frames, _ = self._uncorrupted(f"camera-{number}", count, rng)
            other = REPORTED_PHOTOS - 1 - int(number)
            frames[:, 48:208, 32:192] = Image.fromarray(images[other]).resize((160, 160))
            return frames, labels[[other] * count]
        own, classes = self.clean("imagenette", "none")
        places = [np.flatnonzero(classes == x) for x in np.unique(classes)[_REPORTED_CLASSES]]
        if kind.startswith("tuning"):
            images, labels = images[REPORTED_PHOTOS:], labels[REPORTED_PHOTOS:]
            places = [np.flatnonzero(classes == x) for x in np.unique(classes)[_TUNING_CLASSES]]
        if "sorted" in kind:
            return own[np.concatenate(places)], classes[np.concatenate(places)]
        # Nine in ten of one class. It has only 50 photos, so they come again, cropped anew.
        common, is_rare = np.resize(places[int(number)], count), rng.random(count) < 0.1
        moved = np.stack([_moved(own[place], rng, 48, True) for place in common])
        images = np.where(is_rare[:, None, None, None], images[:count], moved)
        return images, np.where(is_rare, labels[:count], classes[common])

    def _part(self, text):
        kind, corruption, count = text.split()
        seed = _IMAGENETTE_SEED if kind.startswith(("sorted", "skewed")) else _SEED
        rng = np.random.default_rng(seed)
        images, labels = (x[: int(count)] for x in self._uncorrupted(kind, int(count), rng))
        if corruption == "clean":
            return Stream(images, labels)
        names = [corruption] * len(images)
        if corruption == "mixed":
            names = [f"{name}:5" for name in rng.choice(STANDARD_NAMES, len(images))]
        elif "," in corruption:
            names = rng.choice(corruption.split(","), len(images))
        each = map(partial(self._corrupted, seed), images, names, range(len(images)))
        return Stream(np.stack([*each]), labels)

    def _corrupted(self, seed, image, name, index):
        if name in OWN_SHIFTS:
            return shifted(image, name, np.random.default_rng(index))
        file, _ = corrupted_file(image, parse_corruption(name), seed, index, self.frost)
        return np.asarray(Image.open(io.BytesIO(file)))

    def batches(self, text, size):
        """Yields batches, which may span a change. The last may be short."""
        waiting = None
        for part in map(self.part, text.split(" + ")):
            if waiting is not None:
                part = Stream(*map(np.concatenate, zip(waiting, part, strict=True)))
            whole = len(part.labels) - len(part.labels) % size
            for first in range(0, whole, size):
                yield Stream(*(x[first : first + size] for x in part))
            waiting = Stream(*(x[whole:] for x in part))
        if len(waiting.labels):
            yield waiting


def _reordered(stream, order, rng):
    """Returns a shuffled stream as it is, sorted by class, or with two classes in the majority."""
    places, labels = np.arange(len(stream.labels)), stream.labels
    if order == "sorted":
        places = np.argsort(labels, kind="stable")
    elif order == "skewed":
        places = places[np.isin(labels, labels[:2]) | (rng.random(len(labels)) < 0.15)]
    return Stream(stream.images[places], labels[places])


def _moved(image, rng, margin, flips):
    side, (left, top) = len(image), rng.integers(0, margin + 1, 2)
    box = (left, top, left + side - margin, top + side - margin)
    moved = np.asarray(Image.fromarray(image).resize((side, side), Image.BICUBIC, box))
    return moved[:, ::-1] if flips and rng.random() < 0.5 else moved
