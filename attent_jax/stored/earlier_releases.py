"""How work that an earlier release stored compares with the same work today."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from attent_jax.core.identity import RESIZE_FIELDS, identity
from attent_jax.core.resize import PAPER_RESIZE, STRAIGHT_RESIZE
from attent_jax.core.storage import digest
from attent_jax.data.batches import Segment
from attent_jax.data.corruptions.catalogue import counts_as_cifar
from attent_jax.data.labels.matching import match_labels
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.heads.catalogue import SOFTMAX
from attent_jax.models.heads.reading import with_head_as_stored


def _resizes_as_stored(checkpoint: Checkpoint) -> list[dict[str, Any]]:
    """The first release knew no border or rounding, and took a large ResNet's input as cropped."""
    resize, usual = identity(RESIZE_FIELDS, checkpoint.resize), PAPER_RESIZE.crop_fraction
    first = {name: resize[name] for name in RESIZE_FIELDS}
    first["crop_fraction"] = min(first["crop_fraction"], 1)
    if checkpoint.family != "ResNet" or not checkpoint.resize.squash:
        # Its family's crop, wrongly laid under a smaller processor, was stored as 1 and not 1.0.
        return [resize, first, resize | {"crop_fraction": min(1, resize["crop_fraction"])}]
    cropped = first | {"crop_fraction": usual, "squash": False}
    return [resize, first, cropped, resize | {"first_read_as": usual}]


def configurations_with_any_resize(checkpoint: Checkpoint) -> set[str]:
    """Returns each fingerprint that a release has given this model's configuration.

    They differ only in the model's own resizing, which is not read under another `--preprocess`.
    """
    config = identity(checkpoint.config.STORED, checkpoint.config)
    return {digest([config, checkpoint.class_names, x]) for x in _resizes_as_stored(checkpoint)}


def configurations_with_any_head(checkpoint: Checkpoint) -> set[str]:
    """Adds those of the first release, which put a softmax on one logit and on multi-label ones."""
    stored = with_head_as_stored(checkpoint)
    softmax = replace(stored, config=replace(stored.config, head=SOFTMAX.name))
    unnamed = replace(softmax, class_names=softmax.class_names or ("LABEL_0",))
    return set().union(*map(configurations_with_any_resize, (checkpoint, softmax, unnamed)))


def correction_since_first_release(
    method: str,
    steps: Iterable[Mapping[str, Any]],
    segment: Segment,
    sizes: Sequence[tuple[int, int]],
    checkpoint: Checkpoint,
) -> str | None:
    """Names a correction that changes a result, and that no setting or fingerprint shows."""
    if method.removeprefix("recolour+") == "sar" and any(step.get("kept") == 0 for step in steps):
        return "SAR now moves by its momentum when it keeps no image"
    if segment.pipeline.small_resize != STRAIGHT_RESIZE and any(counts_as_cifar(*x) for x in sizes):
        return "small images are now resized as the checkpoint says"
    dataset = segment.dataset
    if dataset.numbering.names:
        to_class = match_labels(dataset, checkpoint.class_names, checkpoint.config.classes)
        numbers = list(map(int, dataset.label_names or ())) or range(dataset.label_count or 0)
        if any(to_class(label) != number for label, number in enumerate(numbers)):
            return "numbered labels that have names are now matched by name"
    return None
