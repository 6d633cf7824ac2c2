"""`attent drift`: has my data shifted?"""

import math
import statistics
from typing import Any

import jax.numpy as jnp

from attent_jax.assembly import statistics as stored
from attent_jax.assembly.images import check_preprocessing, open_images
from attent_jax.assembly.models import open_model
from attent_jax.assembly.placement import place_model
from attent_jax.commands.options import Drift
from attent_jax.core.contracts import Batch, Frozen, Scalar, StepInfo
from attent_jax.core.errors import InputError
from attent_jax.core.offers import Offer, check_needs
from attent_jax.core.progress import say
from attent_jax.core.settings import ComputeSettings, MethodSettings
from attent_jax.data.corruptions.catalogue import parse_corrupt_flag
from attent_jax.engine.device_groups import all_devices
from attent_jax.engine.tasks import run_unsaved
from attent_jax.methods import drift as gauge
from attent_jax.methods.choice import choose_method
from attent_jax.methods.stages.steer import read_drift
from attent_jax.models.vit.sliced import SlicedViT
from attent_jax.stats.early import signatures_of

_BATCH_SIZE = 32


def _of_many_scenes(model: SlicedViT, frozen: Frozen, batch: Batch) -> Scalar:
    return read_drift(model, frozen, batch)[1]


def _of_any_scenes(model: SlicedViT, frozen: Frozen, batch: Batch) -> Scalar:
    """Returns the auto recipe's score, which knows how far out one clean scene may lie."""
    signatures, _ = signatures_of(model, frozen.weights, batch.images)
    view = gauge.calibrated_view_of(batch, signatures, frozen.statistics)
    return gauge.score(view, gauge.calibrate(frozen.statistics))


def drift(settings: Drift) -> None:
    corruptions = parse_corrupt_flag(settings.corruption.corrupt)
    opened = open_images(settings.data, settings.reading, corruptions, settings.corruption.frost)
    given = stored.read_statistics(settings.stats)
    checkpoint = open_model(settings.model)
    check_needs({Offer.STAGES: "the drift score"}, checkpoint)
    segments = opened.as_a_sample().segments_for(checkpoint)
    plan = place_model(checkpoint.config, segments, all_devices(), ComputeSettings(_BATCH_SIZE))

    def measure(method: MethodSettings, score: Any) -> tuple[list[list[float]], list[int]]:
        """Returns each segment's scores, one a batch, and its number of images."""
        choice = choose_method(method)
        pipeline, preprocess = segments[0].pipeline, settings.reading.preprocess or "checkpoint"
        source = stored.choose_statistics(
            given, settings.stats, checkpoint, choice, pipeline.resize
        )
        assert source is not None
        resizing = check_preprocessing(segments[0])
        if refusal := stored.resizing_conflict(source, preprocess, pipeline, resizing):
            raise InputError(refusal)
        stored.warn_of_weak_statistics(source, choice)

        def step(frozen: Frozen, state: None, batch: Batch) -> tuple[None, StepInfo]:
            no_answers = jnp.zeros((len(batch.images), 1))
            return state, StepInfo(no_answers, {"drift": score(plan.model, frozen, batch)})

        frozen = Frozen(checkpoint.weights, stored.needed_arrays(source, choice.statistics))
        skip = settings.reading.skip_unreadable
        scores: list[list[float]] = [[] for _ in segments]
        counts = [0] * len(segments)
        for done in run_unsaved(lambda _: None, step, frozen, segments, plan.batch_size, skip):
            counts[done.batch.segment] += len(done.ids)
            if not math.isnan(done.metrics["drift"]):
                scores[done.batch.segment].append(done.metrics["drift"].item())
        return scores, counts

    scores, counts = measure(MethodSettings("source", drift="record"), _of_many_scenes)
    if not all(scores) and segments[0].dataset.moment is not None:  # a fixed camera
        scores, counts = measure(MethodSettings("source", drift="auto"), _of_any_scenes)
    if not all(scores):
        raise InputError(
            f"--data {settings.data} shows fewer than four different scenes, which cannot tell "
            "a shift from a subject: give more"
        )
    for segment, own, count in zip(segments, scores, counts, strict=True):
        name = segment.pipeline.corruption or segment.dataset.corruption
        say(f"{name}: " * (len(segments) > 1) + _verdict(own, count))


def _verdict(scores: list[float], images: int) -> str:
    median, over = statistics.median(scores), sum(score > 1 for score in scores)
    verdict = "Shifted" if median > 1 else "Not shifted"
    advice = "; try `attent adapt --recipe auto`" if median > 1 else ""
    return (
        f"{verdict}: the drift score of {images} images is {median:.2f}, and is over 1 in {over} "
        f"of {len(scores)} batches{advice}"
    )
