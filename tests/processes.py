"""`attent` in real processes. They are forked from one that has done the slow imports."""

import multiprocessing
import os
import socket
import sys
import time
from contextlib import suppress
from functools import partial

_CONTEXT = multiprocessing.get_context("forkserver")
_SLOW = ["attent_jax.commands.evaluate", "attent_jax.commands.finetune", "orbax.checkpoint"]
_CONTEXT.set_forkserver_preload([*_SLOW, "matplotlib.figure", "tests.processes"])
_ports = iter(range(10_000 + 100 * (os.getpid() % 200), 32_000))
PATIENCE = 240  # seconds, on a machine that is busy with something else


def _attent(words, devices, log, folder, prepare):
    import jax
    from jax._src.lib import _jax

    from attent_jax.cli.main import run

    for descriptor, suffix in ((1, ".out"), (2, ".err")):
        os.dup2(os.open(f"{log}{suffix}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    os.chdir(folder or ".")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)
    jax.config.update("jax_disable_most_optimizations", True)
    # Otherwise the collectives would listen wherever this machine's name leads.
    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    if prepare:
        prepare()
    sys.argv = ["attent", *words]
    run()


class Started:
    def __init__(self, words, log, devices=1, folder=None, prepare=None):
        self._log = log
        arguments = ([str(word) for word in words], devices, log, folder, prepare)
        self.process = _CONTEXT.Process(target=_attent, args=arguments, daemon=True)
        self.process.start()

    def until(self, happened):
        """Whether it happened before the process ended."""
        deadline = time.monotonic() + PATIENCE
        while not happened():
            if not self.process.is_alive():
                return False
            assert time.monotonic() < deadline
        return True

    def status(self):
        self.process.join(PATIENCE)
        status = self.process.exitcode
        self.process.kill()
        assert status is not None, "it did not end"
        return status

    @property
    def stdout(self):
        return self._log.with_name(f"{self._log.name}.out").read_text()

    @property
    def stderr(self):
        return self._log.with_name(f"{self._log.name}.err").read_text()


def free_address():
    """Below the ports that the system hands out, one of which another connection could take."""
    for port in _ports:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return f"127.0.0.1:{port}"
    raise AssertionError("no port is free")


def start_hosts(
    folder, count, words, devices=1, own_words=None, own_folders=None, absent=(), prepare=None
):
    """One command on several hosts, all on the loopback interface."""
    joining = ["--coordinator", free_address(), "--num-processes", count]
    return [
        Started(
            [*words, *joining, "--process-id", host, *(own_words or {}).get(host, ())],
            folder / f"host{host}",
            devices,
            (own_folders or {}).get(host),
            prepare,
        )
        for host in range(count)
        if host not in absent
    ]


def succeed(started):
    assert [one.status() for one in started] == [0] * len(started), [one.stderr for one in started]


def write_statistics_slowly():
    from attent_jax.engine.workspace import Workspace

    publish = Workspace.publish

    def slow(self, write):
        time.sleep(2 * ("cells" not in self.out.parts))
        publish(self, write)

    Workspace.publish = slow
