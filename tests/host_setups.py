"""What a test's process does before its command. It must not import conftest, which mocks JAX."""

import os
import sys
import tempfile
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import jax

from attent_jax.engine import hosts
from tests.emulator import use_emulator


def as_on_a_new_host(address):
    """With an empty disk, and TensorFlow installed as far as etils can tell."""
    from jax._src import compiler

    use_emulator(address)
    del os.environ["EPATH_USE_TF"], os.environ["JAX_COMPILATION_CACHE_DIR"]
    sys.modules["tensorflow"] = SimpleNamespace(__spec__=ModuleSpec("tensorflow", None))
    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=".")
    jax.config.update("jax_compilation_cache_max_size", -1)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compile_ = compiler.backend_compile_and_load

    def announced(backend, module, *rest, **named):
        print("compiling", module.operation.attributes["sym_name"], flush=True)
        return compile_(backend, module, *rest, **named)

    compiler.backend_compile_and_load = announced


def reverse_the_indices():
    """As on a TPU, where the coordinator need not have index 0."""
    real = {
        name: getattr(jax, name)
        for name in ("config", "distributed", "errors", "process_count", "local_device_count")
    }
    hosts.jax = SimpleNamespace(**real, process_index=lambda: 1 - jax.process_index())
