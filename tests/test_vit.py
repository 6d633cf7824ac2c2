"""The ViT, against one of Flax's stock layers whose sown attention weights give the entropies."""

from dataclasses import replace
from functools import cache

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from jax.test_util import check_grads

from attent_jax.models.parameters import layer_norms
from attent_jax.models.slicing import Slicing, choose_slicing, map_slices
from attent_jax.models.vit import layers
from attent_jax.models.vit.attention import LeanAttention, PlainAttention
from attent_jax.models.vit.config import ViTConfig
from attent_jax.models.vit.lean_ops import attend, gelu, standardise
from attent_jax.models.vit.network import ViT, weight_shapes
from attent_jax.models.vit.sliced import SlicedViT
from tests.samples import EXPECTED
from tests.speed import slow
from tests.stock_vit import stock_model

TINY = ViTConfig(image_size=16, patch_size=4, width=16, depth=2, heads=2, mlp_width=24, classes=12)
IMAGES = EXPECTED["images"][:5]
GIB = 2**30


def random_weights(config):
    rng = np.random.default_rng(0)
    return {
        name: 0.25 * rng.standard_normal(shape, np.float32) + name.endswith("scale")
        for name, shape in weight_shapes(config).items()
    }


def outputs_and_gradient(model, weights, entropy):
    """Of a scalar that depends on every output in a different way, for every weight."""

    def scalar(weights):
        outputs = model(weights, IMAGES, entropy=entropy)
        leaves = jax.tree.leaves(outputs)
        return sum(jnp.vdot(x, jnp.sin(jnp.arange(x.size))) for x in leaves), outputs

    gradient, outputs = jax.jit(jax.grad(scalar, has_aux=True))(weights)
    return outputs, gradient


@cache
def by_stock_layers(config, entropy):
    return outputs_and_gradient(stock_model(config), random_weights(config), entropy)


@pytest.mark.parametrize(
    ("changes", "slicing", "entropy", "attention"),
    [
        slow({}, Slicing(5, recompute=True), True, LeanAttention),
        slow({}, Slicing(2), True, PlainAttention),
        ({}, Slicing(2), True, LeanAttention),
        slow({}, Slicing(2), False, LeanAttention),
        slow({"gelu": "exact"}, Slicing(2, recompute=True), True, LeanAttention),
        slow(
            {"gelu": "exact", "pre_logits_width": 10},
            Slicing(1, recompute=True),
            False,
            LeanAttention,
        ),
        slow({"pooling": "mean", "class_token": False}, Slicing(3), True, LeanAttention),
        slow({"pooling": "mean_then_norm"}, Slicing(3), False, LeanAttention),
    ],
)
def test_values_and_gradients_are_those_of_stock_layers(changes, slicing, entropy, attention):
    config = replace(TINY, **changes)
    weights = random_weights(config)
    fast = outputs_and_gradient(SlicedViT(ViT(config, attention), slicing), weights, entropy)
    plain = by_stock_layers(config, entropy)
    chex.assert_trees_all_close(fast[0], plain[0], atol=2e-5)
    chex.assert_trees_all_close(fast[1], plain[1], atol=2e-4, rtol=1e-4)


@pytest.mark.slow
def test_layers_past_the_tenth_keep_their_order():
    config = replace(TINY, depth=12)
    weights = random_weights(config)
    fast, plain = (
        jax.jit(model, static_argnames="entropy")(weights, IMAGES, entropy=True).attention_entropy
        for model in (SlicedViT(ViT(config), Slicing(5)), stock_model(config))
    )
    np.testing.assert_allclose(fast, plain, atol=1e-4)


@pytest.mark.slow
def test_bfloat16_is_close_and_keeps_its_outputs_in_float32():
    weights = random_weights(TINY)
    outputs, gradient = outputs_and_gradient(
        SlicedViT(ViT(TINY, precision="bfloat16"), Slicing(2)), weights, True
    )
    plain_outputs, plain_gradient = by_stock_layers(TINY, True)
    chex.assert_type(jax.tree.leaves((outputs, gradient)), jnp.float32)
    chex.assert_trees_all_close(outputs, plain_outputs, atol=0.1)
    ours, theirs = (ravel_pytree(layer_norms(g))[0] for g in (gradient, plain_gradient))
    assert 0.999 < ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs) < 1


def lowered_products(precision, entropy):
    weights, model = random_weights(TINY), SlicedViT(ViT(TINY, precision=precision), Slicing(2))

    def scalar(norms):
        return sum(
            x.sum() for x in jax.tree.leaves(model(weights | norms, IMAGES, entropy=entropy))
        )

    text = jax.jit(jax.grad(scalar)).lower(layer_norms(weights)).as_text()
    return text, [line for line in text.splitlines() if "dot_general" in line]


def test_the_products_have_the_precision_that_is_recorded():
    _, products = lowered_products("float32", True)
    assert products
    assert all("[HIGHEST, HIGHEST]" in line for line in products)
    _, products = lowered_products("tensorfloat32", True)
    assert all("[HIGH, HIGH]" in line or "x12xf32" in line for line in products)  # or the head


