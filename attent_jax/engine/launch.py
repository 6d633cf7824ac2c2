"""What a scheduler says of this process, and where JAX's reading of that needs help."""

import ipaddress
import os
import re
import socket
from contextlib import suppress

from attent_jax.core.errors import InputError


def _number(name: str) -> int:
    return int(text) if (text := os.environ.get(name, "")).isdecimal() else 0


def forgotten_flag() -> str | None:
    """Says so if this process is one of a job's many. Call it only if no host flag was given."""
    counts = {
        "Slurm tasks": _number("SLURM_STEP_NUM_TASKS")
        or _number("SLURM_NTASKS") * ("SLURM_STEP_NODELIST" in os.environ),
        "MPI processes": _number("OMPI_COMM_WORLD_SIZE"),
        "TPU hosts": len(os.environ.get("TPU_WORKER_HOSTNAMES", "").split(",")),
    }
    kind = max(counts, key=counts.__getitem__)
    if counts[kind] < 2:
        return None
    return (
        f"this is one of {counts[kind]} {kind}, and each would do all the work by itself: add "
        "--distributed, or --no-distributed if each has an --out of its own"
    )


def slurm_gpus() -> list[int] | None:
    """Returns this task's share of the GPUs that it sees. JAX would take one, whatever it sees."""
    if "SLURM_LOCALID" not in os.environ or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    listed, on_node = os.environ.get("CUDA_VISIBLE_DEVICES", ""), _number("SLURM_GPUS_ON_NODE")
    if not (visible := len(listed.split(",")) if listed else on_node):
        return None
    # Such as "2(x3),1", for three nodes of two tasks and then a node of one.
    layout = os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get(
        "SLURM_TASKS_PER_NODE", "1"
    )
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", layout)
    tasks = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
    share = visible // tasks[min(_number("SLURM_NODEID"), len(tasks) - 1)]
    if visible < on_node or not share or visible == _number("SLURM_GPUS_PER_TASK"):  # all its own
        return list(range(visible))
    return list(range(share * _number("SLURM_LOCALID"), share * (_number("SLURM_LOCALID") + 1)))


def check_reachable(coordinator: str) -> None:
    """Refuses a name that only this host could reach. Listening everywhere must be asked for."""
    host, _, port = coordinator.rpartition(":")
    with suppress(ValueError):
        ipaddress.ip_address(host.strip("[]"))
        return
    with suppress(OSError):
        if host != "localhost" and ipaddress.ip_address(socket.gethostbyname(host)).is_loopback:
            raise InputError(
                f"on this host {host} leads to the loopback interface, as Debian sets it up, so no "
                f"other host could join: give --coordinator its IP address, as in ADDRESS:{port}"
            )
