"""What all the streams of an `Adapter` share: weights, statistics and compiled programs."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from attent_jax.api.functions import PathLike, Seeding, on_one_device
from attent_jax.assembly import statistics as source
from attent_jax.assembly.library import Library
from attent_jax.assembly.models import CONFIGURATION
from attent_jax.assembly.plan import Plan, resolve
from attent_jax.assembly.taught import sample_of
from attent_jax.core import settings as flags
from attent_jax.core.choices import MapChoice
from attent_jax.core.contracts import Batch, Frozen, Images, Method, Model, Scalar, StepInfo
from attent_jax.core.errors import InputError
from attent_jax.core.flags import group_at
from attent_jax.core.quantities import of_each_image
from attent_jax.core.run_settings import RunSettings
from attent_jax.core.settings import ComputeSettings, MethodSettings
from attent_jax.core.states import named_arrays, strongly_typed
from attent_jax.data.labels.names import display_names
from attent_jax.data.pipeline import Pipeline
from attent_jax.engine.compiling import tuned_jit
from attent_jax.methods.choice import images_a_step
from attent_jax.methods.drift import measure_drift
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.heads.catalogue import head_of
from attent_jax.models.heads.head import Head
from attent_jax.stats.early import SIGNATURE
from attent_jax.stored.earlier_releases import configurations_with_any_head
from attent_jax.stored.jobs import Job


@dataclass(frozen=True)
class _Reading(Seeding):
    preprocess: flags.Preprocess | None = None
    bit_depth: int | None = None

    def __post_init__(self) -> None:
        flags.DataSettings(seed=self.seed, bit_depth=self.bit_depth)


class Predicted(NamedTuple):
    """Each part has a row for each image."""

    probabilities: Any
    logits: Any
    features: Any  # None if the method gives none


class Report(NamedTuple):
    """The figures of a step, which may still be running."""

    drift: Scalar
    adapting: Bool[Array, ""] | bool = False
    collapsed: Bool[Array, ""] | bool = False
    has_learnt: Bool[Array, ""] | bool = False  # whether it took a gradient step
    recolours: Bool[Array, ""] | bool = False


@dataclass(frozen=True, eq=False)
class Programs:
    """Each function takes a few fixed shapes, which `warm_up` compiles."""

    checkpoint: Checkpoint
    source: Frozen
    pipeline: Pipeline
    class_names: tuple[str, ...]
    job: Job
    batch_size: int
    method: Method
    first_state: Any
    predict: Callable[[Frozen, Any, np.ndarray], Predicted]
    learn: Callable[[Frozen, Any, np.ndarray], tuple[Any, Report]]
    watch: Callable[[Frozen, np.ndarray], Report]  # what a frozen stream does in place of a step
    # Why a new stream may not start. A save brings its own resizing, and so may still go on.
    conflict: str | None
    sample: np.ndarray | None  # the features of clean images, whose answers teaching keeps

    @property
    def pass_sizes(self) -> tuple[int, ...]:
        """The numbers of images that `predict` takes. A CPU gains nothing from more than two."""
        return (1, 2) if jax.default_backend() == "cpu" else (1, 4, 16)

    def answering(self, state: Any) -> Any:
        """Returns the first state for any that is at rest, so that such streams share passes."""
        place = self._place_of_adapting
        return state if place is None or jax.tree.leaves(state)[place] else self.first_state

    @cached_property
    def _place_of_adapting(self) -> int | None:
        names = list(named_arrays(self.first_state))
        return names.index("auto/adapting") if "auto/adapting" in names else None


def _drift(model: Any, frozen: Frozen, images: Images) -> Scalar:
    if SIGNATURE not in frozen.statistics:
        return jnp.float32(jnp.nan)
    return measure_drift(model, frozen, Batch.of(images))


def _predict(method: Method, head: Head, *inputs: Any) -> Predicted:
    info = method.answer(*inputs) if method.answer else StepInfo(method.predict(*inputs), {})
    features = None if info.features is None else of_each_image(info.features)
    return Predicted(head.probabilities(info.logits), info.logits, features)


def _learn(
    model: Model, method: Method, adapts: bool, frozen: Frozen, state: Any, images: Images
) -> tuple[Any, Report]:
    state, (_, metrics, _) = method.step(frozen, state, Batch.of(images))
    drift = metrics["drift"] if "drift" in metrics else _drift(model, frozen, images)
    return state, Report(
        drift,
        metrics.get("adapting", adapts),
        metrics.get("collapsed", False),
        has_learnt=jnp.isfinite(metrics.get("loss", jnp.nan)),
        recolours=metrics.get("map_choice", 0) > MapChoice.NONE,
    )


def programs_for(
    model: PathLike, stats: PathLike | None, settings: dict[str, Any]
) -> Callable[[flags.Preprocess | None], Programs]:
    """Returns a function of the resizing that a save began with, which only a setting overrules."""
    groups = (flags.ModelSettings, MethodSettings, ComputeSettings, _Reading)
    named, library = flags.with_auto_by_default(settings) | {"model": model}, Library()

    def planned(preprocess: flags.Preprocess, pixelwise: bool) -> Plan:
        values = flags.checked_keywords(named | {"pixelwise": pixelwise}, *groups)
        size = group_at(values, ComputeSettings).batch_size
        # A stream's queue gathers the images, so that a step can run in the background.
        values |= {"batch_size": images_a_step(group_at(values, MethodSettings), size)}
        values |= {"stats": None if stats is None else os.fspath(stats), "preprocess": preprocess}
        return resolve(group_at(values, RunSettings), library)

    @cache
    def under(preprocess: flags.Preprocess) -> Programs:
        (plan := planned(preprocess, pixelwise=False)).check_batch_size()
        return _compiled(planned(preprocess, pixelwise=True) if plan.is_pixelwise else plan)

    if (given := flags.checked_keywords(named, *groups).get("preprocess")) and (
        conflict := under(given).conflict
    ):
        raise InputError(conflict)
    return lambda stored: under(given or stored or "checkpoint")


def _compiled(plan: Plan) -> Programs:
    plan.check_model()
    choice, checkpoint, compute = plan.choice, plan.checkpoint, plan.settings.compute
    # A method that reads no statistics still has a drift score, if there are some that suit.
    statistics = plan.statistics or source.fitting_statistics(
        checkpoint, resize=plan.pipeline.resize
    )
    conflict, needs = plan.resizing_conflict(statistics), choice.statistics
    if statistics is not None and (needs or not conflict):
        source.warn_of_weak_statistics(statistics, choice)
        needs |= {SIGNATURE} & statistics.entries.keys()
    frozen = jax.device_put(Frozen(checkpoint.weights, source.needed_arrays(statistics, needs)))
    # What a stream has learnt still holds where an earlier release read the model otherwise.
    job = plan.job()._replace(aliases={CONFIGURATION: configurations_with_any_head(checkpoint)})
    network = on_one_device(checkpoint, compute, choice.settings.params == "all")
    method, head = choice.build(network), head_of(checkpoint)
    return Programs(
        checkpoint,
        frozen,
        plan.pipeline,
        tuple(display_names(checkpoint.class_names, checkpoint.config.classes)),
        job,
        compute.batch_size,
        method,
        first_state=jax.jit(lambda frozen: strongly_typed(method.init(frozen)))(frozen),
        predict=jax.jit(partial(_predict, method, head)),
        learn=tuned_jit(
            partial(_learn, network, method, choice.settings.method != "source"), network
        ),
        watch=jax.jit(lambda *inputs: Report(_drift(network, *inputs))),
        conflict=conflict if choice.statistics else None,
        sample=sample_of(statistics),
    )
