"""The features of a run's images: those that it kept, or else the source model's."""

import hashlib
import re
from collections.abc import Collection, Sequence
from typing import Any

import jax
import numpy as np

from attent_jax.assembly.placement import place_model
from attent_jax.commands.run_labels import KnownLabels, RunLabels
from attent_jax.core.errors import InputError
from attent_jax.core.progress import progress
from attent_jax.core.settings import ComputeSettings
from attent_jax.engine.device_groups import DeviceGroup
from attent_jax.models.heads.linear import Linear
from attent_jax.stored.features import read_features
from attent_jax.teaching.accuracy import Answers
from attent_jax.teaching.lesson import FEWEST_LABELS, Evidence
from attent_jax.teaching.seen import POOL_IMAGES, Features, Labels, Seen

_FRAMES_A_SCENE = 125
_COMPUTED_IMAGES, _BATCH_SIZE = 128, 8  # a smaller pool where each image costs a forward pass


class RunFeatures:
    """An image is a place in `RunLabels.files`. A stream may have shown it several times."""

    def __init__(self, labels: RunLabels) -> None:
        self._answers, self._files = labels.answers.answers, labels.files
        self._run, self._computed = labels.run, dict[int, np.ndarray]()
        self._kept = read_features(self._run.folder, len(labels.answers.files))
        sights: dict[str, list[int]] = {file: [] for file in labels.files}
        for row, (file, answer) in enumerate(
            zip(labels.answers.files, labels.answers.answers, strict=True)
        ):
            sights[file] += [row] * bool(answer)
        tickets = [hashlib.sha256(x.encode(errors="replace") + b"pool").digest() for x in sights]
        # One of each image's rows in predictions.csv, by lot. An image with no answer has none.
        self.rows = {
            image: rows[tickets[image][-1] % len(rows)]
            for image, rows in enumerate(sights.values())
            if rows
        }
        self._by_lot = sorted(self.rows, key=tickets.__getitem__)
        if not self.rows:
            raise InputError(f"{self._run.folder} answered no image: adapt with a lower --lr")

    @property
    def are_kept(self) -> bool:
        return self._kept is not None

    def pool(self, including: Collection[int], is_kept: bool) -> list[int]:
        """Returns these images, followed by a random sample of the others."""
        first = dict.fromkeys(image for image in including if image in self.rows)
        others = [image for image in self._by_lot if image not in first]
        return [*first, *others[: POOL_IMAGES if is_kept else _COMPUTED_IMAGES]]

    def kept(self, images: Sequence[int]) -> Features:
        assert self._kept is not None
        return self._kept[[self.rows[image] for image in images]].astype(np.float32)

    def of_the_source(self, images: Sequence[int]) -> Features:
        if missing := [image for image in images if image not in self._computed]:
            self._computed |= zip(missing, self._compute(missing), strict=True)
        return np.stack([self._computed[image] for image in images])

    def answers(self, images: Sequence[int]) -> Answers:
        return np.array([int(self._answers[self.rows[image]]) for image in images])

    def answers_from(self, features: Features) -> Answers:
        """Returns the source head's answers, among the classes that the run allowed."""
        logits = Seen.under(features, *Linear.of(self._run.checkpoint.weights)).logits
        allowed = np.array(self._run.result["class_subset"] or range(logits.shape[1]))
        return allowed[logits[:, allowed].argmax(axis=1)]

    def evidence(
        self, known: KnownLabels, sample: Features, is_kept: bool
    ) -> tuple[Evidence, list[int]]:
        """Also returns the class that each logit stands for, as a run may allow only some."""
        images, count = self.pool(known.classes, is_kept), self._run.checkpoint.config.classes
        given = [known.classes[image] for image in images if image in known.classes]
        if len(given) < FEWEST_LABELS:
            raise InputError("the run answered too few of the labelled images: label others")
        own = sorted(
            {*(self._run.result["class_subset"] or range(count)), *(x for x in given if x < count)}
        )
        classes = own + list(range(count, count + len(known.new_names)))
        head = [np.asarray(part)[..., own] for part in Linear.of(self._run.checkpoint.weights)]
        pool = Seen.under((self.kept if is_kept else self.of_the_source)(images), *head)
        labels = Labels.among(pool, range(len(given)), np.searchsorted(classes, given).tolist())
        answers = np.searchsorted(classes, self.answers(images))
        source, scenes = Seen.under(sample, *head), list(map(self._scene_of, images[: len(given)]))
        return Evidence(pool, answers, labels, source, len(classes), scenes), classes

    def _scene_of(self, image: int) -> str:
        """Frames that are seconds apart are near copies, and so are one photo's corruptions."""
        file, first = self._files[image], self._run.result["segments"][0]
        if first["layout"] == "video" and (frame := re.fullmatch(r"(.*)\[(\d+)]", file)):
            return f"{frame[1]} {int(frame[2]) // _FRAMES_A_SCENE}"
        return re.sub(r"^[a-z_]+/[1-5]/", "", file) if first["corruption"] else file

    def _compute(self, images: Sequence[int]) -> list[np.ndarray]:
        checkpoint, rows = self._run.checkpoint, [self.rows[image] for image in images]
        group, segments = DeviceGroup((jax.local_devices()[0],)), [self._run.place_of(rows[0])[0]]
        model = place_model(checkpoint.config, segments, group, ComputeSettings(_BATCH_SIZE)).model
        features = jax.jit(lambda weights, pixels: model(weights, pixels).features)
        found: list[np.ndarray] = []
        with progress("features", len(rows)) as advance:
            pixels = self._run.pixels_at(rows)
            for start in range(0, len(rows), _BATCH_SIZE):
                batch: Any = [next(pixels) for _ in rows[start : start + _BATCH_SIZE]]
                if any(each is None for each in batch):
                    raise InputError("an image of the run can no longer be read: put it back")
                padded = np.stack([*batch, *batch[:1] * (_BATCH_SIZE - len(batch))])
                found.extend(np.asarray(features(checkpoint.weights, padded))[: len(batch)])
                advance(len(batch))
        return found
