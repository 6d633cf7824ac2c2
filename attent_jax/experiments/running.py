"""Putting a checkpoint, a stream and the devices together."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax

from attent_jax.core.contracts import Batch, Frozen, Model, StepInfo
from attent_jax.core.progress import progress
from attent_jax.core.settings import ComputeSettings, ExecutionSettings
from attent_jax.data.batches import Segment, Unreadable, load_batches, report_unreadable
from attent_jax.engine.devices import memory_bytes
from attent_jax.engine.loop import Step, rows_a_device, run_online
from attent_jax.models.config import ViTConfig
from attent_jax.models.fast_vit import fast_model
from attent_jax.models.slicing import Slicing, choose_slicing


@dataclass(frozen=True)
class Plan:
    """How a stream runs on the devices."""

    segments: Sequence[Segment]
    devices: Sequence[jax.Device]
    batch_size: int
    slicing: Slicing
    model: Model


def plan_run(
    config: ViTConfig,
    segments: Sequence[Segment],
    compute: ComputeSettings,
    execution: ExecutionSettings,
    all_weights: bool = False,
) -> Plan:
    devices = jax.devices()
    # A stream that is shorter than one batch need not pay for the padding.
    batch_size = min(compute.batch_size, max(len(segment.order) for segment in segments))
    slicing = choose_slicing(
        config,
        rows_a_device(batch_size, len(devices)),
        devices[0].platform,
        memory_bytes(devices[0]),
        execution.memory,
        all_weights,
    )
    return Plan(
        segments, devices, batch_size, slicing, fast_model(config, slicing, compute.precision)
    )


@dataclass
class Tally:
    """What a run has met so far."""

    unreadable: list[Unreadable] = field(default_factory=list)
    images: int = 0
    seconds: float = 0


def run_plan(
    title: str,
    plan: Plan,
    init: Callable[[Frozen], Any],
    step: Callable[[Frozen, Any, Batch], tuple[Any, StepInfo]],
    frozen: Frozen,
    tally: Tally,
    *,
    skip_unreadable: bool,
) -> Iterator[Step]:
    """The online loop, with its progress shown and counted in `tally`."""
    started = time.perf_counter()
    with progress(title, sum(len(segment.order) for segment in plan.segments)) as advance:

        def note(unreadable: Unreadable) -> None:
            tally.unreadable.append(unreadable)
            advance(1)

        batches = load_batches(plan.segments, plan.batch_size, note if skip_unreadable else None)
        for finished in run_online(init, step, frozen, batches, plan.batch_size, plan.devices):
            tally.images += len(finished.predictions)
            tally.seconds = time.perf_counter() - started
            advance(len(finished.predictions))
            yield finished
    report_unreadable(tally.unreadable, tally.images)
