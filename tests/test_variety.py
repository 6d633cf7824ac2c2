"""The parts of `auto` that depend on a batch's variety: its loss, its pace and its two tests."""

from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from scipy.spatial.distance import cdist

from attent_jax import Batch, Frozen, Method, Outputs, Rows, StepInfo
from attent_jax.losses.align import align
from attent_jax.losses.variety import variety
from attent_jax.methods.chain import Inner, Now
from attent_jax.methods.drift import Limits, common_look
from attent_jax.methods.evidence import scatter
from attent_jax.methods.stages.pace import Pace
from attent_jax.methods.stages.recall import Memory
from attent_jax.methods.stages.reports import Shift
from attent_jax.models.heads.catalogue import SOFTMAX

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
        (range(8), 1000, 0.79),  # one pair in 15 is alike
    ],
)
def test_variety_is_of_the_classes_that_the_model_has(classes, count, expected):
    assert variety(sure_of(classes, count), ALL, SOFTMAX) == pytest.approx(expected, abs=0.01)


def test_one_image_or_no_opinion_is_no_variety():
    assert variety(sure_of(range(16)), Rows(np.arange(16) < 1), SOFTMAX) == 0
    assert variety(np.zeros((16, 4), np.float32), ALL, SOFTMAX) == 0


def with_sample(features):
    return {"attention_signature": np.zeros((3, 2)), "sample": np.pad(features, [(0, 0), (3, 0)])}


def test_align_draws_towards_the_nearest_clean_images_and_rests_on_one_class():
    rng = np.random.default_rng(0)
    clean, features = rng.standard_normal((40, 6), "f"), rng.gamma(2, size=(16, 6)).astype("f")
    nearest = clean[cdist(features - clean.mean(0), clean - clean.mean(0), "cosine").argmin(1)]

    def loss(features, logits):
        return align(SOFTMAX).evaluate(Outputs(logits, features), with_sample(clean), ALL)

    ours, theirs = (np.tanh(scipy.stats.zscore(x, axis=1)) for x in (features, nearest))
    gap = np.linalg.norm(ours.mean(0) - theirs.mean(0)) / 2
    gap += np.linalg.norm(ours.var(0) - theirs.var(0)) / 4
    assert loss(features, sure_of(range(16))) == pytest.approx(gap - np.log(16), abs=1e-3)
    for gradient in jax.grad(loss, (0, 1))(features, sure_of([3])):
        assert not gradient.any()


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([3], [3, 4], 2 * 7 / 15 * 8 / 15),  # half of one subject turned into another
        ([3, 4], [3], 0),  # more agreement earns nothing
        ([3], [4], 0),
        ([3], range(16), 0),  # a varied feed was freed from one wrong class
    ],
)
def test_a_map_answers_for_scattering_one_subject(before, after, expected):
    found = scatter(sure_of(before), sure_of(after), ALL, SOFTMAX)
    np.testing.assert_allclose(found, expected, atol=0.003)


def test_a_common_look_is_a_shift_unless_the_subjects_or_one_scene_explain_it():
    rng = np.random.default_rng(0)
    clean, (look, family) = rng.standard_normal((400, 128), "f"), rng.standard_normal((2, 128), "f")
    clean[:32] += family  # related subjects, such as breeds of dog
    seen_again = clean + 0.5 * rng.standard_normal(clean.shape, "f")

    def score(features, shares=1.0):
        view = SimpleNamespace(shares=np.full(16, shares))
        return common_look(features, view, with_sample(clean), ALL)

    assert score(seen_again[-16:] + 0.6 * look) > 1
    assert score(seen_again[-16:]) < 0.5
    assert score(seen_again[:16]) < 0
    assert score(seen_again[-16:] + 0.6 * look, shares=0.5) == 0


class State(NamedTuple):
    params: dict
    steps: int


@pytest.mark.parametrize(
    ("logits", "steps", "expected"),
    [
        (sure_of(range(16)), 0, [0.5, 2, 3, 5, 1]),
        (sure_of(range(16)), 8, [0.25, 1, 1.5, 2.5, 0.5]),
        (sure_of([3]), 0, [0, 0, 0, 0, 1]),
        (np.log([[0.8, 0.2]] * 16), 0, [0.2, 0.8, 0.12, 0.2, 1]),
        (np.log([[0.4, 0.3, 0.3]] * 16), 0, [0.5, 2, 1.08, 1.8, 1]),
    ],
)
def test_a_step_suits_its_layers_size_and_on_one_class_the_doubt(logits, steps, expected):
    sizes = {"block_0/norm": 0.25, "block_1/norm": 4, "block_2/norm": 9, "final_norm": 25}
    weights = {f"{name}/scale": size * jnp.array([1, -1]) for name, size in sizes.items()}
    biases = {f"{name}/bias": jnp.zeros(()) for name in sizes}
    params = biases | {"predictor": jnp.zeros(())}

    def step(frozen, state, batch):
        moved = {name: x + 1 for name, x in state.params.items()}
        return State(moved, steps + 1), StepInfo(logits, {})

    model = SimpleNamespace(config=SimpleNamespace(head=SOFTMAX.name))
    inner = Inner([Pace()], lambda _: Method(None, step, None), State(params, steps))
    done = inner.step(Now(model, Frozen(weights | biases, {}), Batch(None, ALL, None)))
    assert [done.state.params[name] for name in params] == pytest.approx(expected, abs=1e-4)


def test_a_faint_shift_is_recognised_after_one_batch_and_clean_images_are_not_taken_for_it():
    faint, first, second = np.eye(3, dtype=np.float32) * 0.25  # the last two are chance, of 16
    statistics = {"attention_signature": np.zeros((4, 3)), "patches": np.zeros((2, 1))}
    none = Shift.none(statistics, {})
    known = none._replace(number=jnp.int32(1), position=0.9 * faint + first, scenes=jnp.float32(16))
    memory, limits = Memory.starting_with([known], none), Limits(0.4, 1.2, 1.8, 0.2)

    def is_known(position):
        return memory.find(SimpleNamespace(position=position, scenes=16), False, limits)[1]

    assert is_known(0.9 * faint + second)
    assert not is_known(second)
