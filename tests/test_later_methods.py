"""The later methods, against NumPy versions written from their definitions.

Those take their gradients by finite differences, and share only the random draws with the project.
"""

import colorsys
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
from evosax.algorithms import CMA_ES
from scipy.linalg import sqrtm
from scipy.special import log_softmax, softmax
from scipy.stats import entropy, moment

from attent_jax.core.contracts import Frozen, Outputs
from attent_jax.core.settings import MethodSettings
from attent_jax.data.batches import HostBatch
from attent_jax.engine.loop import run_online
from attent_jax.methods.catalogue import Conditions
from attent_jax.methods.choice import choose_method
from attent_jax.methods.later import augmentations
from attent_jax.models.parameters import early_layer_norms
from attent_jax.models.vit.config import ViTConfig
from attent_jax.models.vit.network import weight_shapes
from tests.speed import slow

RNG = np.random.default_rng(6)
CLASSES, WIDTH, BATCH, SEED = 10, 6, 7, 5
MARGIN = 0.4 * math.log(CLASSES)
PROJECTION = RNG.standard_normal((48, WIDTH)) / 2
KERNEL, BIAS = 1.6 * RNG.standard_normal((WIDTH, CLASSES)), 0.1 * RNG.standard_normal(CLASSES)
THETA = 1 + 0.1 * RNG.standard_normal(WIDTH)
# The third batch is grey, so no filter of certainty keeps any of it. The last is short.
IMAGES = RNG.integers(0, 256, (33, 4, 4, 3)).astype(np.uint8)
IMAGES[14:21] = 124 + IMAGES[14:21] // 32
SOURCE_Z = RNG.standard_normal((30, WIDTH))
FISHER = RNG.uniform(0, 1e-3, WIDTH)


def features(images, theta):
    return (images.reshape(len(images), -1) / 255 - 0.5) @ PROJECTION * theta


def toy_model(weights, images, entropy=False, class_tokens=False, rows=None):
    z = features(images, weights["block_0/norm/scale"]) + weights.get(
        "prompts", np.zeros((1, 1))
    ).mean(0)
    logits = z @ weights["head/kernel"] + weights["head/bias"]
    return Outputs(logits, z, jnp.tanh(z).reshape(-1, 1, 2, 3), z[:, None])


def moments(values):
    return np.stack([values.mean(0), *(moment(values, k) for k in range(2, 6))])


SOURCE_ENTROPY = moments(np.tanh(SOURCE_Z).reshape(-1, 1, 2, 3))
STATISTICS = {
    "attention_entropy": SOURCE_ENTROPY,
    "fisher": np.append(30, FISHER),
    "features": moments(SOURCE_Z),
    "class_tokens": moments(SOURCE_Z[:, None]),
}


def batches(size=BATCH):
    ids = np.split(np.arange(len(IMAGES), dtype=np.int32), range(size, len(IMAGES), size))
    return [HostBatch(IMAGES[part], part) for part in ids]


def ours(name, devices, size=BATCH, theta=THETA, **settings):
    settings = {"eata_margin": 0.05} | settings
    choice = choose_method(MethodSettings(name, **settings), Conditions(size, SEED))
    weights = {"block_0/norm/scale": theta, "head/kernel": KERNEL, "head/bias": BIAS}
    weights["embedding/kernel"] = np.zeros((2, 2, 3, WIDTH))
    frozen = Frozen(weights, {name: STATISTICS[name] for name in choice.statistics})
    method, frozen = choice.build(toy_model), jax.tree.map(jnp.float32, frozen)
    return list(
        run_online(method.init, method.step, frozen, batches(size), size, jax.devices()[:devices])
    )


def logits(images, theta):
    return features(images, theta) @ KERNEL + BIAS


def p_of(images, theta):
    return softmax(logits(images, theta), axis=1)


def ent(images, theta):
    return entropy(p_of(images, theta), axis=1)


def derivative(loss, theta):
    return np.array([(loss(theta + h) - loss(theta - h)) / 2e-6 for h in 1e-6 * np.eye(WIDTH)])


