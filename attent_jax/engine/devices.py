"""What the devices can hold, and how they multiply."""

import jax
import psutil

from attent_jax.core.settings import Precision


def memory_bytes(device: jax.Device) -> int:
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        return limit
    return psutil.virtual_memory().total // jax.local_device_count()  # CPU devices share the host's


def matmul_precision(platform: str, precision: Precision) -> str:
    """What the matrix products really have. The models never leave it to the platform's default."""
    if precision == "float32" and platform == "tpu":
        return "float32, emulated by six bfloat16 passes"
    return precision
