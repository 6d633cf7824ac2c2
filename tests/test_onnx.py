"""ONNX exports, in onnxruntime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

from attent_jax import Adapter, InputError
from attent_jax.models.formats.onnx_writer import onnx_graph
from attent_jax.models.load import load_checkpoint
from tests.families import FAMILIES, IMAGES, opened, outputs_of
from tests.samples import CHECKPOINTS
from tests.speed import slow, slow_except
from tests.world import dimmed, scenes

MODELS = [x for x in sorted(FAMILIES.iterdir()) if not x.name.startswith(("expected", "timm_arch"))]
MODELS += [CHECKPOINTS / name for name in ("timm_mean", "timm_mean_no_token")]
QUICK = [FAMILIES / name for name in ("hf_deit", "timm_dinov3_swiglu", "timm_siglip")]


def logits_of(file, images):
    return onnxruntime.InferenceSession(file).run(["logits"], {"pixels": images})[0]


@pytest.mark.parametrize("path", slow_except(QUICK, MODELS), ids=lambda path: path.name)
def test_each_family_with_a_map_of_its_tokens(path):
    checkpoint, rng = opened(path), np.random.default_rng(0)
    config = checkpoint.config
    shapes = {"map_1/kernel": (config.width,) * 2, "map_1/bias": (config.width,)}
    shapes["head/kernel"] = checkpoint.weights["head/kernel"].shape  # some have none
    shapes |= {"prompts": (2, config.width)} if "token" in config.pooling else {}
    checkpoint.weights.update(
        {n: 0.2 * rng.standard_normal(x, np.float32) for n, x in shapes.items()}
    )
    file = onnx_graph(config, checkpoint.weights, {}).SerializeToString()
    onnx.checker.check_model(file, full_check=True)
    images = (
        IMAGES
        if IMAGES.shape[1] == config.image_size
        else rng.integers(0, 256, (3, *[config.image_size] * 2, 3), np.uint8)
    )
    expected = outputs_of(checkpoint, images).logits
    for count in (1, len(images)):
        np.testing.assert_allclose(logits_of(file, images[:count]), expected[:count], atol=2e-4)


@pytest.mark.parametrize("recipe", ["fast", "auto"])
@pytest.mark.slow
def test_an_adapters_export_answers_as_it_does(world, tmp_path, recipe):
    adapter = Adapter(world.model, stats=world.stats, recipe=recipe)
    with pytest.raises(InputError, match="nothing was learnt"):
        adapter.export(tmp_path / "model.onnx", shift="last")
    list(adapter.predict_each(dimmed(scenes(64))))
    adapter.export(tmp_path / "model.onnx", shift="last")
    images = dimmed(scenes(7, seed=2))
    exponents = np.exp(logits_of(tmp_path / "model.onnx", images))
    expected = [answer.probabilities for answer in adapter.predict_each(images)]
    np.testing.assert_allclose(exponents / exponents.sum(1, keepdims=True), expected, atol=1e-4)
    with pytest.raises(InputError, match="exists already"):
        adapter.export(tmp_path / "model.onnx", shift="last")


@pytest.mark.parametrize("name", ["model.onnx", slow("model.npz"), slow("folder")])
def test_check_counts_the_answers_that_an_export_changes(attent, world, tmp_path, name):
    flags = ("--recolour", "patches")
    run, out = world.adapt(attent, dimmed(scenes(64)), *flags, method="recolour"), tmp_path / name
    assert "does not exist" in attent.refuses(
        "export", run.folder, "--out", out, "--check", tmp_path / "x"
    )
    assert not out.exists()
    np.savez(day := tmp_path / "day.npz", images=scenes(20, seed=2))
    said = attent("export", run.folder, "--out", out, "--check", day)
    attent("export", run.folder, "--out", tmp_path / "plain.npz")
    after = attent.adapt(day, "--no-shuffle", model=tmp_path / "plain.npz").column(
        "prediction", int
    )
    changed = np.sum(after != world.classes(scenes(20, seed=2)))
    assert changed and f"changes {changed} of the source model's 20" in said
    assert "fixed to the shift" in said and "same answer to 20 of 20" in said


def test_the_metadata_has_the_classes_and_the_resizing(attent, pets, tmp_path):
    run = attent.adapt(pets, "--preprocess", "paper", method="neo")
    attent("export", run.folder, "--out", tmp_path / "model.onnx")
    found = {x.key: json.loads(x.value) for x in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert tuple(found["class_names"]) == load_checkpoint(str(CHECKPOINTS / "hf")).class_names
    assert [found["resize"][key] for key in ("resize_to", "side", "centre_crop")] == [
        18,
        "shorter",
        16,
    ]