def cosines(p, m):
    return p @ m / np.linalg.norm(p, axis=1) / np.linalg.norm(m)


def keys(step, ids):
    return [jax.random.fold_in(jax.random.fold_in(jax.random.key(SEED), step), i) for i in ids]


def gap(batch_moments):
    gaps = np.linalg.norm(batch_moments - SOURCE_ENTROPY, axis=-1)
    return sum(gaps[k].mean() / math.log(3) ** (k + 1) for k in range(3))


def attent(images, theta):
    return gap(moments(np.tanh(features(images, theta)).reshape(-1, 1, 2, 3)))


def eata(lr, fisher):
    theta, velocity, m = THETA, 0, None
    for x, *_ in batches():
        p, e = p_of(x, theta), ent(x, theta)
        keep = (e < MARGIN) & (m is None or np.abs(cosines(p, m)) < 0.05)
        if keep.any():
            m = p[keep].mean(0) if m is None else 0.9 * m + 0.1 * p[keep].mean(0)

            def loss(t, x=x[keep], w=np.exp(MARGIN - e[keep])):
                return np.mean(w * ent(x, t)) + 2000 * np.sum(fisher * (t - THETA) ** 2)

            velocity = 0.9 * velocity + derivative(loss, theta)
            theta = theta - lr * velocity
        yield p, theta, keep.sum()


def sar(lr, start=THETA, extra=None):
    theta, velocity, average = start, 0, None
    for x, *_ in batches():

        def loss(keep, x=x):
            return lambda t: (
                ent(x, t)[keep].sum() / max(keep.sum(), 1) + (extra(x, t) if extra else 0)
            )

        p, keep = p_of(x, theta), ent(x, theta) < MARGIN
        g = derivative(loss(keep), theta)
        uphill = theta + 0.05 * g / (np.linalg.norm(g) + 1e-12)
        keep = keep & (ent(x, uphill) < MARGIN)
        if keep.any():
            there = ent(x, uphill)[keep].mean()
            average = there if average is None else 0.9 * average + 0.1 * there
        velocity = 0.9 * velocity + derivative(loss(keep), uphill)  # even if it keeps none
        theta = theta - lr * velocity
        if average is not None and average < 0.2:
            theta, velocity = start, 0
        yield p, theta, keep.sum()


def deyo(lr):
    theta, velocity = THETA, 0
    for step, (x, ids, *_) in enumerate(batches()):
        orders = [np.asarray(jax.random.permutation(key, 16)) for key in keys(step, ids)]
        shuffled = np.stack(
            [image.reshape(16, 3)[order] for image, order in zip(x, orders, strict=True)]
        )
        p, e = p_of(x, theta), ent(x, theta)
        fall = (p - p_of(shuffled, theta))[np.arange(len(x)), p.argmax(1)]
        keep = (e < 0.5 * math.log(CLASSES)) & (fall > 0.2)
        if keep.any():
            w = (np.exp(MARGIN - e) + np.exp(fall))[keep]
            velocity = 0.9 * velocity + derivative(
                lambda t, w=w, x=x[keep]: np.mean(w * ent(x, t)), theta
            )
            theta = theta - lr * velocity
        yield p, theta, keep.sum()


def roid(lr):
    theta, velocity, m = THETA, 0, np.full(CLASSES, 1 / CLASSES)
    view = jax.jit(augmentations.augmented_view)
    for step, (x, ids, *_) in enumerate(batches()):
        views = np.array([view(*pair) for pair in zip(keys(step, ids), x, strict=True)], float)
        out, p = logits(x, theta), p_of(x, theta)
        d, c = ((v - v.min()) / np.ptp(v) for v in (1 - cosines(p, m), -ent(x, theta)))
        w = np.exp(3 * d * c) * (d >= d.mean())

        def loss(t, x=x, views=views, w=w):
            a, b = (log_softmax(logits(images, t), axis=1) for images in (x, views))
            q = np.minimum(np.exp(a), 0.99)
            ratio = -(q * np.log(q / (1 - q) + 1e-5)).sum(1)
            return np.mean(w * (ratio - (np.exp(a) * b + np.exp(b) * a).sum(1) / 2))

        g = derivative(loss, theta)
        velocity = 0.9 * velocity + g
        theta = 0.99 * (theta - lr * (g + 0.9 * velocity)) + 0.01 * THETA
        prior = p.mean(0)
        m, s = 0.9 * m + 0.1 * prior, max(1 / len(x), 1 / CLASSES) / prior.max()
        yield softmax(out * (prior + s) / (1 + s * CLASSES), axis=1), theta, (w > 0).sum()