@pytest.mark.slow
def test_bfloat16_keeps_the_first_third_exact():
    config = replace(TINY, depth=6)
    weights, model = (
        random_weights(config),
        SlicedViT(ViT(config, precision="bfloat16"), Slicing(2)),
    )
    exact = SlicedViT(ViT(config), Slicing(2))
    ours, theirs = (x(weights, IMAGES, entropy=True).attention_entropy for x in (model, exact))
    gaps = np.abs(ours - theirs).max(axis=(0, 2, 3))
    assert gaps[:2].max() < 1e-5 < gaps[2:].min()


def test_entropies_cost_nothing_unless_asked_for():
    def operations(entropy):
        query = jnp.ones((1, 2, 5, 4))
        outputs, pull_back = jax.vjp(lambda q: attend(q, q, q, entropy), query)
        return outputs[1], len(jax.make_jaxpr(pull_back)(outputs).eqns)

    (absent, fewer), (_, more) = operations(False), operations(True)
    assert absent is None
    assert fewer < more


def test_custom_derivatives_match_finite_differences():
    with jax.enable_x64():
        x = jnp.asarray(np.random.default_rng(0).standard_normal((3, 1, 2, 5, 4)))
        check_grads(lambda x: standardise(x, 1e-6), (x,), order=1, modes=["rev"])
    heads = tuple(np.asarray(x, np.float32))
    check_grads(lambda *qkv: attend(*qkv, True), heads, order=1, modes=["rev"], eps=1e-2)


@pytest.mark.parametrize("kind", ["tanh", "exact"])
def test_gelus_kept_derivative_is_within_its_stated_error(kind):
    x = jnp.linspace(-12, 12, 10_001)
    ours = jax.grad(lambda x: gelu(x, kind).sum())(x)
    plain = jax.grad(lambda x: jax.nn.gelu(x, approximate=kind == "tanh").sum())(x)
    np.testing.assert_allclose(ours, plain, atol=2e-5, rtol=0)


LARGE = ViTConfig(width=1024, depth=24, heads=16, mlp_width=4096)


@pytest.mark.parametrize(
    ("config", "images", "platform", "gib", "memory", "expected"),
    [
        (ViTConfig(), 64, "cpu", 8, "auto", Slicing(2, False)),
        (ViTConfig(), 64, "cpu", 24, "low", Slicing(2, True)),
        (ViTConfig(), 512, "cpu", 24, "auto", Slicing(2, True)),
        (LARGE, 64, "cpu", 8, "auto", Slicing(2, True)),
        (ViTConfig(patch_size=14), 16, "cpu", 8, "auto", Slicing(2, False)),
        (ViTConfig(image_size=384), 64, "cpu", 64, "auto", Slicing(1, False)),
        (ViTConfig(), 64, "gpu", 60, "auto", Slicing(64, False)),
        (ViTConfig(), 64, "gpu", 60, "low", Slicing(16, True)),
        (ViTConfig(), 2, "cpu", 24, "low", Slicing(2, False)),
        (ViTConfig(), 16, "gpu", 60, "low", Slicing(16, False)),
        (LARGE, 64, "tpu", 12, "auto", Slicing(32, True)),
        # Its activations alone would fit, but not with one block's 1,370 × 1,370 matrices.
        (ViTConfig(image_size=518, patch_size=14), 64, "gpu", 40, "auto", Slicing(32, True)),
    ],
)
def test_the_slice_suits_the_platform_and_memory(config, images, platform, gib, memory, expected):
    assert choose_slicing(config, images, platform, gib * GIB, memory) == expected


@pytest.mark.parametrize("images", [2, 5])
@pytest.mark.parametrize("recompute", [False, True])
def test_slices_are_recomputed_exactly_when_asked(images, recompute):
    def total(x):
        return map_slices(jnp.sin, x, Slicing(images, recompute)).sum()

    program = str(jax.make_jaxpr(jax.grad(total))(jnp.ones(5)))
    assert ("remat" in program or "checkpoint" in program) == recompute


def test_the_blocks_share_their_traces(monkeypatch):
    traces, config = [], replace(TINY, depth=12, mlp_width=7)
    weights = random_weights(config)
    monkeypatch.setattr(layers, "gelu", lambda x, kind: traces.append(kind) or x)
    jax.eval_shape(SlicedViT(ViT(config), Slicing(2)), weights, IMAGES)
    assert len(traces) == 2  # the last block returns the class token alone


@pytest.mark.parametrize("with_entropy", [False, True])
def test_a_long_sequence_has_the_plain_attention_and_its_gradient(with_entropy):
    heads = tuple(np.random.default_rng(0).standard_normal((3, 2, 3, 515, 4), np.float32))

    def plain(query, key, value, _):
        log_p = jax.nn.log_softmax(query @ key.swapaxes(2, 3))
        entropy = -(jnp.exp(log_p) * log_p).sum(-1)
        return jnp.exp(log_p) @ value, entropy if with_entropy else None

    def outputs_and_gradients(attention):
        outputs, pull_back = jax.vjp(lambda *x: attention(*x, with_entropy), *heads)
        return outputs, pull_back(outputs)

    ours, theirs = (jax.jit(outputs_and_gradients, static_argnums=0)(x) for x in (attend, plain))
    chex.assert_trees_all_close(ours, theirs, rtol=1e-3, atol=1e-3)
