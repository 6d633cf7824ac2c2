"""The paper's other methods, against NumPy versions written from their definitions."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from scipy.special import log_softmax, softmax
from scipy.stats import entropy, moment

from attent_jax.core.contracts import Frozen, Outputs
from attent_jax.core.settings import MethodSettings
from attent_jax.data import imagenet
from attent_jax.data.batches import HostBatch
from attent_jax.engine.loop import run_online
from attent_jax.methods.catalogue import LEARNERS, LOSSES, STANDALONE
from attent_jax.methods.choice import choose_method
from attent_jax.methods.t3a import t3a
from attent_jax.models.load import load_checkpoint
from attent_jax.stored.statistics import load_statistics
from tests import samples
from tests.samples import CHECKPOINTS, EXPECTED, HF
from tests.speed import slow
from tests.stock_vit import stock_model

RNG = np.random.default_rng(0)
CLASSES, WIDTH = 5, 6
WEIGHTS = {
    "norm/scale": 1 + 0.1 * RNG.standard_normal(WIDTH, np.float32),
    "head/kernel": RNG.standard_normal((WIDTH, CLASSES), np.float32),
    "head/bias": RNG.standard_normal(CLASSES, np.float32),
}
INPUTS = RNG.standard_normal((20, WIDTH), np.float32)
SOURCE_Z = 0.3 + RNG.standard_normal((40, WIDTH))
SOURCE_LABELS = RNG.integers(1, CLASSES, 40)  # class 0 has no source image


def toy_model(weights, inputs, entropy=False, rows=None):
    z = inputs * weights["norm/scale"]
    return Outputs(classify(z), z, (z**2).reshape(-1, 1, 2, 3))


def classify(z):
    return z @ WEIGHTS["head/kernel"] + WEIGHTS["head/bias"]


def squashed(z):
    return np.tanh((z - z.mean(1, keepdims=True)) / np.sqrt(z.var(1, keepdims=True) + 1e-5))


def uncertainty(z):
    return entropy(softmax(classify(z), axis=1), axis=1)


def moments(values, order=3):
    return np.stack([values.mean(0), *(moment(values, k) for k in range(2, order + 1))])


def covariance(z):
    return np.cov(z.T, bias=True)


def class_table(h, labels, classes):
    members = [h[labels == label] for label in range(classes)]
    return np.array([[len(m), *(m.sum(0) / max(len(m), 1))] for m in members])


def discrepancy(target, source, span):
    gaps = moments(target) - moments(source)
    return sum(np.linalg.norm(gap) / span**k for k, gap in enumerate(gaps, 1))


def numpy_tfa(z, first=1, second=1):
    return first * np.sum((z.mean(0) - SOURCE_Z.mean(0)) ** 2) + second * np.sum(
        (covariance(z) - covariance(SOURCE_Z)) ** 2
    )


def numpy_cfa(z):
    h, source_h, predicted = squashed(z), squashed(SOURCE_Z), classify(z).argmax(1)
    assert 0 in predicted
    gaps = [
        np.linalg.norm(h[predicted == label].mean(0) - source_h[label == SOURCE_LABELS].mean(0)) / 2
        for label in set(predicted) & set(SOURCE_LABELS)
    ]
    return discrepancy(h, source_h, 2) + np.mean(gaps)


DEFINITIONS = [
    ("pl", {}, lambda z: -log_softmax(classify(z), axis=1).max(1).mean()),
    (
        "shot-im",
        {},
        lambda z: uncertainty(z).mean() - entropy(softmax(classify(z), axis=1).mean(0)),
    ),
    ("tfa", {}, numpy_tfa),
    ("tfa", {"tfa_mean_weight": 2, "tfa_covariance_weight": 0}, lambda z: numpy_tfa(z, 2, 0)),
    ("cfa", {}, numpy_cfa),
    ("attention-entropy", {}, lambda z: np.mean(z**2)),
    ("tent-cmd", {}, lambda z: discrepancy(uncertainty(z), uncertainty(SOURCE_Z), np.log(CLASSES))),
    ("tent+cfa+tfa", {}, lambda z: uncertainty(z).mean() + numpy_cfa(z) + numpy_tfa(z)),
]
STATISTICS = {
    "features": moments(SOURCE_Z),
    "feature_covariance": np.vstack([SOURCE_Z.mean(0), covariance(SOURCE_Z)]),
    "squashed_features": moments(squashed(SOURCE_Z)),
    "class_means": class_table(squashed(SOURCE_Z), SOURCE_LABELS, CLASSES),
    "prediction_entropy": moments(uncertainty(SOURCE_Z)),
}


def run(method, devices, batch_size, needs=()):
    parts = np.split(INPUTS, range(batch_size, len(INPUTS), batch_size))
    batches = [HostBatch(part, np.arange(len(part), dtype=np.int32)) for part in parts]
    frozen = Frozen(WEIGHTS, {name: jnp.asarray(STATISTICS[name]) for name in needs})
    return list(
        run_online(method.init, method.step, frozen, batches, batch_size, jax.devices()[:devices])
    )


@pytest.mark.parametrize("devices", [slow(1), 3])
@pytest.mark.parametrize(("name", "settings", "definition"), DEFINITIONS)
def test_a_loss_and_its_gradient_are_the_definitions(name, settings, definition, devices):
    choice = choose_method(MethodSettings(name, lr=1.0, clip_norm=0, **settings))
    [step] = run(choice.build(toy_model), devices, 20, choice.statistics)
    scale = WEIGHTS["norm/scale"].astype(float)
    assert step.metrics["loss"] == pytest.approx(definition(INPUTS * scale), rel=1e-4)
    derivatives = [
        (definition(INPUTS * (scale + nudge)) - definition(INPUTS * (scale - nudge))) / 2e-6
        for nudge in 1e-6 * np.eye(WIDTH)
    ]
    np.testing.assert_allclose(
        scale - np.asarray(step.state.params["norm/scale"]), derivatives, atol=1e-4
    )


@pytest.mark.parametrize("devices", [1, 3])
def test_t3a_is_its_definition(devices):
    def unit(vectors):
        return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)

    supports = WEIGHTS["head/kernel"].T
    for step in run(t3a(toy_model, slots=2), devices, 7):
        z = step.batch.images * WEIGHTS["norm/scale"]
        supports = np.concatenate([supports, z])
        supports = supports[np.argsort(uncertainty(supports))]
        labels = classify(supports).argmax(1)
        prototypes = [unit(supports[labels == label][:2]).sum(0) for label in range(CLASSES)]
        p = softmax(z @ unit(np.array(prototypes)).T, axis=1)
        np.testing.assert_array_equal(step.predictions, p.argmax(1))
        np.testing.assert_allclose(step.confidences, p.max(1), atol=1e-5)


@pytest.mark.four_devices
def test_one_collect_measures_what_every_method_needs(attent, tmp_path):
    labels = np.arange(22) % 7 + 5
    np.savez(tmp_path / "x.npz", images=EXPECTED["images"], labels=labels)
    folder = attent.collect(tmp_path / "x.npz", "--batch-size", 5, "--first-label", 0)
    checkpoint = load_checkpoint(str(HF))
    plain = jax.jit(stock_model(checkpoint.config), static_argnames="entropy")
    outputs = plain(checkpoint.weights, EXPECTED["images"], entropy=True)
    z, attention = np.asarray(outputs.features, float), np.asarray(outputs.attention_entropy, float)
    expected = {
        "attention_entropy": moments(attention, 5),
        "prediction_entropy": moments(entropy(softmax(EXPECTED["hf"], axis=1), axis=1), 5),
        "features": moments(z, 5),
        "squashed_features": moments(squashed(z), 5),
        "feature_covariance": np.vstack([z.mean(0), covariance(z)]),
        "class_means": class_table(squashed(z), labels, 12),
    }
    measured = load_statistics(folder).arrays()
    np.testing.assert_allclose(
        measured.pop("class_tokens")[:, -1], moments(z, 5), atol=1e-5, rtol=1e-4
    )
    for name in (
        "attention_signature",
        "patches",
        "tokens",
        "sample",
    ):  # checked where they are used
        del measured[name]
    chex.assert_trees_all_close(measured, expected, atol=1e-5, rtol=1e-4)

    run = attent.adapt(
        tmp_path / "x.npz", "--stats", folder, "--first-label", 0, method="attent+cfa+tfa+tent-cmd"
    )
    assert run.column("loss", float, "steps")[0] > 0
    assert "10 images a class" in attent.stderr
    assert "features comes from 22 images, and is noisy with fewer than 160" in attent.stderr


@pytest.mark.slow
def test_without_labels_cfa_says_what_is_missing(attent, tmp_path):
    flat = samples.write_photos(tmp_path / "flat", ["a.png", "b.png"])
    stats = attent.collect(flat)
    assert "no class_means" in attent.refuses_to_adapt(flat, "--stats", stats, method="attent+cfa")
    collect = ("collect", "--data", flat, "--out", tmp_path / "stats", "--model", HF, "--for")
    assert "need labels" in attent.refuses(*collect, "attent,cfa")
    assert "needs no statistics" in attent.refuses(*collect, "tent")
    assert set(load_statistics(attent.collect(flat, "--for", "attent+tent")).entries) == {
        "attention_entropy"
    }


@pytest.mark.slow
def test_statistics_of_classes_follow_a_class_mask(attent, imagenet_model, tmp_path):
    wnids = [
        list(imagenet.class_names())[index] for index in imagenet.class_subsets()["imagenet_a"]
    ]
    data = samples.write_photos(tmp_path / "imagenet-a", [f"{wnid}/a.png" for wnid in wnids[:4]])
    flags = (data, "--stats", attent.collect(data, model=imagenet_model))
    assert attent.adapt(*flags, model=imagenet_model, method="cfa").result["skipped_steps"] == 0
    assert "only 200" in attent.refuses_to_adapt(*flags, model=imagenet_model, method="tent-cmd")


@pytest.mark.slow
def test_params_chooses_what_learns(attent, pets):
    source = load_checkpoint(str(HF)).weights
    for params, count in (("cls", 1), ("all", len(source))):
        run = attent.adapt(pets, "--params", params, "--lr", 1, method="pl")
        saved = ocp.PyTreeCheckpointer().restore(run.folder / "params")
        assert len(jax.tree.leaves(saved)) == count
        assert (saved["cls"] != source["cls"]).all()
    assert (saved["embedding"]["kernel"] != source["embedding/kernel"]).any()
    no_token, pets = CHECKPOINTS / "timm_mean_no_token", pets / "cat"
    assert "has none" in attent.refuses_to_adapt(
        pets, "--params", "cls", model=no_token, method="pl"
    )


def test_methods_lists_them_all(attent):
    listed = [line.split()[0] for line in attent("methods").splitlines() if line.startswith(" ")]
    assert sorted(listed) == sorted([*LOSSES, *LEARNERS, *STANDALONE, "recolour"])
    assert "(Wang et al. 2021)" in attent.stdout