def assert_follows(steps, definition):
    for step, (p, theta, kept) in zip(steps, definition, strict=True):
        np.testing.assert_array_equal(step.predictions, p.argmax(1))
        np.testing.assert_allclose(step.confidences, p.max(1), atol=1e-4)
        if theta is not None:
            np.testing.assert_allclose(step.state.params["block_0/norm/scale"], theta, atol=1e-4)
        assert step.metrics.get("kept") == kept


@pytest.mark.parametrize("devices", [slow(1), 3])
@pytest.mark.parametrize(
    ("name", "definition"),
    [
        ("eta", lambda lr: eata(lr, 0)),
        ("eata", lambda lr: eata(lr, FISHER)),
        ("sar", sar),
        ("attent+sar", lambda lr: sar(lr, extra=attent)),
        ("deyo", deyo),
        ("roid", roid),
    ],
)
def test_five_steps_are_the_definitions(name, definition, devices):
    steps = ours(name, devices, lr=0.05)
    assert_follows(steps, definition(0.05))
    kept = [step.metrics["kept"] for step in steps]
    assert name == "roid" or (kept[2] == 0 and kept[0] > 0 and sum(kept[3:]) > 0)
    learnt = [count > 0 or "+" in name for count in kept]
    assert [bool(np.isfinite(step.metrics["loss"])) for step in steps] == learnt


@pytest.mark.parametrize("devices", [slow(1), 3])
def test_sar_starts_over_when_it_grows_too_certain(devices):
    steps = ours("sar", devices, theta=24 * THETA, lr=0.05)
    assert_follows(steps, sar(0.05, start=24 * THETA))
    assert [step.metrics["reset"] for step in steps] == [True, True, False, True, True]


@pytest.mark.parametrize(("devices", "rate"), [(1, 0), (3, 0), (3, 0.1)])
def test_neo(devices, rate):
    def definition():
        mean = 0
        for x, ids, *_ in batches():
            z = features(x, THETA)
            mean = (
                0.9 * mean + 0.1 * z.mean(0)
                if rate
                else features(IMAGES[: ids[-1] + 1], THETA).mean(0)
            )
            yield softmax((z - mean) @ KERNEL + BIAS, axis=1), None, None

    assert_follows(ours("neo", devices, neo_rate=rate), definition())


@pytest.mark.parametrize("devices", [slow(1), 3])
def test_foa(devices):
    def definition():
        strategy, key, reach = (
            CMA_ES(28, jnp.zeros((3, WIDTH))),
            jax.random.key(SEED),
            math.sqrt(6 / 18),
        )
        state, history = strategy.init(key, jnp.zeros((3, WIDTH)), strategy.default_params), None
        best = jax.random.uniform(key, (3, WIDTH), minval=-reach, maxval=reach)
        for step, (x, *_) in enumerate(batches()):
            own_key = jax.random.fold_in(key, step)
            _, state = strategy.ask(own_key, state, strategy.default_params)
            noise = np.array(jax.random.normal(own_key, (28, 3 * WIDTH)))
            spread = noise @ sqrtm(np.array(state.C, np.float64))
            drawn = np.reshape(state.mean + state.std * spread, (28, 3, WIDTH))
            candidates = np.array([*drawn[:27], best])
            zs = [features(x, THETA) + prompts.mean(0) for prompts in candidates]
            fitness = [
                entropy(softmax(z @ KERNEL + BIAS, axis=1), axis=1).sum()
                + 0.4 * len(x) / 64 * np.sum((z.mean(0) - SOURCE_Z.mean(0)) ** 2)
                + 0.4 * len(x) / 64 * np.sum((z.std(0, ddof=1) - SOURCE_Z.std(0)) ** 2)
                for z in zs
            ]
            state, _ = strategy.tell(
                key, candidates, np.array(fitness), state, strategy.default_params
            )
            best, z = candidates[np.argmin(fitness)], zs[np.argmin(fitness)]
            shift = 0 if history is None else SOURCE_Z.mean(0) - history
            history = (
                np.mean(zs, (0, 1))
                if history is None
                else 0.9 * history + 0.1 * np.mean(zs, (0, 1))
            )
            yield softmax((z + shift) @ KERNEL + BIAS, axis=1), None, None

    assert_follows(ours("foa", devices), definition())


