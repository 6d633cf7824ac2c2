"""An export is a model again, and answers as the run's last state would."""

import json
import shutil

import numpy as np
import pytest

from attent_jax.models.load import load_checkpoint
from tests import samples
from tests.samples import CHECKPOINTS, HF
from tests.speed import slow
from tests.world import dimmed, plain_outputs, scenes


def confidences(logits):
    return 1 / np.exp(logits - logits.max(-1, keepdims=True)).sum(-1)


@pytest.mark.parametrize(
    ("method", "name"),
    [
        ("attent+tent", "model"),
        slow("recolour+attent", "model.npz"),
        ("recolour+neo", "model"),
        slow("t3a", "MODEL.NPZ"),
    ],
)
def test_an_export_answers_as_the_run_does_once_it_has_stopped_learning(
    attent, world, tmp_path, method, name
):
    images, out = dimmed(scenes(32)), tmp_path / "new" / name
    flags = ("--lr", 0.3, "--batch-size", 8, "--learn-for", 24)
    flags += ("--recolour", "patches") * ("recolour" in method)
    run = world.adapt(attent, images, *flags, method=method)
    attent("export", run.folder, "--out", out)
    logits = plain_outputs(out, images[24:]).logits
    assert logits.argmax(-1).tolist() == run.column("prediction", int)[24:]
    np.testing.assert_allclose(confidences(logits), run.column("confidence", float)[24:], atol=1e-4)
    assert np.abs(logits - plain_outputs(world.model, images[24:]).logits).max() > 0.1

    if out.is_dir():
        origin = json.loads((out / "adaptation.json").read_text())
    else:
        origin = json.loads(np.load(out)["attent_jax"].tobytes())["origin"]
    assert origin["source_weights"] == load_checkpoint(str(world.model)).fingerprint
    assert origin["settings"]["method"] == method


@pytest.mark.parametrize(
    "model", ["hf", "timm_mean", slow("timm_mean_no_token"), slow("timm_token")]
)
def test_an_npz_loses_nothing_that_googles_layout_has_no_place_for(attent, tmp_path, model):
    photos = samples.write_photos(tmp_path / "photos", ["a.png", "b.png"])
    run = attent.adapt(photos, model=CHECKPOINTS / model, method="neo")
    attent("export", run.folder, "--out", tmp_path / "model.npz")
    before, after = (load_checkpoint(str(x)) for x in (CHECKPOINTS / model, tmp_path / "model.npz"))
    for part in ("config", "class_names", "resize"):
        assert getattr(after, part) == getattr(before, part)
    changed = [name for name, w in before.weights.items() if (w != after.weights[name]).any()]
    assert changed == ["head/bias"]
    if model == "hf":
        theirs = samples.to_google_layout(samples.hf_tensors(), heads=2)
        written = dict(np.load(tmp_path / "model.npz"))
        assert written.keys() - theirs.keys() == {"attent_jax"}
        for name in theirs.keys() - {"head/bias"}:
            np.testing.assert_array_equal(written[name], theirs[name], strict=True)
    if "mean" in model:
        assert ".npz" in attent.refuses("export", run.folder, "--out", tmp_path / "folder")
        assert not (tmp_path / "folder").exists()


@pytest.mark.parametrize(
    ("method", "advice"),
    [("recolour", "--recolour patches"), slow("foa", "--method neo"), ("source", "that learns")],
)
def test_what_cannot_be_folded_is_refused_with_the_nearest_that_can(
    attent, world, tmp_path, method, advice
):
    run = world.adapt(attent, scenes(4), method=method)
    assert advice in attent.refuses("export", run.folder, "--out", tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_run_that_ends_at_rest_is_not_passed_off_as_adapted(attent, world, tmp_path):
    images = np.concatenate([dimmed(scenes(16)), scenes(16)])
    flags = ("--drift", "steer", "--batch-size", 16, "--recolour", "patches")
    run = world.adapt(attent, images, *flags, method="recolour")
    assert "--drift off" in attent.refuses("export", run.folder, "--out", tmp_path / "model")


def test_the_model_must_be_the_runs_and_nothing_is_overwritten(attent, pets, tmp_path):
    shutil.copytree(HF, tmp_path / "here")
    run = attent.adapt(pets, model=tmp_path / "here", method="neo")
    (tmp_path / "here").rename(tmp_path / "there")
    export = ("export", run.folder, "--out")
    assert "--model" in attent.refuses(*export, tmp_path / "a")
    other = ("--model", CHECKPOINTS / "timm_token")
    assert "is not the model" in attent.refuses(*export, tmp_path / "a", *other)
    for name in ("a", "a.npz"):
        attent(*export, tmp_path / name, "--model", tmp_path / "there")
        assert "already" in attent.refuses(*export, tmp_path / name, "--model", tmp_path / "there")
    assert "no finished run" in attent.refuses("export", pets, "--out", tmp_path / "b")
