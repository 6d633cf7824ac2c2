"""The options that the project's programs are compiled with."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from attent_jax.engine import compiling
from attent_jax.models.slicing import Slicing
from attent_jax.models.vit.config import ViTConfig
from attent_jax.models.vit.network import ViT
from attent_jax.models.vit.sliced import SlicedViT

FUSION = "xla_cpu_experimental_ynn_fusion_type"


def sliced(images):
    return SlicedViT(ViT(ViTConfig()), Slicing(images))


@pytest.fixture(autouse=True)
def _ask_xla_again():
    compiling._usable_options.cache_clear()
    yield
    compiling._usable_options.cache_clear()


@pytest.mark.parametrize("lacking", [{"xla_cpu_of_another_year": True}, {FUSION: "ANOTHER_KIND"}])
def test_an_option_that_xla_lacks_is_left_out(monkeypatch, lacking):
    known = {"xla_cpu_enable_fast_min_max": False}
    monkeypatch.setitem(compiling._FOR_SINGLE_IMAGES, "cpu", lacking | known)
    assert compiling.compiler_options(sliced(1), jax.devices()[0]) == known
    assert compiling.tuned_jit(lambda x: x @ x, sliced(1))(np.eye(2) * 3)[0, 0] == 9


def test_only_slices_of_one_image_get_the_options(monkeypatch):
    known = {"xla_cpu_enable_fast_min_max": False}
    monkeypatch.setitem(compiling._FOR_SINGLE_IMAGES, "cpu", known)
    found = [compiling.compiler_options(sliced(images), jax.devices()[0]) for images in (1, 2)]
    assert found == [known, {}]


def test_the_users_own_flag_wins(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", f"--{FUSION}=reduce")
    assert FUSION not in compiling.compiler_options(sliced(1), jax.devices()[0])


def test_a_pmap_with_options_is_compiled_once_for_each_shape():
    traced = []

    def larger(x, y):
        traced.append(x.shape)
        return jnp.maximum(x, y)

    step = compiling.tuned(jax.pmap(larger), {"xla_cpu_enable_fast_min_max": False})
    for width in (2, 3, 2):
        ones = np.ones((2, width), np.float32)
        np.testing.assert_array_equal(step(ones, 2 * ones), 2 * ones)
    assert traced == [(2,), (3,)]
