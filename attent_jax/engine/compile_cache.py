"""Keeping compiled programs, so that no host compiles again after a preemption."""

import os
from types import FunctionType, SimpleNamespace

import jax
from jax._src import compiler

from attent_jax.core.paths import cache_folder
from attent_jax.core.storage import COMPILED


def keep_compilations(out: str) -> None:
    """Call this once the hosts have joined. JAX's own variables move the cache or turn it off."""
    if (folder := os.environ.get("JAX_COMPILATION_CACHE_DIR")) is None:
        # A rented host loses its disk when it is preempted.
        is_rented = out.startswith("gs://") and (
            jax.process_count() > 1 or jax.default_backend() != "cpu"
        )
        folder = f"{out.rstrip('/')}/{COMPILED}" if is_rented else str(cache_folder() / "compiled")
        jax.config.update("jax_compilation_cache_dir", folder)
    if folder.startswith("gs://"):
        os.environ["EPATH_USE_TF"] = "false"  # JAX reaches a bucket through etils
        # XLA's own caches for a GPU would go into that folder too, and cannot reach a bucket.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def write_on_every_host() -> None:
    """JAX writes only on process 0, so that hosts do not race to write the same program.

    But each host of an evaluation compiles its own, and may have its own disk. JAX has no setting
    for that, so its writer is given the belief that it runs on process 0.
    """
    write = getattr(compiler, "_cache_write", None)
    if isinstance(write, FunctionType):
        first = SimpleNamespace(global_state=SimpleNamespace(process_id=0))
        names = write.__globals__ | {"distributed": first}
        compiler._cache_write = FunctionType(write.__code__, names, argdefs=write.__defaults__)
