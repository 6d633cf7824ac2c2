"""Fitting a model and a stream to the devices."""

import platform
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

from attent_jax.core.contracts import Model
from attent_jax.core.settings import ComputeSettings, Memory, MethodSettings, Precision
from attent_jax.core.version import __version__
from attent_jax.data.batches import Segment
from attent_jax.engine.devices import matmul_precision, memory_bytes
from attent_jax.engine.tasks import Outcome
from attent_jax.engine.team import Team
from attent_jax.methods.choice import images_a_step
from attent_jax.models.build import Hardware, build_model
from attent_jax.models.checkpoint import Config
from attent_jax.models.slicing import Slicing

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")


class Plan(NamedTuple):
    batch_size: int
    slicing: Slicing
    model: Model


def hardware_of(team: Team, batch_size: int) -> Hardware:
    device = team.local_devices[0]
    # All hosts must compile the same program, so they all plan for the smallest of them.
    smallest = min(team.share(memory_bytes(device)))
    return Hardware(team.rows_a_device(batch_size), device.platform, smallest)


def plan_run(
    config: Config,
    segments: Sequence[Segment],
    team: Team,
    compute: ComputeSettings,
    memory: Memory = "auto",
    method: MethodSettings | None = None,
) -> Plan:
    # A stream that is shorter than one batch need not pay for the padding.
    batch_size = min(compute.batch_size, max(len(segment.order) for segment in segments))
    hardware = hardware_of(team, images_a_step(method, batch_size) if method else batch_size)
    all_weights = method is not None and method.params == "all"
    model, slicing = build_model(config, hardware, memory, compute.precision, all_weights)
    return Plan(batch_size, slicing, model)


def describe_execution(team: Team, precision: Precision, outcome: Outcome) -> dict[str, Any]:
    """The devices are those of the last start, and the time is that of all starts."""
    device, progress = team.devices[0], outcome.progress
    return {
        "resumed_from_step": outcome.resumed_from_step,
        "unreadable": [image._asdict() for image in outcome.unreadable],
        "device_count": len(team.devices),
        "process_count": team.host_count,
        "device_kind": device.device_kind,
        "matmul_precision": matmul_precision(device.platform, precision),
        "seconds": round(progress.seconds, 3),
        "images_per_second": round(progress.images / progress.seconds, 3),
        "versions": {"attent-jax": __version__, "python": platform.python_version()}
        | {library: version(library) for library in _LIBRARIES},
    }
