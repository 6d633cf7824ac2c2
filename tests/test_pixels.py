"""The model sees the pixels that were meant, or the user is told."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from attent_jax import Adapter, InputError, load
from tests import samples
from tests.containers import encoded, flat, model_like
from tests.samples import CHECKPOINTS, HF

# The second is dark, and must stay so.
PIXELS = [samples.photo(0, 16, 16), samples.photo(1, 16, 16) // 4]


@pytest.mark.parametrize(
    ("bits", "suffix", "colour"),
    [
        (8, ".png", False),
        (10, ".png", False),
        (12, ".png", True),
        (14, ".tif", True),
        (12, ".tif", False),
    ],
)
def test_few_bits_in_a_16_bit_file(attent, tmp_path, bits, suffix, colour):
    frames = [x if colour else x[..., 0] for x in PIXELS]
    deep = [np.atleast_3d(x)[..., ::-1].astype(np.uint16) << (bits - 8) for x in frames]
    data = flat(tmp_path / "deep", [cv2.imencode(suffix, x)[1].tobytes() for x in deep])
    assert f"--bit-depth {bits}" in attent.refuses_to_adapt(data)
    clean = attent.adapt(flat(tmp_path / "clean", map(encoded, frames)))
    assert attent.adapt(data, "--bit-depth", bits).answers == clean.answers
    if bits > 8:
        assert "cannot hold" in attent.refuses_to_adapt(data, "--bit-depth", bits - 2)


def test_an_8_bit_picture_in_mode_i():
    grey = Image.fromarray(PIXELS[0][..., 0])
    with pytest.raises(InputError, match="bit_depth=8"):
        Adapter(HF, method="source").predict(grey.convert("I"))
    adapter = Adapter(HF, method="source", bit_depth=8)
    assert adapter.predict(grey.convert("I")).confidence == adapter.predict(grey).confidence


def test_channels_first_are_named():
    (model, frozen), images = load(HF), np.stack(PIXELS)
    with pytest.raises(InputError, match="channels last"):
        model(frozen.weights, images.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("format", ["PNG", "WEBP"])
def test_a_broken_exif_block_harms_no_pixel(attent, tmp_path, format):
    broken = [encoded(x, format, lossless=True, exif=b"Exif\0\0not a TIFF header") for x in PIXELS]
    clean = attent.adapt(flat(tmp_path / "clean", map(encoded, PIXELS)))
    assert attent.adapt(flat(tmp_path, broken)).answers == clean.answers


def assert_sees(attent, tmp_path, model, photo, expected):
    run = attent.adapt(
        flat(tmp_path, [encoded(photo)] * 2), "--preprocess", "checkpoint", model=model
    )
    np.savez(tmp_path / "expected.npz", images=[expected] * 2)
    as_it_is = attent.adapt(tmp_path / "expected.npz", "--preprocess", "none", model=model)
    assert run.answers == as_it_is.answers


@pytest.mark.parametrize("side", [16, 40, 80])
def test_transformers_crops_an_odd_margin_downwards(attent, tmp_path, side):
    processor = {"size": {"shortest_edge": 19}, "do_center_crop": True, "crop_size": 16}
    model, photo = model_like(tmp_path / "model", processor=processor), samples.photo(0, side, side)
    resized = np.asarray(Image.fromarray(photo).resize((19, 19), Image.Resampling.BILINEAR))
    assert_sees(attent, tmp_path, model, photo, resized[1:17, 1:17])


def test_timms_border_pads_with_the_mean(attent, tmp_path):
    data = {"crop_mode": "border", "crop_pct": 1.0, "mean": [0.2, 0.4, 0.6], "std": [0.5] * 3}
    model = model_like(tmp_path / "model", CHECKPOINTS / "timm_token", pretrained_cfg=data)
    photo, expected = samples.photo(0, 66, 96), np.full((16, 16, 3), (51, 102, 153), np.uint8)
    expected[2:13] = Image.fromarray(photo).resize((16, 11), Image.Resampling.BICUBIC)
    assert_sees(attent, tmp_path, model, photo, expected)


def test_a_processor_of_another_size_is_noticed(attent, tmp_path):
    model = model_like(tmp_path / "model", processor={"size": {"height": 24, "width": 24}})
    data = flat(tmp_path, map(encoded, PIXELS))
    assert "--image-size 24" in attent.refuses_to_adapt(data, model=model)


def test_corrupting_64_pixels_names_its_severities_and_no_other_size(attent, tmp_path):
    data = flat(tmp_path, [encoded(samples.photo(0, 64, 64))])
    attent("corrupt", "--data", data, "--out", tmp_path / "tree", "--corrupt", "fog:5")
    assert "milder than Tiny-ImageNet-C" in attent.stderr
    mark = json.loads((tmp_path / "tree/fog/5/regenerated.json").read_text())
    assert (mark["preprocessing"], mark["severities"]) == ("none", ["CIFAR-C"])
