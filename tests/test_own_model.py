"""The pure functions, on a ViT that shares no code and no name with the project's."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from attent_jax import Batch, InputError, from_flax, make_method, measure


class Layer(nn.Module):
    sows: bool = True

    @nn.compact
    def __call__(self, x, _):
        attention = nn.MultiHeadDotProductAttention(2)
        x = nn.LayerNorm(name="ln1")(x + attention(x, sow_weights=self.sows))
        return x + nn.Dense(8)(nn.relu(nn.RMSNorm(name="ln2")(x))), None


class Theirs(nn.Module):
    sows: bool = True

    @nn.compact
    def __call__(self, images, *, train):
        x = nn.Conv(8, (4, 4), 4)(images).reshape(len(images), -1, 8)
        x = nn.Dropout(0.5, deterministic=not train)(x)
        axes = {"params": 0, "intermediates": 0}
        stack = nn.scan(Layer, variable_axes=axes, split_rngs={"params": True}, length=2)
        return nn.Dense(5)(stack(self.sows, name="stack")(x, None)[0].mean(axis=1))


RNG = np.random.default_rng(0)
CLEAN = RNG.standard_normal((2, 10, 8, 8, 1), np.float32)
SHIFTED = 2 * RNG.standard_normal((3, 6, 8, 8, 1), np.float32)
VARIABLES = jax.jit(lambda: Theirs().init(jax.random.key(0), CLEAN[0], train=False))()
PARAMS = VARIABLES["params"]
NORMS = {"stack/ln1/scale", "stack/ln1/bias", "stack/ln2/scale"}


def entropies(params, images):
    _, sown = Theirs().apply({"params": params}, images, train=False, mutable="intermediates")
    [(p,)] = flatten_dict(sown).values()
    return jax.scipy.special.entr(p).sum(-1).swapaxes(0, 1)


def attent_loss(params, images):
    def moments(e):
        return [e.mean(0), e.var(0), ((e - e.mean(0)) ** 3).mean(0)]

    source = moments(entropies(PARAMS, CLEAN.reshape(20, 8, 8, 1)))
    pairs = enumerate(zip(moments(entropies(params, images)), source, strict=True), 1)
    return sum(jnp.linalg.norm(a - b, axis=-1) / np.log(4) ** k for k, (a, b) in pairs).mean()


@pytest.fixture(scope="module")
def parts():
    model, frozen = from_flax(Theirs(), PARAMS, train=False)
    frozen = measure(model, frozen, CLEAN, "attent")
    return make_method(model, "attent", lr=0.5, clip_norm=0), frozen


def test_a_step_descends_attents_loss_in_the_norms_alone(parts):
    method, frozen = parts
    state, info = jax.jit(method.step)(frozen, method.init(frozen), Batch.of(SHIFTED[0]))
    loss, gradient = jax.jit(jax.value_and_grad(attent_loss))(PARAMS, SHIFTED[0])
    np.testing.assert_allclose(info.metrics["loss"], loss, rtol=1e-4)
    gradient = flatten_dict(gradient, sep="/")
    expected = {name: frozen.weights[name] - 0.5 * gradient[name] for name in NORMS}
    chex.assert_trees_all_close(method.adapted_weights(frozen, state), expected, atol=1e-5)


@pytest.mark.slow
def test_jit_scan_and_pmap_agree_and_each_traces_once(parts):
    method, frozen = parts

    def step(state, images, axis_name=None):
        state, info = method.step(frozen, state, Batch.of(images, axis_name))
        return state, info.logits

    first = method.init(frozen)
    chex.clear_trace_counter()
    jitted = jax.jit(chex.assert_max_traces(step, n=1))
    mapped = jax.pmap(lambda *inputs: step(*inputs, "d"), "d", devices=jax.devices()[:3])
    state, copies = first, jax.tree.map(lambda x: jnp.stack([x] * 3), first)
    _, scanned = jax.lax.scan(step, first, SHIFTED)
    for images, expected in zip(SHIFTED, scanned, strict=True):
        state, logits = jitted(state, images)
        copies, spread = mapped(copies, images.reshape(3, 2, 8, 8, 1))
        np.testing.assert_allclose(logits, expected, atol=1e-5)
        np.testing.assert_allclose(np.reshape(spread, (6, 5)), expected, atol=1e-4)
    assert np.abs(logits - Theirs().apply(VARIABLES, images, train=False)).max() > 0.01


def test_what_is_missing_is_named():
    model, frozen = from_flax(Theirs(), {"params": PARAMS}, train=False)
    with pytest.raises(InputError, match="`measure`"):
        make_method(model, "attent").init(frozen)
    for name, words in (("neo", "`load`"), ("sar", 'params="ln"'), ("recolour", "has loaded")):
        with pytest.raises(InputError, match=words):
            make_method(model, name)
    with pytest.raises(InputError, match="sow_weights=True"):
        measure(*from_flax(Theirs(sows=False), PARAMS, train=False), CLEAN)
    with pytest.raises(InputError, match="list of batches"):
        measure(model, frozen, CLEAN[0])


def test_a_function_qualifies_for_a_method_by_what_it_offers():
    theirs, frozen = from_flax(Theirs(), PARAMS, train=False)

    def model(weights, images, **asked):
        return theirs(weights, images, **asked)

    with pytest.raises(InputError, match="reads attention"):
        make_method(model, "attent")
    model.offers = {"classifier", "softmax", "attention"}
    frozen, method = measure(model, frozen, CLEAN, "attent"), make_method(model, "attent")
    _, info = jax.jit(method.step)(frozen, method.init(frozen), Batch.of(SHIFTED[0]))
    np.testing.assert_allclose(info.metrics["loss"], jax.jit(attent_loss)(PARAMS, SHIFTED[0]), 1e-4)
