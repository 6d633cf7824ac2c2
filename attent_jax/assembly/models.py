"""From `--model` and its flags to a checkpoint, and what stored work knows it by."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from attent_jax.core.errors import InputError
from attent_jax.core.identity import RESIZE_FIELDS, identity
from attent_jax.core.paths import as_path
from attent_jax.core.settings import ModelSettings
from attent_jax.core.storage import digest
from attent_jax.data import imagenet
from attent_jax.data.dataset import Dataset
from attent_jax.data.labels.class_files import read_class_names
from attent_jax.data.labels.names import check_renaming, spoken
from attent_jax.data.labels.numbering import own_classes
from attent_jax.methods.catalogue import Subject, is_narrow
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.heads.reading import with_head_understood
from attent_jax.models.load import load_checkpoint, looks_like_model
from attent_jax.models.resnet import ResNetConfig
from attent_jax.models.zero_shot import with_zero_shot_head
from attent_jax.stored.earlier_releases import configurations_with_any_resize
from attent_jax.stored.jobs import Job

CONFIGURATION = "model_configuration"


def open_weights(settings: ModelSettings) -> Checkpoint:
    """Opens the checkpoint with its head and its class names as they are stored."""
    return load_checkpoint(settings.model, settings.image_size, settings.assume)


def public_name(model: str) -> str:
    """Names a model in a file that people pass on: by its name on the Hub, never by a path."""
    is_on_the_hub = "://" not in model and not as_path(model).exists() and looks_like_model(model)
    return model if is_on_the_hub else "a local checkpoint"


def given_classes(settings: ModelSettings) -> tuple[str, ...] | None:
    if settings.classes is None:
        return None
    return read_class_names(as_path(settings.classes), settings.index_column)


def open_model(settings: ModelSettings) -> Checkpoint:
    """Opens a classifier. CLIP and SigLIP are none until their classes are named."""
    names = given_classes(settings)
    checkpoint = with_head_understood(open_weights(settings), settings.model)
    if checkpoint.text_tower is not None:
        return checkpoint if names is None else zero_shot(checkpoint, names, settings)
    if settings.prompt is not None:
        raise InputError(
            f"--prompt needs a text tower, and {settings.model} has none: give a whole CLIP or "
            "SigLIP as transformers saves it, or leave --prompt out"
        )
    if names and len(names) == 1 and checkpoint.has_one_logit:
        names = (f"not {names[0]}", *names)
    if names is None:
        return checkpoint
    own, count = checkpoint.class_names, checkpoint.config.classes
    check_renaming(str(settings.classes), names, own, count, settings.trust_classes)
    return replace(checkpoint, class_names=names)


def zero_shot(checkpoint: Checkpoint, names: Sequence[str], settings: ModelSettings) -> Checkpoint:
    if len(names) < 2:
        raise InputError(
            f"zero-shot classification chooses among classes, and has {len(names)}: name two or "
            "more with --classes FILE"
        )
    known = imagenet.class_names()
    # ImageNet itself has two classes called crane, and published figures leave them so.
    are_imagenets = set(names) <= known.keys() | set(known.values())
    made = with_zero_shot_head(
        checkpoint,
        list(map(spoken, names)),
        settings.prompts,
        allows_twins=settings.trust_classes or are_imagenets,
        keeps_capitals="case=kept" in (settings.assume or "").split(),
    )
    return replace(made, class_names=tuple(f"{x} {known[x]}" if x in known else x for x in names))


def with_classes_of(
    dataset: Dataset, checkpoint: Checkpoint, settings: ModelSettings
) -> Checkpoint:
    """Lets the labels name the classes of a CLIP or SigLIP that has none yet, if they are words."""
    if checkpoint.text_tower is None or not dataset.labelled:
        return checkpoint
    names = tuple(imagenet.class_names()) if dataset.class_subset else own_classes(dataset)[0]
    if names is None or all(map(str.isdecimal, names)):
        return checkpoint
    return zero_shot(checkpoint, names, settings)


def job_for(checkpoint: Checkpoint, settings: dict[str, Any], others: Mapping[str, Any]) -> Job:
    """Returns the job of this model. `others` are the fingerprints of its other inputs."""
    reads_own_resize = settings["preprocess"] == "checkpoint"
    aliases = () if reads_own_resize else configurations_with_any_resize(checkpoint)
    return Job(settings, {**model_fingerprints(checkpoint), **others}, {CONFIGURATION: aliases})


def model_fingerprints(checkpoint: Checkpoint) -> dict[str, Any]:
    config, resize = checkpoint.config, identity(RESIZE_FIELDS, checkpoint.resize)
    described = [identity(config.STORED, config), checkpoint.class_names, resize]
    texts = {"texts": checkpoint.head_fingerprint} if checkpoint.head_fingerprint else {}
    return {"weights": checkpoint.fingerprint, **texts, CONFIGURATION: digest(described)}


def subject_of(checkpoint: Checkpoint, dataset: Dataset | None = None) -> Subject:
    subset, config = dataset and dataset.class_subset, checkpoint.config
    is_imagenet_r = subset == imagenet.class_subsets()["imagenet_r"]
    is_resnet = isinstance(config, ResNetConfig)
    is_corrupted = bool(dataset and dataset.corruption)
    kinds = (is_narrow(config), checkpoint.is_of_the_papers_kinds, is_corrupted)
    return Subject(config.classes, is_resnet, is_imagenet_r, *kinds)
