"""The model and the images of a finished run, opened again and checked against its fingerprints."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from attent_jax.assembly.images import OpenedData, open_images
from attent_jax.assembly.models import CONFIGURATION, model_fingerprints, open_model, zero_shot
from attent_jax.commands import runs
from attent_jax.commands.options import Adapt
from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path, is_remote
from attent_jax.core.settings import PATH_SETTINGS, group_at
from attent_jax.data.batches import Unreadable, attempt, map_ahead
from attent_jax.data.corruptions.catalogue import Corruption
from attent_jax.data.streams import arrange
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.stored.earlier_releases import configurations_with_any_head
from attent_jax.stored.runs import read_finished


def _found(path: str, starts: Sequence[Path]) -> str:
    """Returns a path as the run was given it, from the first of these folders where it exists."""
    if "://" in path or path.startswith(("~", "tfds:")):
        return path
    for start in starts:
        if (start / path).exists() or (
            "*" in path and any((start / path).parent.glob(Path(path).name))
        ):
            return path if start == Path.cwd() else str(start / path)
    return path


class FinishedRun:
    def __init__(self, path: str, moved: Mapping[str, str | None]) -> None:
        """`moved` has the paths that take the place of the run's own, by their settings' names."""
        self.folder = as_path(path)
        self.result: dict[str, Any] = read_finished(self.folder)
        # A run that was copied with its data, or that recorded no folder, began in one above it.
        starts = [Path(self.result.get("working_folder", Path.cwd())), Path.cwd()]
        starts += [] if is_remote(self.folder) else self.folder.absolute().parents
        given = self.result["settings"] | {
            name: moved.get(name) or (own and _found(own, starts))
            for name in PATH_SETTINGS
            if (own := self.result["settings"].get(name)) or moved.get(name)
        }
        self.settings = group_at(given, Adapt, out=path)

    def _has(self, fingerprints: Mapping[str, Any]) -> bool:
        return all(self.result["fingerprints"].get(name) == x for name, x in fingerprints.items())

    @cached_property
    def checkpoint(self) -> Checkpoint:
        """The source model, with all its classes."""
        model = self.settings.model
        checkpoint = open_model(model)
        if checkpoint.text_tower and "zero_shot_classes" in self.result:
            checkpoint = zero_shot(checkpoint, self.result["zero_shot_classes"], model)
        weights = {
            x: own for x, own in model_fingerprints(checkpoint).items() if x != CONFIGURATION
        }
        configuration = self.result["fingerprints"].get(CONFIGURATION)
        if not self._has(weights) or configuration not in configurations_with_any_head(checkpoint):
            raise InputError(
                f"{model.model} is not the model that {self.folder} adapted, or has other class "
                "names: give that one with --model, and any --classes"
            )
        return checkpoint

    @cached_property
    def images(self) -> OpenedData:
        run = self.settings
        corruptions = runs.corruptions_of(run) or self._corruptions_read()
        opened = open_images(run.data, run.reading, corruptions, run.corruption.frost)
        if not self._has(opened.fingerprints):
            raise InputError(
                f"{run.data} does not hold the images and labels that {self.folder} ran on: give "
                "those with --data"
            )
        return opened

    def _corruptions_read(self) -> list[Corruption]:
        """Returns those of a tree that the run went through, which may since have gained others."""
        names = dict.fromkeys(part["corruption"] for part in self.result["segments"])
        return [
            Corruption(name, int(severity))
            for name, _, severity in (x.rpartition(":") for x in names if x)
        ]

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
