"""What `label` and `teach` have stored still opens whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from attent_jax import Adapter
from tests.data.make_auto import AS_THEN
from tests.data.make_taught import DATA as IMAGES
from tests.data.make_taught import MODEL, STATS
from tests.samples import DATA
from tests.taught import teaching


@pytest.fixture(autouse=True)
def _in_a_copy(stored_auto, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DATA / "stored/2/taught", stored_auto.parent / "taught"))


def assert_as_then(stream, name, count=32):
    answers = stream.predict_each(np.load(IMAGES)["images"][:count])
    expected = json.loads(Path("expected.json").read_text())[name][:count]
    np.testing.assert_allclose([answer.confidence for answer in answers], expected, atol=2e-3)


def test_a_labelled_run_is_taught_again(attent):
    attent("teach", "run", "--out", "again")
    for key in ("labels", "adaptation"):
        assert teaching(Path("again"))[key] == teaching(Path("model"))[key]


def test_a_taught_adapter_answers_as_it_did_and_takes_further_labels():
    adapter = Adapter(MODEL, stats=STATS, method="source")
    adapter.restore("adapter.npz")
    assert_as_then(adapter, "adapter")
    adapter.teach(np.load(IMAGES)["images"][9], "fox")
    assert adapter.status["default"].labels == 7


@pytest.mark.slow
@pytest.mark.usefixtures("auto_as_released")
def test_a_taught_model_recalls_its_shift():
    assert_as_then(Adapter("model", **AS_THEN), "model")
    # Today's defaults learn otherwise, but only after the first 16 images have been answered.
    assert_as_then(Adapter("model"), "model", 16)
