"""`attent finetune`, against the same recipe in PyTorch."""

import json

import jax
import numpy as np
import pytest

from attent_jax.commands.options import Training
from attent_jax.models import slicing
from attent_jax.models.load import load_checkpoint
from tests import samples
from tests.conftest import Run
from tests.samples import CHECKPOINTS, EXPECTED, HF
from tests.speed import slow
from tests.stock_vit import stock_model
from tests.test_sources import prepare_tfds


@pytest.mark.parametrize("broken_and_accumulated", [False, slow(True)])
@pytest.mark.four_devices
def test_five_steps_are_pytorchs(attent, tmp_path, stop_after, monkeypatch, broken_and_accumulated):
    images, out = EXPECTED["images"][:10], tmp_path / "model"
    np.savez(tmp_path / "x.npz", images=images, labels=np.arange(10) % 3)
    command = (
        "finetune",
        "--data",
        tmp_path / "x.npz",
        "--model",
        HF,
        "--out",
        out,
        "--no-shuffle",
    )
    command += ("--steps", 5, "--warmup-steps", 2, "--batch-size", 6, "--lr", 0.3)
    if broken_and_accumulated:
        monkeypatch.setattr(slicing, "_TRAINING_TOKENS", 1)
        stop_after(3)
        assert "3 steps are saved" in attent.refuses(*command)
    attent(*command)
    record = json.loads((out / "finetuning.json").read_text())
    how = (record["resumed_from_step"], record["execution"]["micro_batch"])
    assert how == ((3, 1) if broken_and_accumulated else (0, 2))
    np.testing.assert_allclose(
        Run(out).column("loss", float, "steps"), EXPECTED["finetune/loss"], rtol=1e-4
    )
    trained = load_checkpoint(str(out))
    logits = jax.jit(stock_model(trained.config))(trained.weights, images).logits
    np.testing.assert_allclose(logits, EXPECTED["finetune/logits"], atol=1e-4)
    assert "Already finished" in attent(*command)
    assert "--steps 5 where this has 6" in attent.refuses(*command, "--steps", 6)


@pytest.mark.slow
def test_own_class_folders_give_a_model_with_its_statistics(attent, tmp_path):
    names = [f"{name}/{n}.png" for name in ("10", "2", "1") for n in range(2)]
    data, out = samples.write_photos(tmp_path / "data", names), tmp_path / "model"
    recipe = ("--steps", 60, "--batch-size", 6, "--lr", 0.3)
    attent(
        "finetune", "--data", data, "--model", CHECKPOINTS / "hf_headless", "--out", out, *recipe
    )
    assert load_checkpoint(str(out)).class_names == ("1", "2", "10")
    run = attent.adapt(data, model=out, method="attent")
    assert run.column("loss", float, "steps") == pytest.approx([0], abs=1e-3)  # its own images
    assert run.result["error"] == 0
    assert attent.adapt(data, "--preprocess", "checkpoint", model=out).answers == run.answers


@pytest.mark.slow
def test_tfds_is_trained_on_its_training_split(attent, imagenet_model, tmp_path):
    data, out = prepare_tfds(tmp_path / "tfds"), tmp_path / "model"
    recipe = ("--steps", 1, "--batch-size", 4)
    attent(
        "finetune", "--data", f"tfds:{data}:train", "--model", imagenet_model, "--out", out, *recipe
    )
    again = ("finetune", "--data", data, "--model", imagenet_model, "--out", out, *recipe)
    assert "Already finished" in attent(*again)


def test_the_defaults_are_the_papers():
    ten, hundred = (Training().for_classes(count) for count in (10, 100))
    assert (ten.steps, ten.warmup_steps, hundred.steps, hundred.warmup_steps) == (
        1000,
        200,
        2000,
        500,
    )
    assert (ten.batch_size, ten.lr, ten.momentum, ten.clip_norm) == (512, 0.03, 0.9, 1.0)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--steps", 0], "--steps 0"),
        (["--warmup-steps", 1000], "--warmup-steps 1000"),
        (["--data", "{pets}/cat"], "labelled"),
        (["--model", CHECKPOINTS / "hf_resnet"], "give a ViT"),
    ],
)
def test_bad_input(attent, pets, tmp_path, flags, named):
    flags = [str(flag).format(pets=pets) for flag in flags]
    command = ("finetune", "--data", pets, "--model", "missing.npz", "--out", tmp_path / "model")
    assert named in attent.refuses(*command, *flags)
    assert not (tmp_path / "model").exists()
