"""The options that the project's programs are compiled with."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from attent_jax.engine import compiling

FUSION = "xla_cpu_experimental_ynn_fusion_type"


@pytest.fixture(autouse=True)
def _ask_xla_again():
    compiling.compiler_options.cache_clear()
    yield
    compiling.compiler_options.cache_clear()


@pytest.mark.parametrize("lacking", [{"xla_cpu_of_another_year": True}, {FUSION: "ANOTHER_KIND"}])
def test_an_option_that_xla_lacks_is_left_out(monkeypatch, lacking):
    known = {"xla_cpu_enable_fast_min_max": False}
    monkeypatch.setitem(compiling._WANTED, "cpu", lacking | known)
    assert compiling.compiler_options(jax.devices()[0]) == known
    assert compiling.tuned_jit(lambda x: x @ x)(np.eye(2) * 3)[0, 0] == 9


def test_the_users_own_flag_wins(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", f"--{FUSION}=reduce")
    assert FUSION not in compiling.compiler_options(jax.devices()[0])


def test_a_pmap_with_options_is_compiled_once_for_each_shape(monkeypatch):
    monkeypatch.setitem(compiling._WANTED, "cpu", {"xla_cpu_enable_fast_min_max": False})
    traced = []

    def larger(x, y):
        traced.append(x.shape)
        return jnp.maximum(x, y)

    step = compiling.tuned(jax.pmap(larger), jax.devices()[0])
    for width in (2, 3, 2):
        ones = np.ones((2, width), np.float32)
        np.testing.assert_array_equal(step(ones, 2 * ones), 2 * ones)
    assert traced == [(2,), (3,)]
