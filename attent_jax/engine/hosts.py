"""Joining the other hosts, telling them things, and ending together.

Hosts talk through the key-value store of JAX's coordinator, which needs no device and can be
interrupted. A collective could do neither.

A host has two numbers. Its id is `--process-id`, or the scheduler's: messages use it, and id 0 is
the coordinator. Its index is `jax.process_index()`, which on a TPU follows the chips' topology: it
orders the devices and the shared values, and index 0 writes.
"""

import _thread
import base64
import json
import os
import signal
import socket
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import jax
from jax._src.distributed import global_state  # JAX has no public way to its store

from attent_jax.core.buckets import listings
from attent_jax.core.errors import InputError, RunError, explain, first_line
from attent_jax.core.settings import HostSettings
from attent_jax.core.storage import digest
from attent_jax.engine.compile_cache import write_on_every_host
from attent_jax.engine.launch import check_reachable, slurm_gpus

_FAILURES = "attent/failures/"
_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_TO_LEAVE = 10  # that the coordinator outlives its own failure, so that others hear of it
_SECONDS_TO_SAVE = 60  # after another host's failure
_AGAIN = "run the same command on every host again"

_PIECE = 2**20  # characters of one value in the store

_rounds = count()
_ids: list[int] = []  # by index


def share(value: Any) -> list[Any]:
    """Returns every host's value, in the hosts' order. All must call this, and equally often."""
    folder, pause = f"attent/round-{next(_rounds)}/", 0.005
    _store().key_value_set(f"{folder}{jax.process_index()}", json.dumps(value))
    while len(given := _read(folder)) < jax.process_count():
        time.sleep(pause := min(2 * pause, _SECONDS_BETWEEN_LOOKS))
    return [json.loads(given[host]) for host in sorted(given)]


def id_of(index: int) -> int:
    return _ids[index] if _ids else index


def once(name: str, compute: Callable[[], Any]) -> Any:
    """Returns what `compute` gives on the first host to ask for this name. The others wait."""
    folder, pause = f"attent/once/{digest(name)}/", 0.005
    try:
        _store().key_value_set(f"{folder}claim", "")
    except jax.errors.JaxRuntimeError:  # another host has claimed it
        while not (done := _store().key_value_dir_get(f"{folder}done/")):
            time.sleep(pause := min(2 * pause, _SECONDS_BETWEEN_LOOKS))
        if not (pieces := int(done[0][1])):
            return compute()
        text = "".join(
            _store().blocking_key_value_get(f"{folder}{n}", 60_000) for n in range(pieces)
        )
        return json.loads(zlib.decompress(base64.b64decode(text)))
    starts = range(0)
    try:
        text = base64.b64encode(zlib.compress(json.dumps(value := compute()).encode())).decode()
        starts = range(0, len(text), _PIECE)
        for number, start in enumerate(starts):
            _store().key_value_set(f"{folder}{number}", text[start : start + _PIECE])
    finally:  # after a failure, each of the others tries for itself
        _store().key_value_set(f"{folder}done/pieces", str(len(starts)))
    return value


def _store() -> Any:
    if global_state.client is None:
        raise InputError("this host is one of a pod's: run the command on all, with --distributed")
    return global_state.client


def _read(folder: str) -> dict[int, str]:
    entries = _store().key_value_dir_get(folder)
    return {int(key.rpartition("/")[2]): value for key, value in entries}


@contextmanager
def joined(settings: HostSettings, command: str) -> Iterator[None]:
    """Runs the block on every host. A failure on one becomes an error on all."""
    if not settings.are_given:
        yield
        return
    _join(settings)
    if jax.process_count() == 1:
        yield
        return
    over = threading.Event()
    threading.Thread(target=_watch, args=(over,), daemon=True).start()
    try:
        _ids[:] = share(global_state.process_id)
        listings.once = once
        write_on_every_host()
        _check_alike(f"`{command}` on {jax.local_device_count()} device(s)")
        yield
        share("done")
    except BaseException as error:
        over.set()
        earlier = _another_hosts_failure()
        _announce(error)
        is_lost = isinstance(error, jax.errors.JaxRuntimeError) and not explain(error)
        # Where all hosts were signalled, each is rightly just interrupted.
        if earlier and (is_lost or (isinstance(error, KeyboardInterrupt) and _roused.is_set())):
            raise RunError(earlier) from error
        if is_lost:
            raise RunError(f"a host was lost ({first_line(error)[:120]}): {_AGAIN}") from error
        raise
    over.set()
    jax.distributed.shutdown()


