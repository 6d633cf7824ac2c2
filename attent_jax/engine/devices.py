"""What the devices can hold, and how they multiply."""

import os
from pathlib import Path

import jax
import psutil
from jax._src import hardware_utils  # JAX has no public way to look for chips

from attent_jax.core.settings import Precision

_DEVICE_FILES = Path("/dev")
_CONTAINER_LIMITS = [
    Path("/sys/fs/cgroup", x) for x in ("memory.max", "memory/memory.limit_in_bytes")
]


def memory_bytes(device: jax.Device) -> int:
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        return limit
    # CPU devices share the host's memory, of which a container may be allowed only a part.
    limits = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    host = min([psutil.virtual_memory().total, *(int(text) for text in limits if text.isdecimal())])
    return host // jax.local_device_count()


def matmul_precision(platform: str, precision: Precision) -> str:
    """Says what precision the products really have. No model leaves it to the platform."""
    if precision == "float32" and platform == "tpu":
        return "float32, emulated by six bfloat16 passes"
    if precision == "tensorfloat32" and platform != "gpu":
        return "three bfloat16 passes" if platform == "tpu" else "float32"
    return precision


def unused_accelerator() -> str | None:
    """Says so if the machine has an accelerator, and JAX has fallen back to the CPU unasked."""
    if (
        jax.default_backend() != "cpu"
        or os.environ.get("JAX_PLATFORMS")
        or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    ):
        return None
    if any(_DEVICE_FILES.glob("nvidia[0-9]*")):
        return (
            "this machine has an NVIDIA GPU, and JAX uses only the CPU: install attent-jax[cuda], "
            "or attent-jax[cuda12] for a driver before 580, or set JAX_PLATFORMS=cpu"
        )
    if hardware_utils.num_available_tpu_chips_and_device_id()[0]:
        return (
            "this machine has a TPU, and JAX uses only the CPU: install attent-jax[tpu], end any "
            "other program that holds the TPU, or set JAX_PLATFORMS=cpu"
        )
    return None
