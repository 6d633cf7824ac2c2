"""Methods and the engine, on a tiny model that transformers saved."""

import chex
import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats

from attent_jax.core.contracts import Batch, Frozen
from attent_jax.core.rows import Rows
from attent_jax.core.settings import MethodSettings
from attent_jax.data.batches import HostBatch
from attent_jax.engine.loop import run_online
from attent_jax.methods.choice import choose_method
from attent_jax.models.load import load_checkpoint
from attent_jax.models.slicing import Slicing
from attent_jax.models.vit.network import ViT
from attent_jax.models.vit.sliced import SlicedViT
from tests.samples import EXPECTED, HF
from tests.speed import slow
from tests.stock_vit import stock_model
from tests.world import plain_outputs

SOURCE_IMAGES, TARGET_IMAGES = EXPECTED["images"][:12], EXPECTED["images"][12:] // 2


def tiny():
    checkpoint = load_checkpoint(str(HF))
    model = SlicedViT(ViT(checkpoint.config), Slicing(2))
    entropy = plain_outputs(HF, SOURCE_IMAGES).attention_entropy
    moments = np.float32([entropy.mean(0), *(scipy.stats.moment(entropy, k) for k in range(2, 6))])
    return checkpoint.config, model, Frozen(checkpoint.weights, {"attention_entropy": moments})


CONFIG, MODEL, FROZEN = tiny()


def build(name="attent+tent", model=None, lr=0.05, **settings):
    return choose_method(MethodSettings(name, lr, **settings)).build(model or MODEL)


def as_batch(images, valid=None):
    ids = np.arange(len(images))
    return Batch(images, Rows(ids < (valid or len(images))), ids)


def run(method, devices=1, batch_size=4, images=TARGET_IMAGES, resets=()):
    parts = np.split(images, range(batch_size, len(images), batch_size))
    batches = [
        HostBatch(part, np.arange(len(part), dtype=np.int32), reset=number in resets)
        for number, part in enumerate(parts)
    ]
    steps = run_online(
        method.init, method.step, FROZEN, batches, batch_size, jax.devices()[:devices]
    )
    return list(steps)


def trace(steps):
    """All that a run gives, to compare it with another."""
    return jax.device_get(
        [(s.predictions, s.confidences, s.metrics, s.state.params) for s in steps]
    )


@pytest.mark.parametrize(
    ("name", "devices", "path"),
    [
        slow("attent", 1, "fast"),
        slow("tent", 3, "fast"),
        ("attent+tent", 4, "fast"),
        slow("attent+tent", 1, "plain"),
    ],
)
def test_three_steps_are_pytorchs(name, devices, path):
    steps = run(build(name, stock_model(CONFIG) if path == "plain" else MODEL), devices)
    for metric in ("loss", "grad_norm"):
        ours = [step.metrics[metric] for step in steps]
        np.testing.assert_allclose(ours, EXPECTED[f"hf/{name}/{metric}"], rtol=2e-4)
    p = scipy.special.softmax(EXPECTED[f"hf/{name}/logits"], axis=1)
    np.testing.assert_array_equal(np.concatenate([s.predictions for s in steps]), p.argmax(1))
    np.testing.assert_allclose(np.concatenate([s.confidences for s in steps]), p.max(1), atol=1e-5)


@pytest.mark.slow
class Variants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_pmap=True)
    def test_a_step_is_pytorchs(self):
        method = build()
        _, info = self.variant(method.step)(
            FROZEN, method.init(FROZEN), as_batch(TARGET_IMAGES[:4])
        )
        for metric in ("loss", "grad_norm"):
            expected = EXPECTED[f"hf/attent+tent/{metric}"][0]
            np.testing.assert_allclose(info.metrics[metric], expected, rtol=2e-4)


@pytest.mark.slow
def test_one_three_and_four_devices_agree_without_clipping():
    method = build(clip_norm=0, lr=0.5)
    one, three, four = (trace(run(method, devices, batch_size=7)) for devices in (1, 3, 4))
    chex.assert_trees_all_close(one, three, four, rtol=1e-4, atol=1e-5)


def test_a_run_traces_and_compiles_once(caplog):
    method = build()
    chex.clear_trace_counter()
    counted = method._replace(step=chex.assert_max_traces(method.step, n=1))
    with jax.log_compiles():
        steps = run(counted, devices=3, resets=[0, 2])
    assert [len(step.predictions) for step in steps] == [4, 4, 2]
    assert sum(m.startswith("Compiling") and "uint8[" in m for m in caplog.messages) == 1


