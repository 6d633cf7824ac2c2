"""A checkpoint under a taught head, and the source's sample that teaching needs."""

from collections.abc import Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from attent_jax.core.errors import InputError
from attent_jax.core.offers import Offer
from attent_jax.data import imagenet
from attent_jax.data.labels.names import are_imagenet, are_placeholders, display_names
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.heads.catalogue import SOFTMAX, head_of
from attent_jax.models.heads.linear import Linear
from attent_jax.stats.early import SIGNATURE
from attent_jax.stats.sample import SAMPLE, sample_in
from attent_jax.stats.statistics import Statistics
from attent_jax.teaching.seen import Features


def can_be_taught(checkpoint: Checkpoint) -> bool:
    head = head_of(checkpoint)
    return Offer.STAGES in checkpoint.offers and not (head.is_multi_label or head.is_pixelwise)


def check_teachable(checkpoint: Checkpoint, instead: str) -> None:
    if head_of(checkpoint).is_pixelwise:
        raise InputError(
            "a pixel-wise head learns from masks, and from no single label: run `attent adapt` on "
            "some frames, and then `attent teach RUN --masks DIR`"
        )
    if not can_be_taught(checkpoint):
        kind = "multi-label" if head_of(checkpoint).is_multi_label else "a ResNet"
        raise InputError(
            f"the model is {kind}, and only a ViT with one class for each image can be taught: "
            + instead
        )


def sample_of(statistics: Statistics | None) -> Features | None:
    if statistics is None or not {SAMPLE, SIGNATURE} <= statistics.entries.keys():
        return None
    arrays = {name: statistics.entries[name].values for name in (SAMPLE, SIGNATURE)}
    return np.asarray(sample_in(arrays).features, np.float32)  # type: ignore[arg-type]


def no_sample(flag: str) -> InputError:
    return InputError(
        "teaching keeps the model's answers on a sample of clean images, and there are no "
        f"statistics with one: run `attent collect` on such images, and give {flag}"
    )


def lasting_names(checkpoint: Checkpoint) -> tuple[str, ...]:
    """Returns names that still tell the classes once there are more of them, or fewer."""
    names, count = checkpoint.class_names, checkpoint.config.classes
    if are_imagenet(names, count):
        pairs = zip(imagenet.class_names(), display_names(names, count), strict=True)
        return tuple(name if name.startswith(wnid) else f"{wnid} {name}" for wnid, name in pairs)
    return tuple(map(str, range(count))) if are_placeholders(names) else tuple(names or ())


def with_taught_head(
    checkpoint: Checkpoint, kernel: np.ndarray, bias: np.ndarray, names: Sequence[str] | None
) -> Checkpoint:
    """A taught head is a softmax, because its probabilities are calibrated as one."""
    return replace(
        checkpoint,
        config=replace(checkpoint.config, classes=len(bias), head=SOFTMAX.name),
        weights=checkpoint.weights | Linear(jnp.asarray(kernel), jnp.asarray(bias)).as_weights(),
        class_names=None if names is None else tuple(names),
        has_one_logit=False,
        head_fingerprint=None,
    )
