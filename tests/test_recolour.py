"""Recolouring, against SciPy in float64."""

import jax
import numpy as np
import optax
import pytest
from scipy.linalg import sqrtm

from attent_jax import Batch, Rows, load, make_method
from attent_jax.methods.recolouring import transport
from attent_jax.methods.stages.weights import is_varied
from attent_jax.stored.statistics import SHIPPED, load_statistics
from tests.speed import slow
from tests.world import dimmed, plain_outputs, scenes


def moments(vectors):
    return np.vstack([vectors.mean(0), np.cov(vectors.T, bias=True)])


def patches(images):
    cut = [images[:, y : y + 4, x : x + 4] for y in range(0, 16, 4) for x in range(0, 16, 4)]
    return np.stack(cut, 1).reshape(-1, 48) / 127.5 - 1


def expected_map(stream, source, shrinkage):
    goal = source[1:] + 1e-3 * np.diag(source[1:]).mean() * np.eye(source.shape[1])
    scale = min(np.trace(stream[1:]) / np.trace(source[1:]), 1)
    start = (1 - shrinkage) * (stream[1:] + scale * (goal - source[1:])) + shrinkage * scale * goal
    root = sqrtm(goal)
    linear = root @ np.linalg.inv(sqrtm(root @ start @ root)) @ root
    return lambda x: (x - stream[0]) @ linear + source[0]


def test_without_shrinkage_the_map_gives_the_sources_mean_and_covariance():
    rng = np.random.default_rng(0)
    stream, source = (rng.normal(n, size=(500, 6)) @ rng.normal(np.eye(6) * n, 0.1) for n in (1, 2))
    kernel, bias = transport(moments(stream), moments(source), 0.0)
    np.testing.assert_allclose(moments(stream + stream @ kernel + bias), moments(source), atol=0.05)


@pytest.mark.parametrize("strength", [0.03, slow(1.0)])
def test_float32_is_enough_for_real_patches_whose_variances_span_a_million(strength):
    source = load_statistics(SHIPPED).arrays()["patches"].astype(np.float64)
    rng = np.random.default_rng(0)
    clean = rng.multivariate_normal(source[0], source[1:], 3000, method="eigh", tol=1e-4)
    vectors = strength * (clean + 0.05 * rng.standard_normal(clean.shape))
    kernel, bias = jax.jit(transport)(moments(vectors), source, 0.05)
    expected = expected_map(moments(vectors), source, 0.05)(vectors)
    assert np.abs(vectors + vectors @ kernel + bias - expected).max() < 0.02


def test_patches_are_mapped_by_all_batches_so_far_and_their_own(world):
    model, frozen = load(world.model, stats=world.stats)
    method = make_method(model, "recolour", recolour="patches")
    images, state, step = dimmed(scenes(24)), method.init(frozen), jax.jit(method.step)
    for start in (0, 12):
        state, info = step(frozen, state, Batch.of(images[start : start + 12]))
    mapping = expected_map(moments(patches(images)), moments(patches(scenes(256, seed=0))), 0.05)
    mapped = mapping(patches(images[12:])).reshape(12, 4, 4, 4, 4, 3).swapaxes(2, 3)
    expected = plain_outputs(world.model, (mapped.reshape(12, 16, 16, 3) + 1) * 127.5).logits
    np.testing.assert_allclose(info.logits, expected, atol=0.02)


@pytest.mark.slow
def test_tokens_are_mapped_after_a_varied_batch_and_not_after_one_class(world):
    model, frozen = load(world.model, stats=world.stats)
    method, images = make_method(model, "recolour"), dimmed(scenes(32))
    step = jax.jit(method.step)
    state, _ = step(frozen, method.init(frozen), Batch.of(images))
    weights = frozen.weights | method.adapted_weights(frozen, state)
    tokens = np.array(model.advance(weights, images, range(1))[0], np.float64)
    vectors = tokens[:, 1:].reshape(-1, 16)
    source = np.array(frozen.statistics["tokens"], np.float64)
    tokens[:, 1:] = expected_map(moments(vectors), source, 0.15)(vectors).reshape(32, 16, 16)
    unmapped = {name: w for name, w in weights.items() if not name.startswith("map")}
    expected = model.finish(unmapped, tokens.astype(np.float32), 1).logits
    np.testing.assert_allclose(jax.jit(method.predict)(frozen, state, images), expected, atol=0.01)
    np.testing.assert_allclose(jax.jit(model)(weights, images).logits, expected, atol=0.01)

    same = np.repeat(images[:1], 32, axis=0)
    state, _ = step(frozen, method.init(frozen), Batch.of(same))
    assert not method.adapted_weights(frozen, state)["map_1/kernel"].any()


@pytest.mark.parametrize("method", ["source", slow("sar")])
def test_alone_or_before_a_method_it_wins_back_what_dimming_lost(attent, world, method):
    images, flags = scenes(48), ("--batch-size", 24)
    flags += ("--params", "all") * (method == "sar")
    alone, behind = (
        world.adapt(attent, dimmed(images), *flags, method=name, labels=world.classes(images))
        for name in ("source", f"recolour+{method}")
    )
    assert behind.result["error"] < alone.result["error"] - 10


@pytest.mark.parametrize(
    ("classes", "answers", "varied"),
    [
        (1000, range(16), True),
        (1000, [3] * 8 + [5] * 8, False),
        (4, [0, 1, 2, 3] * 4, True),  # as alike as chance makes them
        (4, [0] * 13 + [1, 2, 3], False),
        (1000, [3], False),
    ],
)
@pytest.mark.parametrize("sureness", [2, 20])
def test_variety(classes, answers, varied, sureness):
    logits = sureness * np.eye(classes)[list(answers)]
    assert is_varied(logits, Rows(np.ones(len(logits), bool))) == varied


@pytest.mark.slow
def test_adam_is_optaxs_after_clipping(world):
    model, frozen = load(world.model, stats=world.stats)
    method = make_method(model, "tent", optimizer="adam", lr=0.01, clip_norm=0.5)
    state, step = method.init(frozen), jax.jit(method.step)
    params, first, second = dict(state.params), {}, {}

    @jax.jit
    @jax.grad
    def gradient(params, images):
        logits = model(frozen.weights | params, images).logits
        return optax.softmax_cross_entropy(logits, jax.nn.softmax(logits)).mean()

    for t, images in enumerate(scenes(24).reshape(3, 8, 16, 16, 3), 1):
        state, _ = step(frozen, state, Batch.of(images))
        derivative = jax.device_get(gradient(params, images))
        shrink = min(1, 0.5 / np.sqrt(sum((g**2).sum() for g in derivative.values())))
        for name, g in derivative.items():
            first[name] = 0.9 * first.get(name, 0) + 0.1 * shrink * g
            second[name] = 0.999 * second.get(name, 0) + 0.001 * (shrink * g) ** 2
            pace = first[name] / (1 - 0.9**t) / (np.sqrt(second[name] / (1 - 0.999**t)) + 1e-8)
            params[name] = params[name] - 0.01 * pace
    for name, values in params.items():
        np.testing.assert_allclose(state.params[name], values, atol=2e-4)
