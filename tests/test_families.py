"""Each family of ViT, against the library that saved it."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import scipy.special
from safetensors.numpy import load_file, save_file

from attent_jax import Adapter
from attent_jax.core.offers import Offer
from attent_jax.models.formats.google_writer import write_npz
from attent_jax.models.formats.huggingface_writer import is_writable, write_huggingface
from attent_jax.models.formats.timm_architectures import architecture_named
from attent_jax.models.load import load_checkpoint
from attent_jax.models.slicing import Slicing
from attent_jax.models.vit.network import ViT
from attent_jax.models.vit.sliced import SlicedViT
from attent_jax.stats.early import tokens_of
from tests.families import FAMILIES, IMAGES, THEIRS, opened, outputs_of
from tests.speed import slow_except
from tests.world import dimmed, scenes

NAMES = sorted(x for x in THEIRS if (FAMILIES / x).exists() and x not in ("hf_clip", "hf_siglip"))
# Between them, these have every part that a plain ViT lacks.
UNLIKE = ["hf_dinov2_registers", "timm_dinov3_swiglu", "timm_siglip", "google_hybrid.npz"]
RESIZED = [name for name in NAMES if f"{name}@24" in THEIRS]


def result_of(checkpoint, images=IMAGES):
    outputs = outputs_of(checkpoint, images)
    return outputs.logits if Offer.CLASSIFIER in checkpoint.offers else outputs.features


@pytest.mark.parametrize("name", slow_except([*UNLIKE[:3], "hf_deit", "torchvision"], NAMES))
def test_the_outputs_are_the_librarys_and_survive_an_export(name, tmp_path):
    checkpoint = opened(name)
    np.testing.assert_allclose(result_of(checkpoint), THEIRS[name], atol=1e-4)

    write_npz(checkpoint, tmp_path / "model.npz", {})
    again = load_checkpoint(str(tmp_path / "model.npz"))
    for part in ("config", "class_names", "resize", "family", "position_interpolation"):
        assert getattr(again, part) == getattr(checkpoint, part)
    for path, values in checkpoint.weights.items():
        np.testing.assert_array_equal(again.weights[path], values)

    if is_writable(checkpoint) and Offer.CLASSIFIER in checkpoint.offers:
        (folder := tmp_path / "folder").mkdir()
        write_huggingface(checkpoint, folder)
        np.testing.assert_allclose(result_of(load_checkpoint(str(folder))), THEIRS[name], atol=1e-4)


@pytest.mark.parametrize("name", slow_except(RESIZED[:1], RESIZED))
def test_another_input_size_places_the_patches_as_the_library_does(name):
    larger = np.pad(IMAGES, [(0, 0), (0, 8), (0, 8), (0, 0)], "edge")
    np.testing.assert_allclose(result_of(opened(name, 24), larger), THEIRS[f"{name}@24"], atol=1e-4)


def test_each_name_that_is_known_has_timms_own_settings():
    theirs = json.loads((FAMILIES / "timm_architectures.json").read_text())
    classes = {"gelu": ("GELU", "SiLU"), "gelu_tanh": ("GELUTanh",), "quick_gelu": ("QuickGELU",)}
    known = {name: ours for name in theirs if (ours := architecture_named(name))}
    assert len(known) > 100
    for name, ours in known.items():
        heads, activation, epsilon = theirs[name].split()
        assert (ours.heads, ours.norm_epsilon) == (int(heads), float(epsilon)), name
        assert activation in classes[ours.activation], name


@pytest.mark.parametrize(
    "name", ["hf_dinov2", "hf_dinov3", "hf_clip", "timm_hybrid", "torchvision"]
)
def test_an_array_that_nothing_reads_is_refused_by_name(attent, tmp_path, name):
    file = shutil.copytree(FAMILIES / name, tmp_path / name) / "model.safetensors"
    save_file(load_file(file) | {"adapter.down.weight": np.ones((2, 16), np.float32)}, file)
    assert "adapter.down.weight" in attent.refuses("inspect", tmp_path / name)


def test_registers_stay_out_of_the_patches_statistics():
    checkpoint = opened("hf_dinov2_registers")
    model = SlicedViT(ViT(checkpoint.config), Slicing(6))
    marked = checkpoint.weights | {"registers": checkpoint.weights["registers"] + 1000}
    tokens = tokens_of(model, marked, IMAGES)
    assert tokens.shape == (6, 16, 16) and np.abs(tokens).max() < 100


def test_a_new_family_is_resized_as_its_checkpoint_says(attent, pets):
    model = FAMILIES / "hf_dinov2"
    usual, own, papers = (
        attent.adapt(pets, *flags, model=model).answers
        for flags in ((), ("--preprocess", "checkpoint"), ("--preprocess", "paper"))
    )
    assert usual == own != papers


@pytest.mark.parametrize("name", UNLIKE)
@pytest.mark.slow
def test_collect_drift_adapt_export_and_adapter_agree(attent, tmp_path, name):
    model, images = FAMILIES / name, dimmed(scenes(24))
    np.savez(tmp_path / "clean.npz", images=scenes(128, seed=0))
    np.savez(data := tmp_path / "dimmed.npz", images=images)
    stats = attent.collect(tmp_path / "clean.npz", "--preprocess", "none", model=model)
    checked = ("--model", model, "--stats", stats, "--preprocess", "none")
    assert "Not shifted: " in attent("drift", "--data", tmp_path / "clean.npz", *checked)
    if "hybrid" not in name:  # whose GroupNorms undo the dimming
        assert "Shifted: " in attent("drift", "--data", data, *checked)

    settings = {"lr": 0.1, "batch_size": 8, "learn_for": 16}
    flags = [x for key, value in settings.items() for x in (f"--{key.replace('_', '-')}", value)]
    flags += ["--stats", stats, "--no-shuffle", "--preprocess", "none"]
    run = attent.adapt(data, *flags, model=model, method="attent+tent")
    confidences = run.column("confidence", float)
    adapter = Adapter(model, method="attent+tent", stats=stats, preprocess="none", **settings)
    answers = adapter.predict_each(images)
    np.testing.assert_allclose([answer.confidence for answer in answers], confidences, atol=1e-3)

    attent("export", run.folder, "--out", tmp_path / "model.npz")
    exported = load_checkpoint(str(tmp_path / "model.npz"))
    logits = outputs_of(exported, images[16:]).logits
    np.testing.assert_allclose(scipy.special.softmax(logits, 1).max(1), confidences[16:], atol=1e-3)
    unadapted = replace(exported, weights=opened(name).weights)
    assert np.abs(logits - outputs_of(unadapted, images[16:]).logits).max() > 0.01


def test_a_method_that_needs_a_class_token_says_so(attent, pets):
    line = attent.refuses_to_adapt(pets, model=FAMILIES / "timm_siglip", method="foa")
    assert "class token" in line
