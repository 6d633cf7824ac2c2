"""A plain install lacks the extras' libraries, and says so before any work."""

import sys

import numpy as np
import pytest
import skimage.data

from attent_jax.commands import demo


@pytest.mark.parametrize(
    ("module", "extra", "words"),
    [
        ("evosax", "foa", ["adapt", "--method", "foa"]),
        ("tensorboardX", "tensorboard", ["adapt", "--tensorboard", "logs"]),
        ("tensorboardX", "tensorboard", ["finetune", "--tensorboard", "logs"]),
        ("tensorboardX", "tensorboard", ["evaluate", "quick", "--tensorboard", "logs"]),
    ],
)
def test_a_missing_extra_is_named_first(attent, monkeypatch, tmp_path, module, extra, words):
    monkeypatch.setitem(sys.modules, module, None)
    line = attent.refuses(*words, "--data", tmp_path / "none", "--out", tmp_path / "out")
    assert f'pip install "attent-jax[{extra}]"' in line


def test_the_demos_photos_ship_with_the_package():
    for name, photo in zip(demo._PHOTOS, demo._bundled_photos(), strict=True):
        original = np.atleast_3d(getattr(skimage.data, name)())
        np.testing.assert_array_equal(photo, np.broadcast_to(original, photo.shape))
