"""What depends on a batch's variety: the `align` loss and the `Pace` stage."""

from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from attent_jax import Batch, Frozen, Method, Outputs, Rows, StepInfo
from attent_jax.losses.align import align
from attent_jax.losses.variety import variety
from attent_jax.methods.chain import Inner, Now
from attent_jax.methods.stages.pace import Pace
from attent_jax.models.heads.catalogue import SOFTMAX
from tests.world import dimmed, scenes

ALL = Rows(np.ones(16, bool))


def sure_of(classes, count=1000):
    return 30 * np.eye(count, dtype=np.float32)[np.resize(classes, 16)]


@pytest.mark.parametrize(
    ("classes", "count", "expected"),
    [
        (range(16), 1000, 1),
        (range(7), 7, 1),  # all that the model has
        ([0, 1], 2, 1),
        ([3], 1000, 0),
        (range(4), 1000, 0),
        ([0, 1], 7, 0),
        (range(8), 1000, 0.6),  # one pair in 15 is alike
    ],
)
def test_variety_is_of_the_classes_that_the_model_has(classes, count, expected):
    assert variety(sure_of(classes, count), ALL, SOFTMAX) == pytest.approx(expected, abs=0.01)


def test_one_image_or_no_opinion_is_no_variety():
    assert variety(sure_of(range(16)), Rows(np.arange(16) < 1), SOFTMAX) == 0
    assert variety(np.zeros((16, 4), np.float32), ALL, SOFTMAX) == 0


def test_align_is_cfas_overall_term_less_the_diversity_and_rests_on_one_class():
    rng = np.random.default_rng(0)
    clean, features = rng.standard_normal((40, 6), "f"), rng.gamma(2, size=(16, 6)).astype("f")
    source = {"attention_signature": np.zeros((3, 2)), "sample": np.pad(clean, [(0, 0), (3, 0)])}

    def loss(features, logits):
        return align(SOFTMAX).evaluate(Outputs(logits, features), source, ALL)

    ours, theirs = (np.tanh(scipy.stats.zscore(x, axis=1)) for x in (features, clean))
    gap = np.linalg.norm(ours.mean(0) - theirs.mean(0)) / 2
    gap += np.linalg.norm(ours.var(0) - theirs.var(0)) / 4
    assert loss(features, sure_of(range(16))) == pytest.approx(gap - np.log(16), abs=1e-3)
    for gradient in jax.grad(loss, (0, 1))(features, sure_of([3])):
        assert not gradient.any()


class State(NamedTuple):
    params: dict
    steps: int


@pytest.mark.parametrize(
    ("classes", "steps", "expected"),
    [
        (range(16), 0, [0.25, 2, 3, 5, 1]),
        (range(16), 8, [0.125, 1, 1.5, 2.5, 0.5]),
        ([3], 0, [0.25, 2, 0, 0, 1]),
    ],
)
def test_a_step_of_one_becomes_the_size_of_its_layer(classes, steps, expected):
    sizes = {"block_0/norm": 0.25, "block_1/norm": 2, "block_2/norm": 3, "final_norm": 5}
    weights = {f"{name}/scale": size * jnp.array([1, -1]) for name, size in sizes.items()}
    params = {**{f"{name}/bias": jnp.zeros(()) for name in sizes}, "predictor": jnp.zeros(())}

    def step(frozen, state, batch):
        moved = {name: x + 1 for name, x in state.params.items()}
        return State(moved, steps + 1), StepInfo(sure_of(classes), {})

    model = SimpleNamespace(config=SimpleNamespace(head=SOFTMAX.name))
    inner = Inner([Pace()], lambda _: Method(None, step, None), State(params, steps))
    done = inner.step(Now(model, Frozen(weights | params, {}), Batch(None, ALL, None)))
    assert [done.state.params[name] for name in params] == pytest.approx(expected)


@pytest.mark.slow
def test_auto_takes_both_and_records_the_variety(attent, world):
    flags = ("--recipe", "auto", "--pace", "relative", "--lr", 0.007)
    run = world.adapt(attent, images := dimmed(scenes(48)), *flags, method="zerosiam+align")
    assert max(run.column("variety", float, "steps")) > 0.5
    truth = world.classes(scenes(48))
    assert np.mean(run.column("prediction", int) == truth) > np.mean(world.classes(images) == truth)
