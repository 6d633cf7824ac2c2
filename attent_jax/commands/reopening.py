"""The model and the images of a finished run, opened again and checked against its fingerprints."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from attent_jax.assembly.images import OpenedData, open_images
from attent_jax.assembly.models import model_fingerprints, open_model, zero_shot
from attent_jax.commands import runs
from attent_jax.commands.options import Adapt
from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path
from attent_jax.core.revisions import revision_of
from attent_jax.core.settings import group_at
from attent_jax.data.batches import Unreadable, attempt, map_ahead
from attent_jax.data.streams import arrange
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.reports.run_folder import read_finished


class FinishedRun:
    def __init__(self, path: str, moved: Mapping[str, str | None]) -> None:
        """`moved` has the paths that take the place of the run's own, by their settings' names."""
        self.folder = as_path(path)
        self.result: dict[str, Any] = read_finished(self.folder)
        given = self.result["settings"] | {name: x for name, x in moved.items() if x}
        revision = revision_of(self.result, self.folder)
        self.settings = group_at(given, Adapt, out=path, revision=revision)

    def _has(self, fingerprints: Mapping[str, Any]) -> bool:
        return all(self.result["fingerprints"].get(name) == x for name, x in fingerprints.items())

    @cached_property
    def checkpoint(self) -> Checkpoint:
        """The source model, with all its classes."""
        model = self.settings.model
        checkpoint = open_model(model, self.settings.revision)
        if checkpoint.text_tower and "zero_shot_classes" in self.result:
            checkpoint = zero_shot(checkpoint, self.result["zero_shot_classes"], model)
        if not self._has(model_fingerprints(checkpoint)):
            raise InputError(
                f"{model.model} is not the model that {self.folder} adapted, or has other class "
                "names: give that one with --model, and any --classes"
            )
        return checkpoint

    @cached_property
    def images(self) -> OpenedData:
        run = self.settings
        asked = (run.data, run.reading, runs.corruptions_of(run), run.corruption.frost)
        opened = open_images(*asked, revision=run.revision)
        if not self._has(opened.fingerprints):
            raise InputError(
                f"{run.data} does not hold the images and labels that {self.folder} ran on: give "
                "those with --data"
            )
        return opened

    def pixels_at(self, rows: Sequence[int]) -> Iterator[np.ndarray | None]:
        """Yields the images of these rows of predictions.csv, as the model saw them."""
        run, skipped = self.settings, {image["file"] for image in self.result["unreadable"]}
        stream = arrange(self.images.segments_for(self.checkpoint), run.stream, run.reading.seed)
        places = [
            (segment, index)
            for segment in stream
            for index in segment.order.tolist()
            if not skipped or segment.dataset.record(index).name not in skipped
        ]

        def pixels(row: int) -> np.ndarray | None:
            segment, index = places[row]
            record = segment.dataset.record(index)
            found = attempt(lambda: segment.pipeline.pixels(record, index), record, True)
            return None if isinstance(found, Unreadable) else found

        return map_ahead(pixels, rows, ahead=16)
