"""From `--data` and its flags to streams. All that needs no model is checked before one loads."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import PurePath
from typing import Any, TypeVar

import numpy as np

from attent_jax.core.errors import InputError, unreadable
from attent_jax.core.paths import as_path
from attent_jax.core.resize import Resize
from attent_jax.core.settings import DataSettings, Preprocess
from attent_jax.core.storage import fingerprint
from attent_jax.data.arrivals import watched_dataset
from attent_jax.data.batches import Segment, stream_order
from attent_jax.data.corruptions.catalogue import CIFAR_SIDE, Corruption, counts_as_cifar
from attent_jax.data.corruptions.filters import Bytes
from attent_jax.data.dataset import Dataset
from attent_jax.data.decode import UnreadableImageError, bits_in_use, decode
from attent_jax.data.listing import list_images, natural_key
from attent_jax.data.pipeline import Pipeline, resize_for, small_resize_for
from attent_jax.data.sources import Labelling, open_data
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.heads.catalogue import head_of

log = logging.getLogger(__name__)

_SAMPLE = 8  # images looked at to describe a data set

Item = TypeVar("Item")


def read_frost(folder: str | None) -> list[Bytes]:
    if folder is None:
        return []
    path = as_path(folder)
    files = list_images(path) if path.is_dir() else []
    if not files:
        raise InputError(f"--frost {folder} is not a folder of images: give one, or leave it out")
    if [file.partition(".")[0] for file in files] == [f"frost{n}" for n in range(1, 7)]:
        files = files[:5]  # the release never draws its sixth
    overlays = []
    for file in files:
        try:
            overlays.append(np.asarray(decode(path / file, apply_exif=False)))
        except UnreadableImageError as error:
            raise unreadable(path / file, str(error), "replace it") from error
    return overlays


@dataclass(frozen=True)
class OpenedData:
    """Data sets and what to do with them, short of the model's input size."""

    datasets: Sequence[Dataset]
    settings: DataSettings
    corruptions: Sequence[Corruption] = ()  # to apply in turn, if the data set is clean
    frost: Sequence[Bytes] = ()
    samples_video: bool = False

    def as_a_sample(self) -> "OpenedData":
        """Lets a limit take frames from all over a video, and not from its start."""
        return replace(self, samples_video=True)

    @property
    def fingerprints(self) -> dict[str, Any]:
        """What a job has in place of the paths."""
        overlays = {str(n): overlay for n, overlay in enumerate(self.frost)}
        data = [dataset.fingerprint for dataset in self.datasets]
        masks = {"masks": own.fingerprint} if (own := self.datasets[0].masks) else {}
        return {"data": data, "frost": fingerprint(overlays) if overlays else None} | masks

    def segments_for(self, checkpoint: Checkpoint) -> list[Segment]:
        segments = self.segments(checkpoint.config.image_size, checkpoint.resize, "checkpoint")
        return [replace(x, pipeline=for_head(x.pipeline, checkpoint)) for x in segments]

    def segments(
        self, size: int, checkpoint_resize: Resize, by_default: Preprocess = "paper"
    ) -> list[Segment]:
        """Returns the paper's protocol: each data set in the same order, from a fresh start."""
        segments = []
        is_clean = self.datasets[0].corruption is None
        applied: Sequence[Corruption | None] = self.corruptions if is_clean else ()
        for dataset, corruption in product(self.datasets, applied or [None]):
            pipeline = pipeline_for(self.settings, size, checkpoint_resize, by_default, dataset)
            pipeline = replace(pipeline, corruption=corruption, frost=self.frost)
            segments.append(Segment(dataset, pipeline, self._order_of(dataset)))
        return segments

    def _order_of(self, dataset: Dataset) -> np.ndarray:
        settings = self.settings
        if settings.natural_order:
            return _natural_order(dataset)[: settings.limit]
        shuffle = settings.shuffle and (dataset.moment is None or self.samples_video)
        order = stream_order(
            dataset.size, shuffle=shuffle, seed=settings.seed, limit=settings.limit
        )
        return order if dataset.moment is None else np.sort(order)

    def without_classes(self) -> "OpenedData":
        """To a pixel-wise head, the folders that frames lie in say nothing."""
        plain = {"labelled": False, "label_names": None, "class_subset": None}
        return replace(self, datasets=[replace(each, **plain) for each in self.datasets])  # type: ignore[arg-type]

    def in_time_order(self) -> "OpenedData":
        """Leaves images that may be frames in their order. Labelled sets are still shuffled."""
        first = self.datasets[0]
        are_files = isinstance(first.record(0).image, PurePath)
        is_flat = are_files and not any("/" in first.record(n).name for n in range(first.size))
        if first.moment is not None or (first.labelled and not is_flat):
            return self
        is_unsorted = are_files and bool(np.any(np.diff(_natural_order(first)) < 0))
        return replace(
            self, settings=replace(self.settings, shuffle=False, natural_order=is_unsorted)
        )


