"""Opening what a command was given. All that can be checked without the model is checked first."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import islice, product
from typing import Any

import numpy as np

from attent_jax.core.errors import InputError, reading
from attent_jax.core.paths import as_path
from attent_jax.core.resize import Resize
from attent_jax.core.settings import DataSettings, ModelSettings
from attent_jax.core.storage import digest, fingerprint
from attent_jax.data.batches import Segment, stream_order
from attent_jax.data.class_files import read_class_names
from attent_jax.data.classes import check_renaming
from attent_jax.data.corruptions.catalogue import Corruption, counts_as_cifar
from attent_jax.data.corruptions.filters import Bytes
from attent_jax.data.dataset import Dataset
from attent_jax.data.decode import UnreadableImageError, decode
from attent_jax.data.listing import list_images
from attent_jax.data.pipeline import Pipeline, resize_for
from attent_jax.data.sources import open_data
from attent_jax.methods.choice import MethodChoice, no_stages
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.config import ViTConfig
from attent_jax.models.load import load_checkpoint
from attent_jax.models.parameters import PARAMETER_SETS
from attent_jax.stats.early import has_stages
from attent_jax.stats.statistics import Identity

log = logging.getLogger(__name__)

_SAMPLE = 8  # images looked at to describe a data set


def open_model(settings: ModelSettings) -> Checkpoint:
    names = None if settings.classes is None else read_class_names(as_path(settings.classes))
    checkpoint = load_checkpoint(settings.model, settings.image_size)
    if names is None:
        return checkpoint
    check_renaming(str(settings.classes), names, checkpoint.class_names, checkpoint.config.classes)
    return replace(checkpoint, class_names=names)


def require_head(checkpoint: Checkpoint, model: str) -> None:
    if not checkpoint.has_head:
        raise InputError(
            f"--model {model} has a missing or all-zero classifier head, so it predicts nothing: "
            "give a fine-tuned checkpoint, or make one with `attent finetune`"
        )


def require_attention(checkpoint: Checkpoint, model: str, reader: str) -> ViTConfig:
    if not isinstance(checkpoint.config, ViTConfig):
        raise InputError(
            f"{reader} reads attention, and --model {model} is a ResNet: give a ViT, or use "
            "--method tent alone"
        )
    return checkpoint.config


def classifies_its_class_token(checkpoint: Checkpoint) -> bool:
    return isinstance(checkpoint.config, ViTConfig) and checkpoint.config.pooling == "token"


def require_class_token(checkpoint: Checkpoint, model: str) -> None:
    if not classifies_its_class_token(checkpoint):
        raise InputError(f"foa reads a class token, and --model {model} has none: give such a ViT")


def require_stages(checkpoint: Checkpoint, part: str) -> None:
    if not has_stages(checkpoint.config):
        raise no_stages(part)


def check_method_suits(choice: MethodChoice, checkpoint: Checkpoint, model: str) -> None:
    require_head(checkpoint, model)
    for part in choice.staged_parts:
        require_stages(checkpoint, part)
    if choice.reads_entropy:
        require_attention(checkpoint, model, choice.settings.method)
    if "class_tokens" in choice.needs:
        require_class_token(checkpoint, model)
    if choice.settings.params:
        PARAMETER_SETS[choice.settings.params](checkpoint.weights)


def model_fingerprints(checkpoint: Checkpoint) -> dict[str, Any]:
    described = [asdict(checkpoint.config), checkpoint.class_names, asdict(checkpoint.resize)]
    return {"weights": checkpoint.fingerprint, "model_configuration": digest(described)}


def fingerprints_of(checkpoint: Checkpoint, opened: "OpenedData") -> dict[str, Any]:
    """What a job has in place of its paths."""
    return model_fingerprints(checkpoint) | {
        "data": [dataset.fingerprint for dataset in opened.datasets],
        "frost": fingerprint({str(n): x for n, x in enumerate(opened.frost)})
        if opened.frost
        else None,
    }


def identity_of(checkpoint: Checkpoint) -> Identity:
    config = checkpoint.config
    return Identity(checkpoint.fingerprint, config.image_size, config.pixel_mean, config.pixel_std)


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
        with reading(path / file, "replace it"):
            overlays.append(np.asarray(decode(path / file, apply_exif=False)))
    return overlays


@dataclass(frozen=True)
class OpenedData:
    """Data sets and what to do with them, short of the model's input size."""

    datasets: Sequence[Dataset]
    settings: DataSettings
    corruptions: Sequence[Corruption] = ()  # to apply in turn, if the data set is clean
    frost: Sequence[Bytes] = ()

    def segments(self, size: int, checkpoint_resize: Resize) -> list[Segment]:
        """The paper's protocol: each data set in the same order, from a fresh start."""
        settings = self.settings
        segments = []
        is_clean = self.datasets[0].corruption is None
        applied: Sequence[Corruption | None] = self.corruptions if is_clean else ()
        for dataset, corruption in product(self.datasets, applied or [None]):
            pipeline = Pipeline(
                size,
                resize_for(settings.preprocess, checkpoint_resize) if is_clean else None,
                apply_exif=settings.exif == "apply"
                or (settings.exif == "auto" and not dataset.benchmark),
                corruption=corruption,
                seed=settings.seed,
                frost=self.frost,
            )
            order = stream_order(
                dataset.size, shuffle=settings.shuffle, seed=settings.seed, limit=settings.limit
            )
            segments.append(Segment(dataset, pipeline, order))
        return segments


def open_images(
    data: str,
    settings: DataSettings,
    corruptions: Sequence[Corruption] = (),
    frost: str | None = None,
    *,
    training: bool = False,
) -> OpenedData:
    overlays = read_frost(frost)
    datasets = open_data(data, settings.labels, corruptions, training=training)
    return OpenedData(datasets, settings, corruptions, overlays)


def sample_sizes(segment: Segment) -> list[tuple[int, int]]:
    """The width and height of the first few images that can be read."""

    def sizes() -> Iterator[tuple[int, int]]:
        for index in islice(segment.order, _SAMPLE):
            with suppress(UnreadableImageError):
                record = segment.dataset.record(int(index))
                yield decode(record.image, apply_exif=segment.pipeline.apply_exif).size

    return list(sizes())


def check_preprocessing(segment: Segment) -> str:
    """Says what will be done to the images, and warns if that looks like a second crop."""
    pipeline, sizes = segment.pipeline, sample_sizes(segment)
    size = pipeline.size
    crops = pipeline.resize is not None and pipeline.resize.resized_side(size) > size
    if crops and set(sizes) == {(size, size)} and not counts_as_cifar(size, size):
        log.warning(
            "the images are %dx%d already and will be enlarged and cropped; if they have been "
            "cropped before, pass --preprocess none",
            size,
            size,
        )
    return pipeline.describe(max(sizes, key=max, default=(size, size)))
