"""`finetune --head-only` on images with masks: one pass, then a linear head on the patches."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from attent_jax.assembly.images import OpenedData, sample_sizes
from attent_jax.assembly.masks import check_masks
from attent_jax.assembly.models import given_classes
from attent_jax.commands.collect import entries_in, with_step
from attent_jax.commands.options import Finetune
from attent_jax.commands.training.head_only import measuring_task, write_measured
from attent_jax.commands.training.model_folder import Start, with_new_head, write_model
from attent_jax.core.errors import InputError
from attent_jax.core.pixelwise import MOST_PIXELWISE_CLASSES
from attent_jax.core.resize import STRAIGHT_RESIZE
from attent_jax.core.settings import MAX_IMAGE_SIZE
from attent_jax.data.labels.new_classes import spellings
from attent_jax.engine.loop import Step
from attent_jax.engine.tasks import Outcome, Task
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.heads.catalogue import PIXELS
from attent_jax.models.heads.linear import Linear
from attent_jax.models.heads.pixels import mean_iou
from attent_jax.models.load import load_as_stored, with_image_size
from attent_jax.models.vit.network import feature_grid
from attent_jax.stats.measure import Labels
from attent_jax.stats.pixelwise import PATCH_SAMPLE, Patches
from attent_jax.stored.checkpoints import Tables
from attent_jax.stored.features import as_text, from_text
from attent_jax.stored.states import Totals
from attent_jax.teaching.pixels import confusion_of, fit_to_masks, shares_of

log = logging.getLogger(__name__)

_USUAL_PATCHES = 768  # of a frame, as in 24 rows of 32
_MOST_PATCHES = 200_000  # that the head is fitted to, from all frames alike
_MOST_OBLONG = 4  # a frame's longer side over its shorter one; a thinner frame is stretched


def starting_model(settings: Finetune, opened: OpenedData) -> Checkpoint:
    """Checks the masks, and returns the backbone at the frames' shape, under an all-zero head."""
    training, [segment, *others] = settings.training, opened.segments(1, STRAIGHT_RESIZE)
    if not training.head_only:
        raise InputError(
            f"{settings.data} has masks, which only a head is fitted to: add --head-only"
        )
    if others or training.group_column or training.group_pattern:
        raise InputError("a pixel-wise head takes one set of images, and no groups: leave them out")
    assert segment.dataset.masks is not None
    names = given_classes(settings.model) or segment.dataset.masks.class_names
    in_masks = check_masks(segment, len(names) if names else None, names)
    if not 2 <= (classes := len(names) if names else in_masks) <= MOST_PIXELWISE_CLASSES:
        raise InputError(
            f"the masks have {classes} class(es): give from 2 to {MOST_PIXELWISE_CLASSES}"
        )
    pretrained = load_as_stored(settings.model.model, settings.model.assume)
    checkpoint = with_new_head(pretrained, settings.model.model, names, classes, PIXELS)
    aspects = [width / height for width, height in sample_sizes(segment)] or [1]
    aspect = float(np.clip(np.median(aspects), 1 / _MOST_OBLONG, _MOST_OBLONG))
    patch = checkpoint.config.patch_size  # type: ignore[union-attr]
    rows = min(round((_USUAL_PATCHES / aspect) ** 0.5), MAX_IMAGE_SIZE // patch)
    checkpoint = with_image_size(checkpoint, settings.model.image_size or rows * patch, aspect)
    return replace(checkpoint, resize=STRAIGHT_RESIZE)


def as_task(start: Start) -> Task:
    checkpoint, masks = start.checkpoint, start.segment.dataset.masks
    assert masks is not None
    classes, grid = checkpoint.config.classes, feature_grid(checkpoint.config)  # type: ignore[arg-type]
    with_masks = sum(masks.files[index] is not None for index in start.segment.order)
    taken = max(_MOST_PATCHES // with_masks, 1)

    def account(totals: Totals, step: Step, number: int) -> tuple[Totals, Tables]:
        rows = []
        tables = step.metrics[PATCH_SAMPLE][step.mask, :taken]
        for index, patches in zip(step.ids.tolist(), map(Patches.of, tables), strict=True):
            if (mask := masks.load(index)) is not None:
                shares = shares_of(mask, grid, classes)[patches.places]
                rows += [(index, as_text(np.hstack([shares, patches.features])))] * int(
                    shares.any()
                )
        return with_step(totals, step, Labels(), start.settings.model.model), {"patches": rows}

    def write(folder: Path, outcome: Outcome) -> None:
        width = classes + len(Linear.of(checkpoint.weights).kernel)
        frames = [from_text(text, width) for _, text in sorted(map(tuple, outcome.rows("patches")))]
        if len(frames) < 2:
            raise InputError("fitting and testing a head takes two labelled images: add more")

        def split(part: list[np.ndarray]) -> list[np.ndarray]:
            return np.hsplit(np.vstack(part), [classes])[::-1]

        # Neighbouring frames are near copies, so the test takes the last ones by name.
        seen = len(frames) * 4 // 5
        tested = confusion_of(fit_to_masks(*split(frames[:seen])), *split(frames[seen:]))
        features, shares = split(frames)
        if missing := np.flatnonzero(~shares.any(axis=0)).tolist():
            listed = ", ".join(spellings(checkpoint.class_names, classes)[n] for n in missing[:8])
            log.warning(f"no mask shows {len(missing)} class(es), so none is answered: {listed}")
        head = Linear(*map(jnp.asarray, fit_to_masks(features, shares))).as_weights()
        described: dict[str, Any] = {"images": len(frames), "classes": classes}
        described |= {"held_out_images": len(frames) - seen, "held_out_mean_iou": mean_iou(tested)}
        write_model(start, checkpoint.weights | head, outcome, folder, head=described)
        write_measured(start, entries_in(outcome.progress.totals), folder)

    return measuring_task(start, account, write)


def summary(record: Mapping[str, Any]) -> tuple[str, list[str]]:
    fitted = (
        "a pixel-wise head for {classes} classes on {images} images. Patch by patch, its mean IoU "
        "was {held_out_mean_iou:.1f} % on the last {held_out_images}, which were first held out"
    )
    return fitted.format_map(record["head"]), []
