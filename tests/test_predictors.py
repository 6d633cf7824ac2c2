"""ZeroSiam and SPA, against NumPy versions of their definitions with finite differences."""

from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import entropy

from attent_jax.core.settings import MethodSettings
from attent_jax.methods.catalogue import Conditions, Subject
from attent_jax.methods.choice import choose_method
from attent_jax.methods.later import spa
from tests import test_later_methods as toy
from tests.test_later_methods import BIAS, KERNEL, THETA, WIDTH, batches, features, keys, p_of

RATES = np.append(np.full(WIDTH, 0.1), np.full(WIDTH**2, 0.3))


def q_of(images, both):
    predictor = both[WIDTH:].reshape(WIDTH, WIDTH)
    return softmax(features(images, both[:WIDTH]) @ predictor @ KERNEL + BIAS, axis=1)


def descended(loss_of):
    """Yields the answers and then the LayerNorm, at each step of SGD on it and the predictor."""
    both, velocity = np.append(THETA, np.eye(WIDTH)), 0
    for step, (images, ids, *_) in enumerate(batches()):
        p = p_of(images, both[:WIDTH])
        loss = loss_of(step, images, ids, p, both)
        gradient = [(loss(both + h) - loss(both - h)) / 2e-6 for h in 1e-6 * np.eye(len(both))]
        velocity = 0.9 * velocity + np.array(gradient)
        both = both - RATES * velocity
        yield p, both[:WIDTH]


def zerosiam_loss(step, images, ids, p, _, power=0):
    def loss(both):
        q = q_of(images, both)
        each = entropy(q, axis=1) + entropy(p, q, axis=1) + entropy(q, p, axis=1)
        return np.average(each, weights=p.max(1) ** power)

    return loss


def spa_loss(step, images, ids, p, start):
    """On 4 × 4 pixels only the mean is a low frequency, and the one strength stays at √0.4."""
    x, views = images / 127.5 - 1, [[], []]
    for image, key in zip(x, keys(step, ids), strict=True):
        _, second = jax.random.split(key)
        views[0].append(image - image.mean((0, 1)))
        noise = np.float64(jax.random.normal(second, image.shape))
        views[1].append(np.clip(0.6 * image + 0.4 * noise, -1, 1))
    views = [(np.array(view) + 1) * 127.5 for view in views]
    kept = [p.max(1) > q_of(view, start).max(1) for view in views]
    return lambda both: sum(
        entropy(p, q_of(view, both), axis=1)[keep].sum() / max(keep.sum(), 1)
        for view, keep in zip(views, kept, strict=True)
    )


@pytest.mark.parametrize(
    ("name", "loss", "devices", "power"),
    [
        ("zerosiam", zerosiam_loss, 1, None),
        ("zerosiam", partial(zerosiam_loss, power=2), 3, 2),
        ("spa", spa_loss, 3, None),
    ],
)
def test_the_steps_follow_the_definition(name, loss, devices, power, monkeypatch):
    monkeypatch.setattr(toy.toy_model, "config", SimpleNamespace(image_size=4), raising=False)
    # Otherwise a view may be the image itself, and rounding says which of them is the surer.
    monkeypatch.setattr(spa, "_ZEROED", 1)
    ours = toy.ours(name, devices, lr=0.1, predictor_rate=3, confidence_power=power)
    for step, (p, theta) in zip(ours, descended(loss), strict=True):
        np.testing.assert_allclose(step.confidences, p.max(1), atol=1e-3)
        np.testing.assert_allclose(step.state.params["block_0/norm/scale"], theta, atol=1e-3)
    assert np.abs(theta - THETA).max() > 0.02


def test_spas_first_view_zeroes_a_fifth_of_the_low_frequencies_and_keeps_the_rest():
    image = np.random.default_rng(0).uniform(-1, 1, (100, 100, 3)).astype(np.float32)
    view = spa.without_some_low_frequencies(jax.random.key(0), image)
    ours, whole = (np.fft.fftshift(np.fft.fft2(x[..., 1])) for x in (view, image))
    zeroed = np.abs(ours) < 1e-2
    np.testing.assert_allclose(ours[~zeroed], whole[~zeroed], atol=1e-2)
    assert zeroed[40:61, 40:61].sum() == zeroed.sum() == pytest.approx(0.2 * 21**2, rel=0.35)


def test_spas_noise_moves_to_where_the_loss_rises_and_keeps_its_mean_square():
    start = spa.Noise(np.full((1, 2), 0.4**0.5), np.array([[0.1, 0]]))
    moved = np.array([[0.4**0.5 + 0.09 + 0.2, 0.4**0.5]])
    after = spa._ascended(start, np.array([[0.2, 0]])).strengths
    np.testing.assert_allclose(after, moved * np.sqrt(0.8) / np.linalg.norm(moved), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "is_narrow", "size", "rates"),
    [
        ("zerosiam", False, 64, (0.005, 0.005)),
        ("zerosiam", True, 32, (0.0005, 0.005)),
        ("zerosiam", False, 1, (0.005 / 32, 0.005 / 32)),
        ("spa", False, 64, (0.01, 0.05)),
    ],
)
def test_the_rates_are_the_published_ones(name, is_narrow, size, rates):
    run = Conditions(size, subject=lambda: Subject(is_narrow=is_narrow))
    settings = choose_method(MethodSettings(name), run).settings
    assert (settings.lr, settings.lr * settings.predictor_rate) == pytest.approx(rates)
