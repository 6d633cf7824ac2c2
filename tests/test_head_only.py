"""`attent finetune --head-only`: a linear head on frozen features, with the model's statistics."""

import json

import numpy as np
import pytest
import scipy.special

from attent_jax.methods.linear_head import fit_head
from attent_jax.models.load import load_checkpoint
from attent_jax.stored.statistics import load_statistics
from tests import samples
from tests.families import FAMILIES
from tests.scored import write_rows
from tests.taught import coloured, save
from tests.world import scenes


@pytest.mark.parametrize("classes", [2, 3])
def test_the_head_is_the_optimum_of_its_penalised_loss(classes):
    rng, labels = np.random.default_rng(0), np.arange(90) % classes
    features = 5 + 30 * (rng.normal(size=(90, 6)) + np.eye(6)[labels])
    fit = fit_head(features, labels, seed=0)
    errors = scipy.special.softmax(features @ fit.kernel + fit.bias, 1) - np.eye(classes)[labels]
    scale = np.sqrt(features.var(axis=0).sum())
    pull = fit.penalty * scale * fit.kernel * (2 if classes == 2 else 1)  # on one logit, of two
    np.testing.assert_allclose((features - features.mean(0)).T @ errors / scale, -pull, atol=0.02)
    np.testing.assert_allclose(errors.sum(axis=0), 0, atol=0.02)


def test_the_accuracy_is_of_images_that_the_head_has_not_seen():
    rng = np.random.default_rng(0)
    fit = fit_head(rng.normal(size=(200, 300)), np.arange(200) % 4, seed=0)  # easy to memorise
    assert (
        len(fit.held_out) == 40 and np.mean(fit.probabilities.argmax(1) == fit.held_out % 4) < 0.45
    )


def test_a_head_that_reads_the_camera_fails_when_cameras_are_held_out(attent, world, tmp_path):
    cameras = np.arange(60) % 4  # each has its own colour, and has seen only one class
    files = [f"cam{camera}_{n}.png" for n, camera in enumerate(cameras)]
    data = save(tmp_path / "data", files, coloured(cameras, 0))
    rows = [
        {"file": f, "label": "ab"[x % 2], "site": x} for f, x in zip(files, cameras, strict=True)
    ]
    words = ("finetune", "--head-only", "--model", world.model, "--data", data)
    words += ("--labels", write_rows(tmp_path / "labels.csv", rows))
    heads = []
    for flags in ((), ("--group-pattern", r"cam(\d)"), ("--group-column", "site")):
        said = attent(*words, *flags, "--out", out := attent.new_path())
        heads.append(json.loads((out / "finetuning.json").read_text())["head"])
    assert heads[0]["held_out_accuracy"] > 90 > 60 > heads[1]["held_out_accuracy"]
    assert heads[1] == heads[2] and "It takes" in said and "their group of the 4" in said
    assert "not in the name" in attent.refuses(
        *words, "--group-pattern", "x", "--out", tmp_path / "x"
    )
    assert "--group-column" in attent.refuses(
        *words, "--group-column", "x", "--out", tmp_path / "x"
    )


@pytest.fixture
def tinted(tmp_path):
    labels = np.arange(60) % 3
    images = (scenes(60) // 3 + 150 * np.eye(3)[labels][:, None, None]).astype(np.uint8)
    np.savez(tmp_path / "tinted.npz", images=images, labels=labels)
    return tmp_path / "tinted.npz"


@pytest.mark.parametrize(
    ("backbone", "file"), [("hf_dinov2_headless", "model.safetensors"), ("hf_dinov3", "model.npz")]
)
@pytest.mark.slow
def test_one_command_gives_a_model_that_adapts_with_no_stats(
    attent, tinted, tmp_path, stop_after, backbone, file
):
    out = tmp_path / "mine"
    command = ("finetune", "--head-only", "--model", FAMILIES / backbone, "--data", tinted)
    stop_after(2)
    assert "2 steps are saved" in attent.refuses(*command, "--out", out)
    assert "100.0 % on 12" in attent(*command, "--out", out)
    assert "Already finished" in attent(*command, "--out", out)
    assert (out / file).exists()
    assert json.loads((out / "finetuning.json").read_text())["head"]["images"] == 60

    before, after = (load_checkpoint(str(x)).weights for x in (FAMILIES / backbone, out))
    np.testing.assert_array_equal(before["block_1/mlp_in/kernel"], after["block_1/mlp_in/kernel"])
    stored = load_statistics(out / "statistics")
    collected = load_statistics(attent.collect(tinted, model=out))
    assert stored.identity == collected.identity
    assert stored.entries.keys() == collected.entries.keys()
    for name, values in collected.arrays().items():
        np.testing.assert_allclose(stored.arrays()[name], values, atol=1e-4, err_msg=name)
    assert attent.adapt(tinted, model=out, method="attent+cfa").result["error"] == 0


def test_too_few_images_of_a_class_are_named_before_the_model_loads(attent, tmp_path):
    names = [f"{name}/{n}.png" for name, count in (("cat", 5), ("dog", 4)) for n in range(count)]
    photos, out = samples.write_photos(tmp_path / "photos", names), tmp_path / "mine"
    line = attent.refuses(
        "finetune", "--head-only", "--model", "missing.npz", "--data", photos, "--out", out
    )
    assert "'dog' has 4 image(s)" in line and "takes 5 of each" in line and not out.exists()
