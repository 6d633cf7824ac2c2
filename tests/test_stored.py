"""What was stored with each format version still opens whole."""

import shutil

import numpy as np
import pytest

from attent_jax import Adapter
from attent_jax.models.load import load_checkpoint
from tests.conftest import Run
from tests.samples import DATA, HF


@pytest.fixture(params=sorted((DATA / "stored").glob("*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_statistics_give_the_stored_run_again_and_that_run_is_finished(attent, stored):
    flags = ("--stats", stored / "stats", "--no-shuffle", "--batch-size", 8, "--lr", 0.1)
    again, old = (
        attent.adapt(stored / "images.npz", *flags, method="attent+tent"),
        Run(stored / "run"),
    )
    np.testing.assert_allclose(*(x.column("loss", float, "steps") for x in (again, old)), rtol=1e-4)
    assert again.column("prediction") == old.column("prediction")
    command = ("adapt", "--data", stored / "images.npz", "--model", HF, *flags)
    assert "already finished" in attent(*command, "--out", old.folder)
    assert "24 images" in attent("inspect", old.folder)


def test_the_run_exports_what_it_exported_then(attent, stored):
    attent("export", stored / "run", "--model", HF, "--out", stored / "now")
    now, then = (load_checkpoint(str(stored / name)) for name in ("now", "export.npz"))
    assert now.fingerprint == then.fingerprint != load_checkpoint(str(HF)).fingerprint
    assert (now.config, now.class_names) == (then.config, then.class_names)


@pytest.mark.parametrize(
    ("name", "settings"), [("paper", {"batch_size": 8}), ("fast", {"recipe": "fast"})]
)
def test_a_saved_adapter_goes_on_as_it_did(stored, name, settings):
    adapter = Adapter(HF, stats=stored / "stats", **settings)
    adapter.restore(stored / f"adapter-{name}.npz")
    images = np.load(stored / "images.npz")["images"] // 4
    answers = [answer.probabilities for answer in adapter.predict_each(images)]
    np.testing.assert_allclose(answers, np.load(stored / "answers.npz")[name], atol=1e-3)
