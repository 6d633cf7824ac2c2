"""ResNets, against the libraries that saved them."""

import json
import shutil

import jax
import numpy as np
import pytest
import scipy.special
import skimage.data

from attent_jax.core.contracts import Frozen
from attent_jax.core.settings import MethodSettings
from attent_jax.data.batches import HostBatch
from attent_jax.engine.loop import run_online
from attent_jax.methods.choice import choose_method
from attent_jax.models.load import load_checkpoint
from attent_jax.models.resnet import resnet_model
from attent_jax.models.slicing import Slicing
from attent_jax.stored.statistics import load_statistics
from tests.samples import CHECKPOINTS, EXPECTED
from tests.speed import slow

IMAGES, RESNET = EXPECTED["resnet_images"], CHECKPOINTS / "hf_resnet"


def logits(model, images):
    checkpoint = load_checkpoint(str(model))
    return jax.jit(resnet_model(checkpoint.config, Slicing(4)))(checkpoint.weights, images).logits


@pytest.mark.parametrize("name", ["hf_resnet", "timm_resnet50", "timm_resnet18"])
def test_logits_are_the_librarys(name):
    np.testing.assert_allclose(logits(CHECKPOINTS / name, IMAGES), EXPECTED[name], atol=1e-4)


@pytest.mark.real_weights
@pytest.mark.parametrize("name", ["timm/resnet50.a1_in1k", "microsoft/resnet-50"])
@pytest.mark.slow
def test_real_logits_are_the_librarys(name):
    crop = skimage.data.chelsea()[None, 30:254, 40:264]
    np.testing.assert_allclose(logits(name, crop), EXPECTED[name], atol=1e-4)


@pytest.mark.parametrize(("devices", "recompute"), [slow(1, True), (3, False)])
def test_tent_takes_pytorchs_steps_whatever_the_devices_and_padding(devices, recompute):
    checkpoint = load_checkpoint(str(RESNET))
    model = resnet_model(checkpoint.config, Slicing(1, recompute))
    method = choose_method(MethodSettings("tent", lr=0.05)).build(model)
    batches = [HostBatch(x, np.arange(len(x), dtype=np.int32)) for x in np.split(IMAGES, [4, 8])]
    frozen = Frozen(checkpoint.weights, {})
    steps = list(run_online(method.init, method.step, frozen, batches, 4, jax.devices()[:devices]))
    for metric in ("loss", "grad_norm"):
        expected = EXPECTED[f"hf_resnet/tent/{metric}"]
        np.testing.assert_allclose([step.metrics[metric] for step in steps], expected, rtol=1e-3)
    p = scipy.special.softmax(EXPECTED["hf_resnet/tent/logits"], axis=1)
    np.testing.assert_allclose(np.concatenate([s.confidences for s in steps]), p.max(1), atol=1e-4)
    # The stem, three in each of four blocks, and three shortcuts; a scale and a bias for each.
    assert len(steps[-1].state.params) == 2 * (1 + 12 + 3)


@pytest.mark.slow
def test_once_learning_has_stopped_the_batch_statistics_still_leave_padding_out():
    checkpoint = load_checkpoint(str(RESNET))
    model = resnet_model(checkpoint.config, Slicing(1))
    settings = MethodSettings("tent", lr=0, learn_for=4, on_collapse="ignore")
    method, frozen = choose_method(settings).build(model), Frozen(checkpoint.weights, {})
    # The first four, with padding and over three devices: while it learns, and after.
    batches = [HostBatch(IMAGES[:4], np.arange(4, dtype=np.int32))] * 2
    steps = list(run_online(method.init, method.step, frozen, batches, 8, jax.devices()[:3]))
    assert np.isnan(steps[1].metrics["loss"])
    p = scipy.special.softmax(EXPECTED["hf_resnet/tent/logits"][:4], axis=1)
    np.testing.assert_allclose(steps[1].confidences, p.max(1), atol=1e-4)


def test_what_needs_attention_is_refused(attent, pets):
    assert "is a ResNet" in attent.refuses_to_adapt(pets, model=RESNET, method="attent+tent")
    twins = ("--corrupt", "fog:1", "--reconstruction")
    assert "is a ResNet" in attent.refuses_to_adapt(pets, *twins, model=RESNET)
    assert "attention_entropy" not in load_statistics(attent.collect(pets, model=RESNET)).entries
    assert "ResNet, (1, 2, 1) bottleneck" in attent("inspect", RESNET)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("hf_resnet", {"downsample_in_bottleneck": True}),
        ("hf_resnet", {"hidden_act": "gelu"}),
        ("timm_resnet50", {"architecture": "resnetblur50"}),
        ("timm_resnet50", {"model_args": {"output_stride": 16}}),
    ],
)
def test_a_variant_with_the_same_arrays_is_refused(attent, tmp_path, name, change):
    model = shutil.copytree(CHECKPOINTS / name, tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | change))
    assert "not supported" in attent.refuses("inspect", model)
