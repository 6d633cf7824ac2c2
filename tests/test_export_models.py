"""Exports of a model as it is, ONNX's drift score, and the folders for timm and Triton."""

import json
import re
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from safetensors.numpy import load_file

from attent_jax import Adapter
from attent_jax.models.load import load_checkpoint
from attent_jax.stored.statistics import load_statistics
from tests import samples
from tests.families import CLASSES, FAMILIES, THEIRS, outputs_of
from tests.samples import CHECKPOINTS, HF
from tests.world import dimmed, plain_outputs, scenes


def run_onnx(file, images):
    return onnxruntime.InferenceSession(file).run(None, {"pixels": images})


def drift_in_jax(world, images):
    adapter = Adapter(world.model, stats=world.stats, method="source", batch_size=len(images))
    list(adapter.predict_each(images))
    return adapter.drift


def test_a_models_graph_has_its_logits_and_its_drift_score(attent, world, tmp_path):
    attent("export", world.model, "--stats", world.stats, "--out", file := tmp_path / "m.onnx")
    onnx.checker.check_model(file, full_check=True)
    clean, dim = scenes(16), dimmed(scenes(16))
    repeated = dim[[0, 1] * 8]  # too few scenes to tell a side, so only their distance counts
    scores = []
    for images in (clean, dim, repeated):
        logits, [score] = run_onnx(file, images)
        assert score == pytest.approx(drift_in_jax(world, images), rel=1e-3)
        scores.append(score)
    assert scores[0] < 1 < scores[1] != scores[2]
    np.testing.assert_allclose(logits, plain_outputs(world.model, repeated).logits, atol=1e-3)
    assert run_onnx(file, dim[:1])[1] == pytest.approx(run_onnx(file, dim[[0, 0]])[1], rel=1e-4)

    written = file.read_bytes()
    assert str(world.model.parent).encode() not in written
    sample = load_statistics(world.stats).arrays()["sample"]
    assert not any(
        row[start : start + 2].tobytes() in written for row in sample for start in (1, 9)
    )


@pytest.mark.slow
def test_an_adapted_graph_scores_drift_with_the_unadapted_weights(attent, world, tmp_path):
    images = dimmed(scenes(32))
    run = world.adapt(attent, images, "--recolour", "patches", method="recolour")
    attent("export", run.folder, "--out", file := tmp_path / "m.onnx")
    logits, [score] = run_onnx(file, images[:16])
    assert score == pytest.approx(drift_in_jax(world, images[:16]), rel=1e-3)
    attent("export", run.folder, "--out", plain := tmp_path / "plain.onnx", "--no-drift")
    [alone] = run_onnx(plain, images[:16])
    np.testing.assert_allclose(alone, logits, atol=1e-5)
    assert "has its own --image-size" in attent.refuses(
        "export", run.folder, "--out", tmp_path / "other.onnx", "--image-size", 32
    )


def test_a_zero_shot_model_without_statistics_has_one_output(attent, tmp_path):
    (names := tmp_path / "names.txt").write_text("\n".join(CLASSES))
    export = ("export", FAMILIES / "hf_clip", "--out")
    assert "--classes" in attent.refuses(*export, file := tmp_path / "m.onnx")
    photos = samples.write_photos(tmp_path / "photos", ["a.png", "b.png"])
    assert "same answer to 2 of 2" in attent(*export, file, "--classes", names, "--check", photos)
    assert "no drift output" in attent.stderr and "--stats" in attent.stderr
    assert [x.name for x in onnx.load(file).graph.output] == ["logits"]
    assert "zero-shot" in attent.refuses(
        *export, tmp_path / "timm", "--classes", names, "--format", "timm"
    )
    assert not (tmp_path / "timm").exists()


