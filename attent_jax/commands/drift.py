"""`attent drift`: has my data shifted?"""

import math
import statistics

import jax.numpy as jnp

from attent_jax.assembly.placement import place_model
from attent_jax.assembly.plan import resolve
from attent_jax.assembly.statistics import needed_arrays
from attent_jax.commands.options import Drift
from attent_jax.core.contracts import Batch, Frozen, StepInfo
from attent_jax.core.errors import InputError
from attent_jax.core.offers import Offer, check_needs
from attent_jax.core.progress import say
from attent_jax.core.run_settings import RunSettings
from attent_jax.core.settings import ComputeSettings, MethodSettings
from attent_jax.engine.device_groups import all_devices
from attent_jax.engine.tasks import run_unsaved
from attent_jax.methods.drift import measure_drift
from attent_jax.stats.sample import check_sample

_BATCH_SIZE = 16  # as in the recipes, because a larger batch tells a shift more surely


def drift(settings: Drift) -> None:
    recording, compute = MethodSettings("source", drift="record"), ComputeSettings(_BATCH_SIZE)
    plan = resolve(RunSettings(**vars(settings), method=recording, compute=compute))
    sample, checkpoint = plan.images.as_a_sample(), plan.checkpoint
    check_needs({Offer.STAGES: "the drift score"}, checkpoint)
    plan.check_images()
    segments = sample.segments_for(checkpoint)
    placed = place_model(checkpoint.config, segments, all_devices(), compute)
    frozen = Frozen(checkpoint.weights, needed_arrays(plan.statistics, plan.choice.statistics))
    check_sample(frozen.statistics)

    def step(frozen: Frozen, state: None, batch: Batch) -> tuple[None, StepInfo]:
        no_answers = jnp.zeros((len(batch.images), 1))
        return state, StepInfo(no_answers, {"drift": measure_drift(placed.model, frozen, batch)})

    scores: list[list[float]] = [[] for _ in segments]
    counts, skip = [0] * len(segments), settings.reading.skip_unreadable
    for done in run_unsaved(lambda _: None, step, frozen, segments, placed.batch_size, skip):
        if len(done.ids):
            counts[done.batch.segment] += len(done.ids)
            scores[done.batch.segment].append(done.metrics["drift"].item())
    if not all(scores):
        raise InputError(f"--data {settings.data} has no image that can be read: check its files")
    if not all(math.isfinite(score) for own in scores for score in own):
        raise InputError(f"--model {settings.model.model} overflows: check its weights")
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
