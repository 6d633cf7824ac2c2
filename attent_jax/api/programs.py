"""What all the streams of an `Adapter` share: weights, statistics and compiled programs."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from attent_jax.api.functions import PathLike, Seeding, on_one_device
from attent_jax.assembly import statistics as source
from attent_jax.assembly.models import CONFIGURATION, job_for, open_model, subject_of
from attent_jax.assembly.planning import check_batch_size
from attent_jax.core import settings as flags
from attent_jax.core.contracts import Batch, Frozen, Images, Method, Model, Scalar
from attent_jax.core.errors import InputError
from attent_jax.core.identity import ADAPTER_FIELDS, identity
from attent_jax.core.offers import Offer, check_needs
from attent_jax.core.settings import ComputeSettings, MethodSettings, group_at
from attent_jax.core.states import strongly_typed
from attent_jax.data.labels.names import display_names
from attent_jax.data.pipeline import Pipeline, resize_for, small_resize_for
from attent_jax.methods.catalogue import Conditions
from attent_jax.methods.choice import choose_method, images_a_step
from attent_jax.methods.stages.steer import read_drift
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.heads.catalogue import head_of
from attent_jax.stats.early import SIGNATURE
from attent_jax.stored.earlier_releases import configurations_with_any_head
from attent_jax.stored.jobs import Job


@dataclass(frozen=True)
class _Reading(Seeding):
    preprocess: flags.Preprocess | None = None
    bit_depth: int | None = None

    def __post_init__(self) -> None:
        flags.DataSettings(seed=self.seed, bit_depth=self.bit_depth)


class Report(NamedTuple):
    """The figures of a step, which may still be running."""

    drift: Scalar
    adapting: Bool[Array, ""] | bool = False
    collapsed: Bool[Array, ""] | bool = False


@dataclass(frozen=True, eq=False)
class Programs:
    """Each function takes one shape only, and so compiles once."""

    checkpoint: Checkpoint
    source: Frozen
    pipeline: Pipeline
    class_names: tuple[str, ...]
    job: Job
    batch_size: int
    method: Method
    first_state: Any
    predict: Callable[[Frozen, Any, np.ndarray], Array]  # one image's probabilities
    learn: Callable[[Frozen, Any, np.ndarray], tuple[Any, Report]]
    watch: Callable[[Frozen, np.ndarray], Report]  # what a frozen stream does in place of a step
    # Why a new stream may not start. A save brings its own resizing, and so may still go on.
    conflict: str | None


def _drift(model: Any, frozen: Frozen, images: Images) -> Scalar:
    if SIGNATURE not in frozen.statistics:
        return jnp.float32(jnp.nan)
    return read_drift(model, frozen, Batch.of(images))[1]


def _learn(
    model: Model, method: Method, adapts: bool, frozen: Frozen, state: Any, images: Images
) -> tuple[Any, Report]:
    state, (_, metrics, _) = method.step(frozen, state, Batch.of(images))
    drift = metrics["drift"] if "drift" in metrics else _drift(model, frozen, images)
    return state, Report(drift, metrics.get("adapting", adapts), metrics.get("collapsed", False))


def programs_for(
    model: PathLike, stats: PathLike | None, settings: dict[str, Any]
) -> Callable[[flags.Preprocess | None], Programs]:
    """Returns a function of the resizing that a save began with, which only a setting overrules."""
    groups = (flags.ModelSettings, MethodSettings, ComputeSettings, _Reading)
    values = flags.checked_keywords(
        flags.with_auto_by_default(settings) | {"model": model}, *groups
    )
    opened = cache(lambda: open_model(group_at(values, flags.ModelSettings)))
    under = cache(lambda preprocess: _assemble(values | {"preprocess": preprocess}, stats, opened))
    if (given := values.get("preprocess")) and (conflict := under(given).conflict):
        raise InputError(conflict)
    return lambda stored: under(given or stored or "checkpoint")


def _assemble(
    values: dict[str, Any], stats: PathLike | None, opened: Callable[[], Checkpoint]
) -> Programs:
    named, reading = group_at(values, flags.ModelSettings), group_at(values, _Reading)
    size = group_at(values, ComputeSettings).batch_size
    size = images_a_step(group_at(values, MethodSettings), size)  # a stream gathers
    compute = group_at(values, ComputeSettings, batch_size=size)
    run = Conditions(size, reading.seed, False, lambda: subject_of(opened()))
    choice = choose_method(group_at(values, MethodSettings), run)
    check_batch_size(group_at(values, MethodSettings), choice.settings, size)

    checkpoint = opened()
    alone = {Offer.SEPARATE_IMAGES: "Adapter"} if choice.settings.params else {}
    check_needs({**choice.needs, **alone}, checkpoint, f"--model {named.model}")
    path = None if stats is None else os.fspath(stats)
    given = source.read_statistics(path)
    side, preprocess = checkpoint.config.image_size, values["preprocess"]
    resize = resize_for(preprocess, checkpoint.resize)
    small = small_resize_for(preprocess, checkpoint.resize)
    pipeline = Pipeline(side, resize, True, bit_depth=reading.bit_depth, small_resize=small)
    statistics = source.choose_statistics(given, path, checkpoint, choice, resize)
    # A method that reads no statistics still has a drift score, if there are some that suit.
    statistics = statistics or source.fitting_statistics(checkpoint, resize=resize)
    of_photos = pipeline.describe((flags.MAX_IMAGE_SIZE,) * 2)
    conflict = statistics and source.resizing_conflict(statistics, preprocess, pipeline, of_photos)
    needs = choice.statistics
    if statistics is not None and (needs or not conflict):
        needs |= {SIGNATURE} & statistics.entries.keys()
        source.warn_of_weak_statistics(statistics, choice._replace(statistics=needs))
    frozen = jax.device_put(Frozen(checkpoint.weights, source.needed_arrays(statistics, needs)))

    chosen = identity(ADAPTER_FIELDS, named, choice.settings, compute, reading)
    read = statistics if choice.statistics else None
    others = {
        "statistics": read and read.fingerprint_for(choice.statistics),
        "method_code": choice.outside_code or None,
    }
    # What a stream has learnt still holds where an earlier release read the model otherwise.
    aliases = {CONFIGURATION: configurations_with_any_head(checkpoint)}
    job = job_for(checkpoint, chosen, others)._replace(aliases=aliases)
    network = on_one_device(checkpoint, compute, choice.settings.params == "all")
    method, head = choice.build(network), head_of(checkpoint)
    return Programs(
        checkpoint,
        frozen,
        pipeline,
        tuple(display_names(checkpoint.class_names, checkpoint.config.classes)),
        job,
        size,
        method,
        first_state=jax.jit(lambda frozen: strongly_typed(method.init(frozen)))(frozen),
        predict=jax.jit(lambda *inputs: head.probabilities(method.predict(*inputs))[0]),
        learn=jax.jit(partial(_learn, network, method, choice.settings.method != "source")),
        watch=jax.jit(lambda *inputs: Report(_drift(network, *inputs))),
        conflict=str(conflict) if conflict and read else None,
    )