@pytest.mark.parametrize("devices", [slow(1), 3])
def test_running_moments_one_image_at_a_time(devices):
    def weighted_moments(values, weights):
        mean = np.tensordot(weights, values, 1)
        return np.stack(
            [mean, *(np.tensordot(weights, (values - mean) ** k, 1) for k in range(2, 6))]
        )

    theta, velocity, past, weights = THETA, 0, [], np.zeros(0)
    for step in ours("attent", devices, size=1, lr=0.01, clip_norm=0, moment_window=4)[:8]:
        share = max(1 / (len(past) + 1), 1 / 4)
        weights = np.append((1 - share) * weights, share)

        def loss(t, x=step.batch.images, weights=weights):
            newest = np.tanh(features(x, t)).reshape(1, 2, 3)
            return gap(weighted_moments(np.array([*past, newest]), weights))

        assert step.metrics["loss"] == pytest.approx(loss(theta), rel=1e-4)
        velocity = 0.9 * velocity + derivative(loss, theta) / share
        past.append(np.tanh(features(step.batch.images, theta)).reshape(1, 2, 3))
        theta = theta - 0.01 * velocity
        np.testing.assert_allclose(step.state.params["block_0/norm/scale"], theta, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "batch_size", "lr", "params"),
    [
        ("eata", 32, 0.0005, "ln"),
        ("attent+sar", 64, 0.001, "early"),
        ("deyo", 1, 0.002 / 64, "early"),
        ("roid", 32, 0.00025, "ln"),
    ],
)
def test_the_published_settings(name, batch_size, lr, params):
    usual = choose_method(MethodSettings(name), Conditions(batch_size)).settings
    assert (usual.lr, usual.params, usual.clip_norm, usual.momentum) == (lr, params, 0, 0.9)
    assert choose_method(MethodSettings(name, lr=0.5), Conditions(batch_size)).settings.lr == 0.5


def test_sar_leaves_the_last_three_blocks_and_the_final_norm():
    chosen = early_layer_norms(weight_shapes(ViTConfig()))
    assert {path.split("/")[0] for path in chosen} == {f"block_{n}" for n in range(9)}
    assert len(chosen) == 9 * 4


def test_tiles_move_whole():
    image = np.arange(9 * 9 * 3).reshape(9, 9, 3)
    shuffled = np.asarray(augmentations.shuffle_tiles(jax.random.key(0), jnp.asarray(image)))
    tiles = [
        [x[r : r + 2, c : c + 2].tolist() for r in range(0, 8, 2) for c in range(0, 8, 2)]
        for x in (image, shuffled)
    ]
    assert sorted(tiles[1]) == tiles[0] != tiles[1]


def test_the_hue_turns_as_in_hsv_and_the_warp_is_scipys():
    x = np.random.default_rng(0).uniform(size=(9, 9, 3))
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in x.reshape(-1, 3)]
    turned = [colorsys.hsv_to_rgb((h - 0.06) % 1, s, v) for h, s, v in hsv]
    np.testing.assert_allclose(
        augmentations.turn_hue(jnp.asarray(x), -0.06).reshape(-1, 3), turned, atol=1e-5
    )
    warped = augmentations.warp(jnp.asarray(x), math.radians(15), 1.0, jnp.zeros(2))
    rotated = scipy.ndimage.rotate(x, -15, reshape=False, order=1, mode="mirror")
    np.testing.assert_allclose(warped, rotated, atol=1e-5)