def test_tritons_config_describes_the_graph_and_keeps_names_as_text(attent, world, tmp_path):
    names = ['say "hi" } input { \\', "犬", *map("class {}".format, range(22))]
    (classes := tmp_path / "names.json").write_text(json.dumps(names))
    flags = ("--stats", world.stats, "--classes", classes, "--format", "triton")
    attent("export", world.model, "--out", tmp_path / "repository", *flags)
    config = (tmp_path / "repository/attent/config.pbtxt").read_text("ascii")
    assert re.findall(
        r'^(\w+put) \{ name: "(\w+)" data_type: (\w+) dims: (.*) \}$', config, re.M
    ) == [
        ("input", "pixels", "TYPE_UINT8", "[-1, 16, 16, 3]"),
        ("output", "logits", "TYPE_FP32", "[-1, 24]"),
        ("output", "drift", "TYPE_FP32", "[1]"),
    ]
    [text] = re.findall(
        r'"class_names" value \{ string_value: ("(?:[^"\\]|\\["\\])*") \} \}$', config, re.M
    )
    assert json.loads(json.loads(text)) == names
    logits, drift = run_onnx(tmp_path / "repository/attent/1/model.onnx", scenes(5))
    assert (logits.shape, drift.shape) == ((5, 24), (1,))


@pytest.mark.parametrize(
    "name", ["timm_clip", "timm_deit_teacher", "timm_dinov2", "timm_dinov3_swiglu", "timm_siglip"]
)
def test_timms_own_files_come_back_as_they_were(attent, tmp_path, name):
    attent("export", FAMILIES / name, "--out", out := tmp_path / "out", "--format", "timm")
    theirs, ours = (load_file(x / "model.safetensors") for x in (FAMILIES / name, out))
    assert {x: t.shape for x, t in ours.items()} == {x: t.shape for x, t in theirs.items()}
    before, after = load_checkpoint(str(FAMILIES / name)), load_checkpoint(str(out))
    for part in ("config", "resize", "class_names"):
        assert getattr(after, part) == getattr(before, part)
    for path, values in before.weights.items():
        np.testing.assert_allclose(after.weights[path], values, atol=1e-6)


def test_another_epsilon_is_made_up_for_in_timm(attent, tmp_path):
    shutil.copytree(FAMILIES / "hf_deit", model := tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"layer_norm_eps": 0.1}))
    attent("export", model, "--out", tmp_path / "out", "--format", "timm")
    before, after = load_checkpoint(str(model)), load_checkpoint(str(tmp_path / "out"))
    assert after.config.norm_epsilon == 1e-6
    expected = outputs_of(before).logits
    np.testing.assert_allclose(outputs_of(after).logits, expected, atol=1e-4)
    assert np.abs(expected - THEIRS["hf_deit"]).max() > 0.01  # so the epsilon matters


@pytest.mark.slow
def test_a_head_fitted_on_a_model_from_timm_goes_back_with_timms_crop(attent, tmp_path):
    names = [f"{kind}/{number}.png" for kind in ("cat", "dog") for number in range(5)]
    photos, start = samples.write_photos(tmp_path / "photos", names), CHECKPOINTS / "timm_token"
    attent(
        "finetune", "--head-only", "--model", start, "--data", photos, "--out", tmp_path / "mine"
    )
    said = attent(
        "export",
        tmp_path / "mine",
        "--format",
        "timm",
        "--out",
        tmp_path / "out",
        "--check",
        photos,
    )
    assert "same answer to 10 of 10" in said and "one pixel" not in attent.stderr
    assert json.loads((tmp_path / "out/config.json").read_text())["label_names"] == ["cat", "dog"]
    attent("export", tmp_path / "mine", "--out", tmp_path / "hf")
    assert "one pixel" in attent.stderr
    assert not any(str(tmp_path) in x.read_text() for x in tmp_path.glob("[oh]*/*.json"))


@pytest.mark.parametrize(
    ("model", "flags", "said"),
    [
        (HF, "--out m.onnx --format timm", "change one"),
        (HF, "--out m --format onnx", "ends in .onnx"),
        (HF, "--out m --shift last", "is for a run"),
        (HF, "--out m --stats s", "only for the drift score"),
        (HF, "--out m.onnx --stats missing", "missing"),
        (CHECKPOINTS / "hf_headless", "--out m", "predicts nothing"),
        (CHECKPOINTS / "hf_resnet", "--out m.onnx", "only a ViT"),
        (FAMILIES / "hf_dinov2", "--out m --format timm", "--format huggingface"),
        ("nothing", "--out m", "is no model"),
    ],
)
def test_refusals_leave_nothing(attent, tmp_path, monkeypatch, model, flags, said):
    monkeypatch.chdir(tmp_path)
    assert said in attent.refuses("export", model, *flags.split())
    assert not list(tmp_path.iterdir())