def _check_alike(work: str) -> None:
    first, *others = share(work)
    for host, theirs in enumerate(others, 1):
        if theirs != first:
            raise InputError(
                f"the hosts disagree: host {id_of(0)} runs {first} and host {id_of(host)} "
                f"{theirs}; run the same command on hosts that are alike"
            )


def _join(settings: HostSettings) -> None:
    timeout = settings.host_timeout
    options: dict[str, Any] = {
        "initialization_timeout": 2 * timeout,  # after ours, since JAX's aborts the process
        "heartbeat_timeout_seconds": timeout,
        "shutdown_timeout_seconds": timeout,
    }
    if gpus := slurm_gpus() if settings.distributed else None:
        options["local_device_ids"] = gpus
    if settings.coordinator is not None:
        options |= {
            "coordinator_address": settings.coordinator,
            "coordinator_bind_address": settings.coordinator,  # JAX's default is every interface
            "num_processes": settings.num_processes,
            "process_id": settings.process_id,
            "cluster_detection_method": "deactivate",
        }
        if settings.process_id == 0:
            check_reachable(settings.coordinator)
            _check_address(settings.coordinator)
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    joining: Future[None] = Future()

    def join() -> None:
        try:
            jax.distributed.initialize(**options)
            joining.set_result(None)
        except Exception as error:
            joining.set_exception(error)

    threading.Thread(target=join, daemon=True).start()
    try:
        joining.result(timeout)
    except TimeoutError:
        raise RunError(
            f"not every host arrived within {timeout} s: start the same command on each, check "
            "--coordinator and --num-processes, or raise --host-timeout"
        ) from None
    except Exception as error:
        raise InputError(
            f"cannot join the other hosts ({first_line(error)}): give each its --coordinator, "
            "--num-processes and --process-id"
        ) from error


def _check_address(address: str) -> None:
    """Refuses an address that cannot be listened on, where JAX would crash."""
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), int(port)), family=family).close()
    except OSError as error:
        raise InputError(
            f"cannot listen on --coordinator {address} ({error.strerror}): give a free port, and "
            "an address of host 0"
        ) from error


_roused = threading.Event()  # whether `_watch` has interrupted the main thread


def _watch(over: threading.Event) -> None:
    while not over.wait(_SECONDS_BETWEEN_LOOKS):
        if (failure := _another_hosts_failure()) and not over.is_set():
            _roused.set()
            _thread.interrupt_main(signal.SIGTERM)
            if not over.wait(_SECONDS_TO_SAVE):  # it is stuck in a collective that cannot end
                print(f"attent: error: {failure}", file=sys.stderr, flush=True)
                os._exit(1)


def _another_hosts_failure() -> str | None:
    try:
        failures = _read(_FAILURES)
    except jax.errors.JaxRuntimeError:
        return f"host 0 was lost: {_AGAIN}"
    causes = {host: cause for host, cause in failures.items() if cause}
    return f"host {min(causes)} stopped: {causes[min(causes)]}" if causes else None


def _announce(error: BaseException) -> None:
    """Tells the others of a failure. A host that only follows another's gives no cause."""
    cause = (
        f"interrupted; {_AGAIN}"
        if isinstance(error, KeyboardInterrupt)
        else explain(error) or first_line(error)
    )
    with suppress(jax.errors.JaxRuntimeError):
        key = f"{_FAILURES}{global_state.process_id}"
        _store().key_value_set(key, "" if _roused.is_set() else cause)
        if global_state.process_id == 0:
            deadline = time.monotonic() + _SECONDS_TO_LEAVE
            while len(_read(_FAILURES)) < jax.process_count() and time.monotonic() < deadline:
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            time.sleep(2 * _SECONDS_BETWEEN_LOOKS)
