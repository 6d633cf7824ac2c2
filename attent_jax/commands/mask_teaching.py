"""`attent label` and `attent teach` under a pixel-wise head, whose labels are masks."""

import logging
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from attent_jax.api.functions import on_one_device
from attent_jax.assembly.masks import check_masks
from attent_jax.assembly.models import public_name
from attent_jax.commands.options import Label, Teach
from attent_jax.commands.reopening import FinishedRun
from attent_jax.commands.run_features import RunFeatures
from attent_jax.commands.run_labels import RunLabels
from attent_jax.commands.training.model_folder import (
    on_sharing,
    write_checkpoint,
    write_taught_statistics,
)
from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path
from attent_jax.core.progress import say
from attent_jax.core.settings import ComputeSettings
from attent_jax.core.storage import replacing, staged
from attent_jax.data.batches import Segment, load_batches
from attent_jax.data.listing import list_images
from attent_jax.data.mask_folders import mask_name, pair_masks
from attent_jax.models.heads.linear import Linear
from attent_jax.models.heads.pixels import mean_iou
from attent_jax.reports.teaching import counted
from attent_jax.stats.pixelwise import PATCH_SAMPLE, PATCHES_A_FRAME, Patches
from attent_jax.stored.runs import load_params
from attent_jax.stored.teaching import TEACHING, write_teaching
from attent_jax.teaching.choosing import choose
from attent_jax.teaching.pixels import PixelHead, confusion_of, shares_of, taught
from attent_jax.teaching.seen import Seen

log = logging.getLogger(__name__)

TO_MASK = "to_mask"
_USUAL_COUNT, _MOST_FRAMES, _FOLDS = 3, 100, 3


def choose_frames(run: FinishedRun, settings: Label) -> None:
    """Copies the frames into one folder, for a drawing tool. Each call adds others."""
    labels, folder = RunLabels(run), run.folder / TO_MASK
    features, paths = RunFeatures(labels), [folder / mask_name(file) for file in labels.files]
    asked = [image for image in features.rows if paths[image].exists()]
    images, count = features.pool(asked, is_kept=True), settings.count or _USUAL_COUNT * (not asked)
    pool = Seen.under(features.kept(images), *Linear.of(run.checkpoint.weights))
    chosen = [images[place] for place in choose(pool, range(len(asked)), count)]
    for image in chosen:
        segment, index = run.place_of(features.rows[image])
        frame = segment.pipeline.decoded(segment.dataset.record(index).image)
        paths[image].parent.mkdir(parents=True, exist_ok=True)
        with replacing(paths[image]) as file:
            frame.save(file, "PNG")
    say(
        f"{folder} holds {counted(len(asked + chosen), 'frame')} to label. Draw a mask for each, "
        "or for a part of it, and save those under the same names in another folder.",
        f"Then run: attent teach {shlex.quote(settings.run)} --masks DIR --out MODEL",
    )


def _masked_segments(run: FinishedRun, settings: Teach) -> list[Segment]:
    """Returns the run's frames that have a mask, under each of the run's corruptions."""
    if settings.masks is None or settings.given.labels is not None:
        raise InputError("a pixel-wise head learns from masks, and from no table: give --masks DIR")
    checkpoint, reading, folder = run.checkpoint, run.settings.reading, as_path(settings.masks)
    ignore = reading.ignore if settings.ignore is None else settings.ignore
    segments = run.images.segments_for(checkpoint)
    dataset = segments[0].dataset
    names = [dataset.record(index).name for index in range(dataset.size)]
    masks = pair_masks(names, folder, ignore, reading.first_label)
    order = np.array([n for n, file in enumerate(masks.files) if file], np.int32)
    if len(order) * len(segments) > _MOST_FRAMES:
        raise InputError(
            f"{folder} has masks for {len(order) * len(segments)} of the run's frames, and "
            f"teaching takes up to {_MOST_FRAMES}: use `attent finetune --head-only`"
        )
    if strangers := {folder / name for name in list_images(folder)} - set(masks.files):
        log.warning(f"left out {counted(len(strangers), 'file')} of no frame: {min(strangers)}")
    segments = [replace(x, dataset=replace(x.dataset, masks=masks), order=order) for x in segments]
    check_masks(segments[0], checkpoint.config.classes, checkpoint.class_names)
    return segments


def _labelled_patches(run: FinishedRun, segments: list[Segment]) -> Iterator[tuple[Any, ...]]:
    """Yields a frame's index, features and shares, as the source and as `auto` last saw it."""
    checkpoint, masks = run.checkpoint, segments[0].dataset.masks
    assert masks is not None
    model = on_one_device(checkpoint, ComputeSettings(1))
    features_of = jax.jit(lambda weights, images: model(weights, images).features[0])
    is_adapted = run.settings.method.drift == "auto" and run.has_adapted
    views = [checkpoint.weights, *[checkpoint.weights | load_params(run.folder)] * is_adapted]
    for batch in load_batches(segments, 1):
        for weights in views:
            features, mask = (
                np.asarray(features_of(weights, batch.images)),
                masks.load(batch.ids[0]),
            )
            shares = shares_of(mask, features.shape[:2], checkpoint.config.classes)  # type: ignore[arg-type]
            places = np.random.default_rng(0).permutation(np.flatnonzero(shares.any(axis=1)))
            if len(places := places[:PATCHES_A_FRAME]):
                yield batch.ids[0], features.reshape(len(shares), -1)[places], shares[places]


def teach_from_masks(run: FinishedRun, settings: Teach, out: Path) -> None:
    segments, statistics = _masked_segments(run, settings), run.statistics
    if statistics is None or PATCH_SAMPLE not in statistics.entries:
        raise InputError(
            "teaching keeps the model's answers on a sample of clean patches, and there are no "
            "statistics with one: run `attent collect` on clean frames, and give --stats"
        )
    source, sample = run.checkpoint, Patches.of(statistics.arrays()[PATCH_SAMPLE]).features
    old = PixelHead(*map(np.asarray, Linear.of(source.weights)))
    ids, *parts = zip(*_labelled_patches(run, segments), strict=True)
    frames = np.repeat(np.unique(ids, return_inverse=True)[1], list(map(len, parts[0])))
    features, shares, count = np.vstack(parts[0]), np.vstack(parts[1]), len(set(ids))

    def left_out(fold: np.ndarray) -> np.ndarray:
        head = taught(old, sample, features[~fold], shares[~fold])
        return confusion_of(head, features[fold], shares[fold])

    folds = [frames * _FOLDS // count == n for n in np.unique(frames * _FOLDS // count)]
    before = mean_iou(confusion_of(old, features, shares))
    after = mean_iou(np.sum(list(map(left_out, folds)), axis=0)) if count > 1 else None
    head = Linear(*map(jnp.asarray, taught(old, sample, features, shares))).as_weights()
    origin = {"source_model": public_name(run.settings.model.model)}
    record = {"masks": count, "mean_iou_before": before, "mean_iou_after": after}
    with staged(out, last=TEACHING) as folder:
        write_checkpoint(replace(source, weights=source.weights | head), folder, origin)
        write_taught_statistics(statistics, {}, folder)
        write_teaching(folder, record | origin | {"source_weights": source.fingerprint})
    measured = f"On {counted(count, 'mask')}, patch by patch, the mean IoU was {before:.1f} %"
    if after is None:
        say(f"{measured}. With a second mask, the gain can be measured too.")
    else:
        say(f"{measured} before, and {after:.1f} % under fits that had not seen the frame.")
    say(f"Use --model {out}", on_sharing(out))
