"""Placing a model and a stream on the devices."""

import platform
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

from attent_jax.core.settings import ComputeSettings, Memory, MethodSettings, Precision
from attent_jax.core.version import __version__
from attent_jax.data.batches import Segment
from attent_jax.engine.device_groups import DeviceGroup
from attent_jax.engine.devices import matmul_precision, memory_bytes
from attent_jax.engine.tasks import Outcome
from attent_jax.methods.choice import images_a_step
from attent_jax.models.build import Hardware, build_model
from attent_jax.models.checkpoint import Config
from attent_jax.models.slicing import Slicing

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")


class Placement(NamedTuple):
    batch_size: int
    slicing: Slicing
    model: Any  # a `Model`, with whatever else its `offers` promise


def hardware_of(group: DeviceGroup, batch_size: int) -> Hardware:
    device = group.local_devices[0]
    # All hosts must compile the same program, so they all plan for the smallest of them.
    smallest = min(group.share(memory_bytes(device)))
    return Hardware(group.rows_a_device(batch_size), device.platform, smallest)


def place_model(
    config: Config,
    segments: Sequence[Segment],
    group: DeviceGroup,
    compute: ComputeSettings,
    memory: Memory = "auto",
    method: MethodSettings | None = None,
) -> Placement:
    # A stream that is shorter than one batch need not pay for the padding.
    batch_size = min(compute.batch_size, max(len(segment.order) for segment in segments))
    hardware = hardware_of(group, images_a_step(method, batch_size) if method else batch_size)
    all_weights = method is not None and method.params == "all"
    model, slicing = build_model(config, hardware, memory, compute.precision, all_weights)
    return Placement(batch_size, slicing, model)


def describe_execution(
    group: DeviceGroup, precision: Precision, outcome: Outcome
) -> dict[str, Any]:
    """Returns where the last start ran, and the time of all starts."""
    device, progress = group.devices[0], outcome.progress
    return {
        "resumed_from_step": outcome.resumed_from_step,
        "unreadable": [image._asdict() for image in outcome.unreadable],
        "device_count": len(group.devices),
        "process_count": group.host_count,
        "device_kind": device.device_kind,
        "matmul_precision": matmul_precision(device.platform, precision),
        "seconds": round(progress.seconds, 3),
        "images_per_second": round(progress.images / progress.seconds, 3),
        "versions": {"attent-jax": __version__, "python": platform.python_version()} | _versions(),
    }


@cache
def _versions() -> dict[str, str]:
    return {library: version(library) for library in _LIBRARIES}
