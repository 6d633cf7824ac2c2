"""The prior that `auto` gives to a class that has just become more frequent."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from scipy.special import logsumexp, softmax

from attent_jax import Batch, Method, Rows, StepInfo
from attent_jax.methods.chain import Inner, Now
from attent_jax.methods.stages.prior import FollowPrior, Usual, surplus, with_prior
from attent_jax.methods.stages.reports import Decision, Drift, Recalled

CLASSES = 10
ALL = Rows(np.ones(16, bool))
SORTED = np.arange(CLASSES).repeat(48)


def doubtful(labels, drawn_to_first=0):
    """Logits that are right about half of the time."""
    logits = np.random.default_rng(0).standard_normal((len(labels), CLASSES), "f")
    return logits + 1.5 * np.eye(CLASSES, dtype="f")[labels] + drawn_to_first * np.eye(CLASSES)[0]


def answered(logits, adapting=True, switches=(0,), scenes=16.0, head="softmax"):
    """Runs the stage around a learner whose images are its logits."""
    model = SimpleNamespace(config=SimpleNamespace(classes=CLASSES, head=head))
    learner = Method(lambda _: (), lambda _, state, x: (state, StepInfo(x.images, {})), None)
    whole, drift = Inner([FollowPrior()], lambda _: learner), SimpleNamespace(scenes=scenes)
    drift.has_variety = scenes > 4

    @jax.jit
    def step(state, batch, is_switch):
        reports = Drift(drift, None, None, None), Decision(adapting, False, False)
        now = Now(model, None, Batch(batch, ALL, None)).reporting(*reports, Recalled(is_switch))
        done = whole.at(state).step(now)
        return done.state, done.info.logits

    state, found = whole.init(Now(model, None)), []
    for number, batch in enumerate(np.float32(logits).reshape(-1, 16, CLASSES)):
        state, answers = step(state, batch, number in switches)
        found.append(answers)
    return np.concatenate(found)


def gain(labels, logits):
    return np.mean(answered(logits).argmax(1) == labels) - np.mean(logits.argmax(1) == labels)


def test_a_sorted_feed_gains_and_a_shuffled_one_stays_as_it_is():
    assert gain(SORTED, doubtful(SORTED)) > 0.1
    shuffled = np.random.default_rng(1).permutation(SORTED)
    assert abs(gain(shuffled, doubtful(shuffled))) < 0.01


def test_a_class_that_the_shift_favours_in_every_batch_is_not_favoured_further():
    logits = doubtful(np.random.default_rng(1).permutation(SORTED), drawn_to_first=2)
    before, after = (np.mean(x.argmax(1) == 0) for x in (logits, answered(logits)))
    assert before > 0.5 and after < before + 0.02


def test_a_sure_answer_survives_among_others_of_one_class():
    logits = doubtful(SORTED[:96]) + 3 * np.eye(CLASSES)[SORTED[:96]]
    logits[50] = 3 * np.eye(CLASSES)[7]
    assert answered(logits)[50].argmax() == 7


@pytest.mark.parametrize(
    "case",
    [{"adapting": False}, {"switches": range(30)}, {"scenes": 1.0}, {"head": "sigmoids"}],
    ids=["at rest", "the first batch of a shift", "a fixed camera", "multi-label"],
)
def test_it_leaves_alone(case):
    logits = np.float32(doubtful(SORTED))
    np.testing.assert_array_equal(answered(logits, **case), logits)


def test_an_image_without_an_answer_spoils_no_other():
    logits = doubtful(SORTED)
    logits[20] = np.nan
    assert np.isnan(answered(logits)).any(axis=1).nonzero()[0].tolist() == [20]


def test_the_surplus_is_of_the_other_images_and_of_no_padding():
    probabilities = softmax(doubtful(SORTED[:16]), axis=1).astype("f")
    usual = np.full(CLASSES, 0.05, "f")
    found = surplus(probabilities, usual, 12, Rows(np.arange(16) < 12))
    others = probabilities[1:12]
    expected = others.mean(axis=0) - usual - 2 * scipy.stats.sem(others, ddof=0)
    assert expected[0] > 0.1
    np.testing.assert_allclose(found[0], expected.clip(0), atol=1e-5)


def test_the_prior_is_applied_by_bayes_rule():
    logits = np.log([[6.0, 3, 1, 10]], dtype="f")
    found = with_prior(logits, np.float32([[0, 0.5, 0, 0]]))
    np.testing.assert_allclose(softmax(found), np.array([[6, 9, 1, 10]]) / 26, 1e-5)
    assert logsumexp(found) == pytest.approx(np.log(20), 1e-5)


@pytest.mark.parametrize(("images", "expected"), [(0, 1), (48, 1 / 4), (128, 1 / 8)])
def test_older_answers_fade_from_the_usual_ones(images, expected):
    usual = Usual(jnp.zeros(1), jnp.float32(images)).added(np.ones((16, 1), "f"), ALL)
    assert usual.probabilities[0] == pytest.approx(expected)