def pipeline_for(
    settings: DataSettings, size: int, own: Resize, by_default: Preprocess, dataset: Dataset | None
) -> Pipeline:
    """`own` is the checkpoint's resizing. Files that are corrupted have been cropped already."""
    preprocess, is_benchmark = settings.preprocess or by_default, dataset and dataset.benchmark
    return Pipeline(
        size,
        None if dataset and dataset.corruption else resize_for(preprocess, own),
        apply_exif=settings.exif == "apply" or (settings.exif == "auto" and not is_benchmark),
        seed=settings.seed,
        bit_depth=settings.bit_depth,
        first_page="first-page" in (settings.accept or "").split(),
        small_resize=small_resize_for(preprocess, own),
    )


def for_head(pipeline: Pipeline, checkpoint: Checkpoint) -> Pipeline:
    if not head_of(checkpoint).is_pixelwise:
        return pipeline
    if pipeline.resize not in (None, checkpoint.resize):
        raise InputError("a pixel-wise head sees whole frames, uncropped: leave --preprocess out")
    return replace(pipeline, width=checkpoint.config.input_shape[1])


def _natural_order(dataset: Dataset) -> np.ndarray:
    order = sorted(range(dataset.size), key=lambda index: natural_key(dataset.record(index).name))
    return np.array(order, np.int32)


def in_arrival_order(data: str, settings: DataSettings, names: Sequence[str]) -> OpenedData:
    """Returns these files of a watched folder, which may since have gained and lost others."""
    return OpenedData([watched_dataset(as_path(data), names)], settings)


def as_begun(settings: DataSettings, stored: Mapping[str, Any]) -> DataSettings:
    """Spells out the resizing. Unless it is given, stored work keeps the one that it began with."""
    preprocess = settings.preprocess or stored.get("preprocess") or "checkpoint"
    return replace(settings, preprocess=preprocess)


def labelling_of(settings: DataSettings) -> Labelling:
    return Labelling(*(getattr(settings, name) for name in Labelling._fields))


def open_images(
    data: str,
    settings: DataSettings,
    corruptions: Sequence[Corruption] = (),
    frost: str | None = None,
    *,
    training: bool = False,
) -> OpenedData:
    overlays = read_frost(frost)
    datasets = open_data(
        data,
        labelling_of(settings),
        corruptions,
        training=training,
        fps=settings.fps,
    )
    return OpenedData(datasets, settings, corruptions, overlays)


def _of_sample(segment: Segment, read: Callable[[Any], Item]) -> Iterator[Item]:
    """Yields what `read` makes of a few images, of those that can be read."""
    # They come from all along the stream, unless only its start is quick to reach.
    step = 1 if segment.dataset.read_together else -(-len(segment.order) // _SAMPLE)
    for record in segment.dataset.records(segment.order[::step][:_SAMPLE].tolist()):
        with suppress(UnreadableImageError):
            yield read(record.image)


def sample_sizes(segment: Segment) -> list[tuple[int, int]]:
    return [image.size for image in _of_sample(segment, segment.pipeline.decoded)]


def check_bits(bits: int | None, flag: str = "--bit-depth ") -> None:
    """Refuses 16-bit images whose white could be at either of two depths."""
    if bits is not None and bits < 16:
        raise InputError(
            f"the 16-bit images use only {bits} bits, and would read as dark or black: give "
            f"{flag}{bits} or the camera's own depth, or {flag}16 if they are that dark"
        )


def warn_of_cifar_severities(sizes: Iterable[tuple[int, int]]) -> None:
    if any(counts_as_cifar(*size) and max(size) > CIFAR_SIDE for size in sizes):
        log.warning(
            "images of up to 64 pixels are corrupted at their own size with CIFAR-C's severities, "
            "which are milder than Tiny-ImageNet-C's: do not compare the errors with that set's"
        )


def describe_preprocessing(segment: Segment) -> str:
    size = segment.pipeline.size
    return segment.pipeline.describe(max(sample_sizes(segment), key=max, default=(size, size)))


def check_preprocessing(segment: Segment) -> str:
    """Says what will be done to the images, and refuses what looks like a misreading."""
    pipeline, sizes = segment.pipeline, sample_sizes(segment)
    size = pipeline.size
    if pipeline.bit_depth is None:
        check_bits(max(filter(None, _of_sample(segment, bits_in_use)), default=None))
    if pipeline.corruption is not None:
        warn_of_cifar_severities(sizes)
    crops = pipeline.resize is not None and pipeline.resize.resized_side(size) > size
    if crops and set(sizes) == {(size, size)} and not counts_as_cifar(size, size):
        log.warning(
            "the images are %dx%d already and will be enlarged and cropped; if they have been "
            "cropped before, pass --preprocess none",
            size,
            size,
        )
    return describe_preprocessing(segment)