def test_a_reset_starts_afresh():
    first, second, third = trace(
        run(build(), images=np.tile(TARGET_IMAGES[:4], (3, 1, 1, 1)), resets=[2])
    )
    chex.assert_trees_all_equal(first, third)
    assert second[2]["loss"] != first[2]["loss"]


def test_a_batch_is_predicted_before_it_is_learnt_from_and_only_layer_norms_learn():
    method, images = build(lr=1.0), TARGET_IMAGES[:4]
    state, info = jax.jit(method.step)(FROZEN, method.init(FROZEN), as_batch(images))
    plain = jax.jit(lambda weights: stock_model(CONFIG)(weights, images).logits)
    np.testing.assert_allclose(info.logits, plain(FROZEN.weights), atol=1e-5)

    adapted = method.adapted_weights(FROZEN, state)
    norms = [f"block_{i}/{part}_norm" for i in (0, 1) for part in ("attention", "mlp")]
    assert set(adapted) == {
        f"{n}/{leaf}" for n in [*norms, "final_norm"] for leaf in ("scale", "bias")
    }
    assert all((adapted[name] != FROZEN.weights[name]).any() for name in adapted)
    after = jax.jit(method.predict)(FROZEN, state, images)
    np.testing.assert_allclose(after, plain(FROZEN.weights | adapted), atol=1e-5)
    assert np.abs(after - info.logits).max() > 0.01


@pytest.mark.slow
def test_padding_changes_nothing():
    method = build(clip_norm=0)
    step, state = jax.jit(method.step), method.init(FROZEN)
    bare, bare_info = step(FROZEN, state, as_batch(TARGET_IMAGES[:3]))
    padded, padded_info = step(FROZEN, state, as_batch(TARGET_IMAGES[:8], valid=3))
    chex.assert_trees_all_close((bare, bare_info.metrics), (padded, padded_info.metrics), atol=1e-5)


@pytest.mark.slow
def test_the_update_is_the_finite_difference_gradient():
    method, batch = (
        build(lr=1.0, clip_norm=0, attent_weight=2.0, moments=2),
        as_batch(TARGET_IMAGES),
    )
    step, state = jax.jit(method.step), method.init(FROZEN)
    moved = step(FROZEN, state, batch)[0].params

    def loss_at(name, index, change):
        params = state.params | {name: state.params[name].at[index].add(change)}
        return step(FROZEN, state.replace(inner=state.inner._replace(params=params)), batch)[
            1
        ].metrics["loss"]

    for index, name in enumerate(state.params):
        derivative = (loss_at(name, index, 0.01) - loss_at(name, index, -0.01)) / 0.02
        np.testing.assert_allclose((state.params[name] - moved[name])[index], derivative, atol=2e-4)


def test_the_gradient_is_clipped_before_momentum_and_reported_unclipped():
    method = build(lr=1.0, clip_norm=0.01, momentum=0.5)
    first, second = run(method, images=np.tile(TARGET_IMAGES[:4], (2, 1, 1, 1)))
    params = [
        method.init(FROZEN).params,
        *jax.device_get([first.state.params, second.state.params]),
    ]
    lengths = [
        np.sqrt(sum(np.sum((params[i + 1][n] - params[i][n]) ** 2) for n in params[0]))
        for i in (0, 1)
    ]
    assert first.metrics["grad_norm"] > 0.1
    np.testing.assert_allclose(lengths, [0.01, 0.015], rtol=0.01)


def test_lambda_weighs_attent():
    method = build(attent_weight=3.0)
    _, info = jax.jit(method.step)(FROZEN, method.init(FROZEN), as_batch(TARGET_IMAGES[:4]))
    expected = 3 * EXPECTED["hf/attent/loss"][0] + EXPECTED["hf/tent/loss"][0]
    assert info.metrics["loss"] == pytest.approx(expected, rel=1e-4)


def test_a_non_finite_gradient_is_skipped():
    method, images = build(), TARGET_IMAGES[:4].astype(np.float32)
    step = jax.jit(method.step)
    state, info = step(FROZEN, method.init(FROZEN), as_batch(images))
    assert not info.metrics["skipped"]
    after, info = step(FROZEN, state, as_batch(images * np.nan))
    assert info.metrics["skipped"]
    chex.assert_trees_all_equal(after.params, state.params)
    chex.assert_trees_all_equal(after.inner.moments, state.inner.moments)
