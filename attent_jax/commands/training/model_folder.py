"""The model that `finetune` starts from, and the folder that it leaves."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from attent_jax.assembly.placement import describe_execution
from attent_jax.assembly.statistics import identity_of
from attent_jax.commands.options import Finetune
from attent_jax.core.contracts import Weights
from attent_jax.core.errors import InputError
from attent_jax.core.resize import STRAIGHT_RESIZE
from attent_jax.core.storage import write_json
from attent_jax.data.batches import Segment
from attent_jax.data.labels.matching import ToClass
from attent_jax.engine.device_groups import DeviceGroup
from attent_jax.engine.tasks import Outcome
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.formats.google_writer import write_npz
from attent_jax.models.formats.huggingface_families import FAMILIES
from attent_jax.models.formats.huggingface_writer import (
    is_writable,
    model_type_of,
    write_huggingface,
)
from attent_jax.models.heads.catalogue import SOFTMAX, head_of
from attent_jax.models.heads.head import Head
from attent_jax.models.heads.linear import BIAS, KERNEL
from attent_jax.models.load import NPZ_IN_FOLDER, STATISTICS_FOLDER, load_checkpoint
from attent_jax.models.vit.config import ViTConfig
from attent_jax.models.vit.network import weight_shapes
from attent_jax.stats.measure import OF_THE_HEAD
from attent_jax.stats.merging import Entry
from attent_jax.stats.sample import SAMPLE_IMAGES
from attent_jax.stats.statistics import Statistics
from attent_jax.stored.jobs import Job
from attent_jax.stored.models import MODEL
from attent_jax.stored.statistics import save_statistics

_IMAGES_A_DEVICE = 16


class Start(NamedTuple):
    settings: Finetune
    job: Job
    checkpoint: Checkpoint  # with an all-zero head for the new classes
    segment: Segment  # each image once
    preprocessing: str
    to_class: ToClass
    group: DeviceGroup
    groups: np.ndarray | None  # of the data set's images, for holding out

    @property
    def images_a_forward_pass(self) -> int:
        return min(self.settings.training.batch_size, _IMAGES_A_DEVICE * len(self.group.devices))


def with_new_head(
    pretrained: Checkpoint,
    model: str,
    names: tuple[str, ...] | None,
    classes: int,
    head: Head = SOFTMAX,
) -> Checkpoint:
    """Returns the backbone under an all-zero head, which reads what transformers' would.

    What served only the old head is dropped, as Google's fine-tuning drops the pre-logits.
    """
    config = pretrained.config
    if not isinstance(config, ViTConfig):
        raise InputError(f"--model {model} is a ResNet, and `finetune` trains ViTs: give a ViT")
    # A class token that pretraining never read holds nothing, so such a model keeps its pooling.
    is_token_idle = config.class_token and config.pooling in ("mean", "mean_then_norm")
    if head.is_pixelwise:
        config = replace(config, pooling="none")
    elif head_of(pretrained).is_pixelwise:
        raise InputError(f"--model {model} has a pixel-wise head: give masks, or a plain backbone")
    elif (model_type := model_type_of(config, pretrained.family)) and not is_token_idle:
        config = replace(config, pooling=FAMILIES[model_type].classified)
    config = replace(config, pre_logits_width=None, projection_width=None, unit_features=False)
    config = replace(config, classes=classes, head=head.name)
    weights = {
        name: jnp.zeros(shape) if name in (KERNEL, BIAS) else pretrained.weights[name]
        for name, shape in weight_shapes(config).items()
    }
    new = replace(pretrained, config=config, weights=weights, class_names=names)
    return replace(new, problem_type=None, text_tower=None)


def write_checkpoint(checkpoint: Checkpoint, folder: Path, origin: Mapping[str, Any]) -> None:
    """Uses transformers' layout if that keeps the features as they are, as the statistics need."""
    config = checkpoint.config
    assert isinstance(config, ViTConfig)
    is_widened = config.layer_scale and config.pooling != "token_and_mean"
    if is_writable(checkpoint) and not is_widened:
        write_huggingface(checkpoint, folder)
    else:
        write_npz(checkpoint, folder / NPZ_IN_FOLDER, origin)


def write_statistics(statistics: Statistics, folder: Path, job: Mapping[str, Any]) -> None:
    """Stores them with the model in this folder, whose arrays may have been rearranged."""
    written = identity_of(load_checkpoint(str(folder)))
    own = replace(statistics, identity=written, model="the model that they lie in")
    (folder / STATISTICS_FOLDER).mkdir()
    save_statistics(own, folder / STATISTICS_FOLDER, job)


def write_taught_statistics(source: Statistics, new: dict[str, Entry], folder: Path) -> None:
    """All that comes before the head still holds."""
    entries = {name: x for name, x in source.entries.items() if name not in OF_THE_HEAD} | new
    job = {"settings": {"preprocess": source.preprocess}, "fingerprints": {}}
    write_statistics(replace(source, entries=entries), folder, job)


def on_sharing(model: Path) -> str:
    return (
        f"{model / STATISTICS_FOLDER} holds the features of up to {SAMPLE_IMAGES:,} training "
        "images, which tell much about them. To share the model, share only the files beside that "
        "folder."
    )


def write_model(
    start: Start, weights: Weights, outcome: Outcome, folder: Path, **record: Any
) -> None:
    """Writes the model, and a record of how it was made."""
    config, own = start.checkpoint.config, start.segment.pipeline.resize
    assert isinstance(config, ViTConfig)
    is_straight = start.preprocessing == STRAIGHT_RESIZE.describe(config.image_size)
    resize = STRAIGHT_RESIZE if is_straight else own or STRAIGHT_RESIZE
    trained = replace(start.checkpoint, weights=weights, resize=resize)
    write_checkpoint(trained, folder, {"settings": start.job.settings})
    common = {
        "format_version": MODEL.format_version,
        "preprocessing": start.preprocessing,
        "has_statistics": True,  # a model that an earlier release finished is left as it is
        **start.job.as_json(),
        **describe_execution(start.group, start.settings.training.precision, outcome),
    }
    write_json(folder / MODEL.mark, common | record)
