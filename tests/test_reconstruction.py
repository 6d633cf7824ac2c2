"""Attention reconstruction, and the shift of attention entropy."""

import shutil

import jax
import numpy as np
import pytest
from PIL import Image

from attent_jax.models.load import load_checkpoint
from tests import samples
from tests.samples import EXPECTED, HF
from tests.stock_vit import stock_model


def write(folder, images):
    folder.mkdir(parents=True)
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number}.png")
    return folder


@pytest.mark.four_devices
@pytest.mark.slow
def test_the_score_is_pytorchs_under_each_steps_parameters(attent, tmp_path):
    clean = write(tmp_path / "clean", EXPECTED["images"][:7])
    dimmed = write(tmp_path / "c" / "contrast" / "5" / "cat", EXPECTED["images"][:7] // 2).parent
    flags = ("--reconstruction", "--batch-size", 4, "--lr", 5, "--no-shuffle")
    run = attent.adapt(dimmed, *flags, "--clean", clean, method="tent")
    first, second = EXPECTED["reconstruction"]
    assert run.column("reconstruction", float, "steps") == pytest.approx([first, second], abs=1e-5)
    assert run.result["reconstruction"] == pytest.approx((4 * first + 3 * second) / 7, abs=1e-5)
    assert run.answers == attent.adapt(dimmed, *flags[1:], method="tent").answers

    assert "--clean" in attent.refuses_to_adapt(dimmed, *flags)
    assert "--corrupt" in attent.refuses_to_adapt(clean, *flags)
    shutil.copy(clean / "0.png", clean / "6.png")
    again = ("adapt", "--data", dimmed, "--model", HF, "--method", "tent", "--out", run.folder)
    assert "other clean photos" in attent.refuses(*again, *flags, "--clean", clean)
    (clean / "6.png").unlink()
    assert "cat/6.png" in attent.refuses_to_adapt(dimmed, *flags, "--clean", clean)


def test_twins_from_a_folder_are_those_under_corrupt(attent, imagenet_model, tmp_path):
    clean = samples.write_photos(tmp_path / "clean", ["n01440764/a.png", "n01443537/a.png"])
    sideways = Image.Exif()
    sideways[0x0112] = 6
    Image.fromarray(samples.photo(9)).save(clean / "n01443537/b.jpg", exif=sideways)
    attent(
        "corrupt",
        "--data",
        clean,
        "--out",
        tmp_path / "c",
        "--corrupt",
        "fog:3",
        "--image-size",
        72,
    )
    flags = ("--reconstruction", "--corrupt", "fog:3")
    made = attent.adapt(clean, *flags, "--preprocess", "paper", model=imagenet_model)
    stored = attent.adapt(tmp_path / "c", *flags, "--clean", clean, model=imagenet_model)
    assert stored.result["reconstruction"] == made.result["reconstruction"]
    shutil.copy(clean / "n01440764/a.png", clean / "n01440764/a.jpg")
    line = attent.refuses_to_adapt(tmp_path / "c", *flags, "--clean", clean, model=imagenet_model)
    assert "no one photo" in line


@pytest.mark.slow
def test_the_entropy_shift_is_the_batchs_mean_less_the_sources(attent, tmp_path):
    source, target = EXPECTED["images"][:12], EXPECTED["images"][12:] // 2
    stats = attent.collect(write(tmp_path / "source", source))
    flags = ("--stats", stats, "--batch-size", 4, "--lr", 0, "--no-shuffle")
    run = attent.adapt(write(tmp_path / "target", target), *flags, method="attent")
    checkpoint = load_checkpoint(str(HF))
    plain = jax.jit(lambda x: stock_model(checkpoint.config)(checkpoint.weights, x, entropy=True))
    goal, seen = (plain(x).attention_entropy.mean(-1) for x in (source, target))
    for column, rows in (("first_batch", seen[:4]), ("second_half", seen[4:])):
        expected = (rows.mean(0) - goal.mean(0)).ravel()
        np.testing.assert_allclose(run.column(column, float, "entropy_shift"), expected, atol=1e-5)
