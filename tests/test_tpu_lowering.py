"""JAX can write each step for a TPU and a GPU. benchmarks/compile_for_tpu.py compiles one."""

import re

import jax
import numpy as np
import pytest

import attent_jax
from attent_jax.engine.loop import Inputs, parallel_step
from tests.speed import slow
from tests.world import scenes


@pytest.mark.parametrize(
    ("flags", "precision", "products"),
    [
        slow({"method": "attent+tent"}, "float32", {"HIGHEST"}),
        slow({"method": "attent+tent"}, "tensorfloat32", {"HIGHEST", "HIGH"}),
        ({"method": "attent+tent"}, "bfloat16", {"HIGHEST", "DEFAULT"}),
        ({"recipe": "auto"}, "float32", {"HIGHEST"}),
    ],
)
@pytest.mark.parametrize("platform", ["tpu", slow("cuda")])
def test_a_step_needs_no_host_and_has_the_precision_asked_for(
    world, flags, precision, products, platform
):
    model, frozen = attent_jax.load(world.model, stats=world.stats, precision=precision)
    method = attent_jax.make_method(model, batch_size=16, **flags)
    images, numbers = np.stack(np.split(scenes(16), 4)), np.zeros((4, 4), np.int32)
    inputs = Inputs(images, numbers == 0, numbers, numbers)
    step = parallel_step(method.step, jax.devices()[:4])
    traced = jax.jit(step).trace(frozen, jax.eval_shape(method.init, frozen), inputs)
    program = traced.lower(lowering_platforms=(platform,)).as_text()

    assert not re.search("lapack|callback|f64", program)
    each = re.findall(r"stablehlo\.dot_general.*", program)
    asked = [re.search(r"precision = \[(\w+)", line) for line in each]
    assert {found[1] if found else "DEFAULT" for found in asked} == products
