"""The model and the images of a finished run, opened again and checked against its fingerprints."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from attent_jax.assembly.images import OpenedData, in_arrival_order, open_images
from attent_jax.assembly.library import Library, corruptions_of
from attent_jax.assembly.models import CONFIGURATION, model_fingerprints, open_model, zero_shot
from attent_jax.assembly.plan import Plan, resolve
from attent_jax.assembly.statistics import fitting_statistics, read_statistics
from attent_jax.commands.options import Adapt
from attent_jax.core.errors import DoubtError, InputError
from attent_jax.core.flags import group_at
from attent_jax.core.paths import as_path, is_remote
from attent_jax.core.resize import STRAIGHT_RESIZE, Resize
from attent_jax.core.run_settings import RunSettings
from attent_jax.core.settings import (
    PATH_SETTINGS,
    DataSettings,
    MethodSettings,
    ModelSettings,
    ScoringSettings,
)
from attent_jax.data.batches import Segment, Unreadable, attempt, map_ahead
from attent_jax.data.corruptions.catalogue import Corruption
from attent_jax.data.dataset import Dataset
from attent_jax.data.decode import SEVERAL_PAGES
from attent_jax.data.labels.beside import NO_TABLE
from attent_jax.data.labels.matching import match_label_sets, match_labels
from attent_jax.data.pipeline import resize_for
from attent_jax.data.splits import NO_SPLITS
from attent_jax.data.streams import arrange
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.heads.catalogue import head_of
from attent_jax.stats.statistics import Statistics
from attent_jax.stored.earlier_releases import configurations_with_any_head
from attent_jax.stored.runs import PREDICTIONS, read_finished
from attent_jax.stored.tables import read_table

Settings = TypeVar("Settings", ModelSettings, DataSettings)
Opened = TypeVar("Opened")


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


def _with(settings: Settings, flags: Mapping[str, Any]) -> Settings:
    """Adds these flags. One that may be repeated keeps the values that it has."""
    repeats = {x.name for x in fields(settings) if x.metadata.get("repeats")}
    before = {name: f"{own}\n" for name in repeats if (own := getattr(settings, name))}
    added: Any = {name: before[name] + x if name in before else x for name, x in flags.items()}
    return replace(settings, **added)


def _first_that_fits(
    settings: Settings,
    readings: Iterable[Mapping[str, Any]],
    if_it_fits: Callable[[Settings], Opened | None],
) -> Opened | None:
    """Opens an input with each of these sets of flags, until it has the run's fingerprints.

    An earlier release guessed where today's asks, so each doubt is given the flag that settles it.
    If no reading can be opened at all, the first one's refusal is raised.
    """
    refusals, has_opened = list[InputError](), False
    for flags in readings:
        given, doubts = _with(settings, flags), []
        while True:
            try:
                if found := if_it_fits(given):
                    return found
                has_opened = True
            except DoubtError as doubt:
                if doubt.settled_by not in doubts:
                    doubts.append(doubt.settled_by)
                    given = _with(given, doubt.settled_by)
                    continue
                refusals.append(doubt)
            except InputError as refusal:
                refusals.append(refusal)
            break
    if not has_opened:
        raise refusals[0]
    return None


def _readings_of_data(result: Mapping[str, Any]) -> Iterator[dict[str, str]]:
    """Yields no flags, and then those that give the ways in which earlier releases read data."""
    yield {}
    layout = result["segments"][0].get("layout", "")
    split = re.search(r"shards, split (test|val|train)$", layout)
    whole = {"split": f"*{split[1]}*" if split else NO_SPLITS}
    if "shards" in layout:
        yield whole
        yield whole | {"accept": "repeated-names"}
    elif not layout.startswith("TFDS"):
        whole |= {} if result["settings"].get("labels") else {"labels": NO_TABLE}
        yield whole | {"accept": "plain-video" if layout == "video" else "images"}


class _Reopened(Library):
    def __init__(self, checkpoint: Checkpoint, images: OpenedData) -> None:
        super().__init__()
        self._checkpoint, self._images = checkpoint, images

    def images(self, settings: RunSettings) -> OpenedData:
        return self._images

    def model(self, settings: RunSettings) -> Checkpoint:
        return self._checkpoint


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

    @property
    def is_pixelwise(self) -> bool:
        return self.settings.method.pixelwise

    def _has(self, fingerprints: Mapping[str, Any]) -> bool:
        return all(self.result["fingerprints"].get(name) == x for name, x in fingerprints.items())

    @cached_property
    def checkpoint(self) -> Checkpoint:
        """The source model, with all its classes."""
        model, size = self.settings.model, self.result["segments"][0].get("image_size")
        side = re.search(r"to (\d+)", self.result.get("preprocessing", ""))
        crop = {"assume": f"crop={size / int(side[1])}"} if size and side else {}
        # Earlier releases kept a prompt's capitals, and mixed some image processors with another.
        readings = [{}, {"assume": "case=kept"}, {"image_size": size}, {"image_size": size} | crop]
        if found := _first_that_fits(model, readings, self._model_if_it_fits):
            return found
        raise InputError(
            f"{model.model} is not the model that {self.folder} adapted, or has other class "
            "names: give that one with --model, and any --classes"
        )

    def _model_if_it_fits(self, model: ModelSettings) -> Checkpoint | None:
        checkpoint = open_model(model)
        if checkpoint.text_tower and "zero_shot_classes" in self.result:
            checkpoint = zero_shot(checkpoint, self.result["zero_shot_classes"], model)
        weights = {
            x: own for x, own in model_fingerprints(checkpoint).items() if x != CONFIGURATION
        }
        configuration = self.result["fingerprints"].get(CONFIGURATION)
        is_it = self._has(weights) and configuration in configurations_with_any_head(checkpoint)
        return checkpoint if is_it else None

    @cached_property
    def images(self) -> OpenedData:
        run = self.settings
        if run.watch:
            names = read_table(self.folder / PREDICTIONS, ["file"])["file"]
            return in_arrival_order(run.data, run.reading, names)
        corruptions = corruptions_of(run) or self._corruptions_read()

        def if_they_fit(reading: DataSettings) -> OpenedData | None:
            opened = open_images(run.data, reading, corruptions, run.corruption.frost)
            return opened if self._has(opened.fingerprints) else None

        # A run that did not skip a TIFF of several pages has read its first page, or met none.
        has_skipped = any(SEVERAL_PAGES in str(image) for image in self.result["unreadable"])
        reading = run.reading if has_skipped else _with(run.reading, {"accept": "first-page"})
        if opened := _first_that_fits(reading, _readings_of_data(self.result), if_they_fit):
            return replace(opened, datasets=list(map(self._as_matched, opened.datasets)))
        raise InputError(
            f"{run.data} does not hold the images and labels that {self.folder} ran on: give "
            "those with --data"
        )

    def _as_matched(self, dataset: Dataset) -> Dataset:
        """Settles any doubt about the labels as the run did, which only warned of it."""
        dataset, config = replace(dataset, takes_closest_class=True), self.checkpoint.config
        match = match_label_sets if head_of(self.checkpoint).is_multi_label else match_labels
        try:
            if dataset.labelled and not self.is_pixelwise:
                match(dataset, self.checkpoint.class_names, config.classes)
        except DoubtError:
            return replace(dataset, numbering=dataset.numbering._replace(first=0))
        return dataset

    def _corruptions_read(self) -> list[Corruption]:
        """Returns those of a tree that the run went through, which may since have gained others."""
        names = dict.fromkeys(part["corruption"] for part in self.result["segments"])
        return [
            Corruption(name, int(severity))
            for name, _, severity in (x.rpartition(":") for x in names if x)
        ]

    @property
    def resize(self) -> Resize | None:
        """The paper's protocol squashes small images, and crops photos."""
        if self.result["preprocessing"] == STRAIGHT_RESIZE.describe(
            self.checkpoint.config.image_size
        ):
            return STRAIGHT_RESIZE
        return resize_for(self.settings.reading.preprocess or "checkpoint", self.checkpoint.resize)

    @cached_property
    def statistics(self) -> Statistics | None:
        """Those that the run was given, or else any that come with its model."""
        path = self.settings.stats
        return fitting_statistics(self.checkpoint, read_statistics(path), path, self.resize)

    @property
    def has_adapted(self) -> bool:
        """Whether any image's features may differ from the source model's."""
        if "choices" in self.result:
            return set(self.result["choices"]["steps"]) - {"source"} != set()
        return self.settings.method.method != "source"

    def unadapted(self) -> Plan:
        """Returns the plan of the same run with the source model."""
        source, plain = MethodSettings("source", pixelwise=self.is_pixelwise), ScoringSettings()
        settings = replace(self.settings, method=source, scoring=plain, stats=None)
        return resolve(settings, _Reopened(self.checkpoint, self.images))

    @cached_property
    def _places(self) -> list[tuple[Segment, int]]:
        run, skipped = self.settings, {image["file"] for image in self.result["unreadable"]}
        stream = arrange(self.images.segments_for(self.checkpoint), run.stream, run.reading.seed)
        return [
            (segment, index)
            for segment in stream
            for index in segment.order.tolist()
            if not skipped or segment.dataset.record(index).name not in skipped
        ]

    def place_of(self, row: int) -> tuple[Segment, int]:
        """Returns where in the data the image of a row of predictions.csv lies."""
        return self._places[row]

    def pixels_at(self, rows: Sequence[int]) -> Iterator[np.ndarray | None]:
        """Yields the images of these rows of predictions.csv, as the model saw them."""

        def pixels(place: tuple[Segment, int]) -> np.ndarray | None:
            segment, index = place
            record = segment.dataset.record(index)
            found = attempt(lambda: segment.pipeline.pixels(record, index), record, True)
            return None if isinstance(found, Unreadable) else found

        return map_ahead(pixels, list(map(self.place_of, rows)), ahead=16)
