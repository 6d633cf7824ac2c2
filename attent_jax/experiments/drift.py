"""`attent drift`: has my data shifted?"""

import math
import statistics
from dataclasses import dataclass

import jax.numpy as jnp

from attent_jax.core.contracts import Batch, Frozen, StepInfo
from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path
from attent_jax.core.settings import (
    ComputeSettings,
    CorruptionSettings,
    DataSettings,
    MethodSettings,
    ModelSettings,
    required,
    setting,
)
from attent_jax.data.batches import Unreadable, load_batches, report_unreadable
from attent_jax.data.corruptions.catalogue import parse_corrupt_flag
from attent_jax.engine.loop import run_online
from attent_jax.engine.team import everyone
from attent_jax.experiments.inputs import (
    check_preprocessing,
    open_images,
    open_model,
    require_stages,
)
from attent_jax.experiments.planning import plan_run
from attent_jax.experiments.source_statistics import (
    choose_statistics,
    needed_arrays,
    warn_of_weak_statistics,
)
from attent_jax.methods.choice import choose_method, staged_vit
from attent_jax.methods.drift import read_drift
from attent_jax.stats.statistics import load_statistics

_BATCH_SIZE = 32


@dataclass(frozen=True)
class Sample(DataSettings):
    """Reading the data"""

    limit: int | None = setting(256, "take the first N images, after shuffling", "N")


@dataclass(frozen=True)
class Drift:
    """Say whether images are damaged in a way that the model's training data was not."""

    data: str = required("a folder of images, a benchmark, an .npz or tfds:NAME", "DIR")
    stats: str | None = setting(None, "from `collect`; those of the default model ship", "STATS")
    model: ModelSettings = ModelSettings()
    corruption: CorruptionSettings = CorruptionSettings()
    reading: Sample = Sample()


def drift(settings: Drift) -> None:
    corruptions = parse_corrupt_flag(settings.corruption.corrupt)
    opened = open_images(settings.data, settings.reading, corruptions, settings.corruption.frost)
    given = None if settings.stats is None else load_statistics(as_path(settings.stats))
    checkpoint = open_model(settings.model)
    require_stages(checkpoint, "the drift score")
    choice = choose_method(MethodSettings("source", drift="record"))
    source = choose_statistics(given, settings.stats, checkpoint, choice)
    assert source is not None
    segments = opened.segments(checkpoint.config.image_size, checkpoint.resize)
    warn_of_weak_statistics(source, choice, check_preprocessing(segments[0]))
    team = everyone()
    plan = plan_run(checkpoint.config, segments, team, ComputeSettings(_BATCH_SIZE))

    def step(frozen: Frozen, state: None, batch: Batch) -> tuple[None, StepInfo]:
        reading, _ = read_drift(staged_vit(plan.model, "--drift"), frozen, batch)
        no_answers = jnp.zeros((len(batch.images), 1))
        return state, StepInfo(no_answers, {"drift": reading.score})

    frozen = Frozen(checkpoint.weights, needed_arrays(source, choice.needs))
    skip = settings.reading.skip_unreadable
    batches = load_batches(segments, plan.batch_size, skip_unreadable=skip)
    scores: list[list[float]] = [[] for _ in segments]
    counts = [0] * len(segments)
    unreadable: list[Unreadable] = []
    for done in run_online(lambda _: None, step, frozen, batches, plan.batch_size, team.devices):
        unreadable += done.batch.unreadable.values()
        counts[done.batch.segment] += len(done.ids)
        if not math.isnan(done.metrics["drift"]):
            scores[done.batch.segment].append(done.metrics["drift"].item())
    report_unreadable(unreadable, sum(counts))
    if not all(scores):
        raise InputError(
            f"--data {settings.data} shows fewer than four different scenes, which cannot tell "
            "damage from subject: give more"
        )
    for segment, own, count in zip(segments, scores, counts, strict=True):
        name = segment.pipeline.corruption or segment.dataset.corruption
        print(f"{name}: " * (len(segments) > 1) + _verdict(own, count))


def _verdict(scores: list[float], images: int) -> str:
    median, over = statistics.median(scores), sum(score > 1 for score in scores)
    verdict = "Shifted" if median > 1 else "Not shifted"
    advice = "; try `attent adapt --recipe fast`" if median > 1 else ""
    return (
        f"{verdict}: the drift score of {images} images is {median:.2f}, and is over 1 in {over} "
        f"of {len(scores)} batches{advice}"
    )
