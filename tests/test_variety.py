"""The parts of `auto` that depend on a batch's variety: its loss, its pace and its trigger."""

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
from attent_jax.methods.drift import Limits, View, score_with_features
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
        (range(8), 1000, 0),  # one pair in 15 is alike
        (range(8), 64, 0.75),  # less telling among fewer classes: a cosine of 1/15 − 14/15/63
    ],
)
def test_variety_is_of_the_classes_that_the_model_has(classes, count, expected):
    assert variety(sure_of(classes, count), ALL, SOFTMAX) == pytest.approx(expected, abs=0.01)


def test_one_subject_is_no_variety_when_a_shift_spreads_its_answers_over_many_classes():
    # Four images keep their class, and the others each get one of three, or one of their own.
    answers = [0] * 4 + [1, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8]
    assert variety(sure_of(answers), ALL, SOFTMAX) == 0


def test_one_image_or_no_opinion_is_no_variety():
    assert variety(sure_of(range(16)), Rows(np.arange(16) < 1), SOFTMAX) == 0
    assert variety(np.zeros((16, 4), np.float32), ALL, SOFTMAX) == 0


def with_sample(features):
    return {"attention_signature": np.zeros((3, 2)), "sample": np.pad(features, [(0, 0), (3, 0)])}


@pytest.mark.parametrize("classes", [1000, 32, 16])
def test_align_draws_towards_the_whole_sample_as_far_as_all_classes_are_shown(classes):
    rng, shown = np.random.default_rng(0), 16 / classes
    clean, features = rng.standard_normal((40, 6), "f"), rng.gamma(2, size=(16, 6)).astype("f")
    nearest = clean[cdist(features - clean.mean(0), clean - clean.mean(0), "cosine").argmin(1)]

    def loss(features, logits):
        return align(SOFTMAX).evaluate(Outputs(logits, features), with_sample(clean), ALL)

    def gap(moment):
        ours, near, whole = (
            moment(np.tanh(scipy.stats.zscore(x, axis=1)), 0) for x in (features, nearest, clean)
        )
        return np.linalg.norm(ours - shown * whole - (1 - shown) * near)

    expected = gap(np.mean) / 2 + gap(np.var) / 4 - np.log(16)
    assert loss(features, sure_of(range(16), classes)) == pytest.approx(expected, abs=1e-3)
    for gradient in jax.grad(loss, (0, 1))(features, sure_of([3], classes)):
        assert not gradient.any()


def test_the_features_tell_a_common_look_from_a_common_subject():
    rng = np.random.default_rng(0)
    clean, (look, family) = rng.standard_normal((400, 128), "f"), rng.standard_normal((2, 128), "f")
    clean[:32] += 2 * family  # related subjects, such as breeds of dog
    seen_again = clean + 0.5 * rng.standard_normal(clean.shape, "f")
    related, unrelated = seen_again[:16], seen_again[-16:]

    def is_shifted(features, aside=0.0, scenes=16.0):
        """The attention alone allows an `aside` of 0.53."""
        view = View(jnp.array([aside]), None, 1.0, None, jnp.float32(scenes), None)
        limits = Limits(0.4, 1.2, 1.8, 0.2)
        return score_with_features(view, limits, features, with_sample(clean), ALL) > 1

    assert is_shifted(unrelated + 0.6 * look)
    assert not is_shifted(unrelated + 0.6 * look, scenes=2)
    assert not is_shifted(related)

    # Two faint signs add up.
    faint = unrelated + 0.35 * look
    assert not is_shifted(faint) and not is_shifted(unrelated, aside=0.48)
    assert is_shifted(faint, aside=0.48)

    assert is_shifted(unrelated, aside=0.7) and not is_shifted(related, aside=0.7)


class State(NamedTuple):
    params: dict
    steps: int


def paced_step(logits, steps, features=None, head=()):
    """Returns what is left of a step of 1 in four LayerNorms and in a predictor."""
    sizes = {"block_0/norm": 0.25, "block_1/norm": 4, "block_2/norm": 9, "final_norm": 25}
    weights = {f"{name}/scale": size * jnp.array([1, -1]) for name, size in sizes.items()}
    biases = {f"{name}/bias": jnp.zeros(()) for name in sizes}
    params = biases | {"predictor": jnp.zeros(())}

    def step(frozen, state, batch):
        moved = {name: x + 1 for name, x in state.params.items()}
        return State(moved, steps + 1), StepInfo(logits, {}, features)

    model = SimpleNamespace(config=SimpleNamespace(head=SOFTMAX.name))
    inner = Inner([Pace()], lambda _: Method(None, step, None), State(params, steps))
    frozen = Frozen(weights | biases | dict(head), {})
    done = inner.step(Now(model, frozen, Batch(None, ALL, None)))
    return [done.state.params[name] for name in params]


@pytest.mark.parametrize(
    ("logits", "steps", "expected"),
    [
        (np.log([[0.7, 0.3], [0.3, 0.7]] * 8), 0, [0.5, 2, 3, 5, 1]),
        (np.log([[0.7, 0.3], [0.3, 0.7]] * 8), 8, [0.25, 1, 1.5, 2.5, 0.5]),
        (np.log([[0.96, 0.04], [0.04, 0.96]] * 8), 0, [0.2, 0.8, 1.2, 2, 1]),
        (sure_of([3]), 0, [0, 0, 0, 0, 1]),
        (np.log([[0.8, 0.2]] * 16), 0, [0.2, 0.8, 0.12, 0.2, 1]),
        (np.log([[0.4, 0.3, 0.3]] * 16), 0, [0.25, 1, 3 / 16, 5 / 16, 1]),  # too much doubt
    ],
)
def test_a_step_suits_its_layers_size_and_the_doubt(logits, steps, expected):
    assert paced_step(logits, steps) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("length", "share"), [(1, 1), (5, 1), (10, 0.5), (np.nan, 1)])
def test_a_head_that_amplifies_the_features_shortens_the_step(length, share):
    features = np.full((16, 4), length / 2, np.float32)
    # Each column is 5 from their mean. What all classes share changes no answer.
    kernel = np.float32([[3, -3], [4, -4], [0, 0], [90, 90]])
    logits = np.log([[0.7, 0.3], [0.3, 0.7]] * 8)
    found = paced_step(logits, 0, features, {"head/kernel": kernel, "head/bias": np.zeros(2)})
    assert found == pytest.approx(share * np.array([0.5, 2, 3, 5, 1]), abs=1e-4)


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
