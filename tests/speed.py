"""Settings that keep the tests quick. Tiny models spend nearly all their time being compiled."""

import gc
import os
import time
from pathlib import Path

import jax
import pytest

from attent_jax.engine import loop

_MOST_MAPPINGS = 40_000
_counted_at = 0.0


def slow(*values, **options):
    """One case of a `parametrize` that a plain `pytest` leaves out."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def slow_except(quick, cases):
    """The cases of a `parametrize` of one argument, of which a plain `pytest` runs only some."""
    assert set(quick) <= set(cases)
    return [case if case in quick else slow(case) for case in cases]


def compile_quickly(cache):
    """Call this before JAX first uses a device. Processes that a test starts inherit most of it."""
    flags = "--xla_cpu_parallel_codegen_split_count=1"
    if jax.__version_info__ < (0, 11):  # the older code generator, which takes half as long
        flags += " --xla_cpu_use_fusion_emitters=false"
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flags}"
    for name, value in {
        "jax_compilation_cache_dir": str(cache),
        "jax_compilation_cache_max_size": 2**29,  # which also makes processes take turns with it
        "jax_persistent_cache_min_compile_time_secs": 0.1,
        "jax_traceback_in_locations_limit": 0,
    }.items():
        os.environ[name.upper()] = str(value)
        jax.config.update(name, value)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # beside other work, its threads wait for each other
    gc.set_threshold(50_000, 50, 100)  # tracing makes many objects, and few cycles


def forget_compiled_programs():
    loop._ENGINES.clear()
    jax.clear_caches()
    gc.collect()


def forget_compiled_programs_if_many():
    """Each holds many memory mappings, and XLA aborts when a process has used up Linux's 65,530."""
    global _counted_at
    if time.process_time() < _counted_at + 3:  # counting takes longer than most tests
        return
    _counted_at, mappings = time.process_time(), Path("/proc/self/maps")
    if mappings.exists() and mappings.read_bytes().count(b"\n") > _MOST_MAPPINGS:
        forget_compiled_programs()
