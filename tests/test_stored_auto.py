"""What the second release stored under `auto`, under its defaults and from `score` opens whole."""

import json
import stat
from pathlib import Path

import chex
import numpy as np
import onnxruntime
import pytest

from attent_jax import Adapter, InputError
from attent_jax.core.flags import as_flags
from attent_jax.core.recipes import RECIPES
from attent_jax.models.load import load_checkpoint
from attent_jax.stored.jobs import Job, difference
from tests.data.make_auto import AS_THEN, AUTO_RUNS, CAMERA, OLD_DEFAULT
from tests.data.make_stopped import figures_in
from tests.world import plain_outputs

pytestmark = pytest.mark.usefixtures("stored_auto")


def assert_as_then(figures, name):
    expected = json.loads(Path("expected.json").read_text())[name]
    np.testing.assert_allclose(figures, expected, atol=2e-3)


def confidences(stream, images):
    return [answer.confidence for answer in stream.predict_each(images)]


def last_images(name):
    return np.load(f"{name}.npz")["images"][37:]


@pytest.mark.parametrize("name", AUTO_RUNS)
@pytest.mark.usefixtures("auto_as_released")
def test_a_stopped_run_ends_as_it_would_have_under_its_own_settings(attent, name):
    attent(*AUTO_RUNS[name].split(), *as_flags(AS_THEN).split(), "--out", name)
    assert attent.run_in(Path(name)).result["resumed_from_step"] == 2
    assert_as_then(figures_in(Path(name)), name)


def test_a_stopped_run_goes_on_under_todays_defaults_and_no_others(attent):
    command = (*AUTO_RUNS["in-a-shift"].split(), "--out", "in-a-shift")
    assert "--lr 0.002 where this has 0.5" in attent.refuses(*command, "--lr", 0.5)
    attent(*command)
    run = attent.run_in(Path("in-a-shift"))
    assert run.result["resumed_from_step"] == 2
    assert run.column("shift", int, "steps") == [1] * 4


def test_todays_work_under_the_earlier_rate_is_not_taken_for_the_default():
    ours = Job({"recipe": "auto", "pace": "relative", "lr": RECIPES["auto"].defaults["lr"]})
    assert "--lr 0.002" in difference({"settings": ours.settings | {"lr": 0.002}}, ours)
    assert difference({"settings": {"recipe": "auto", "lr": 0.002}}, ours) is None


def test_saved_adapters_keep_what_they_had_learnt_under_todays_defaults():
    """Each has five images waiting, so it gives eleven answers before its next step."""
    expected = json.loads(Path("expected.json").read_text())
    with Adapter("model.npz", stats="stats", autosave="autosave") as adapter:
        for name in (None, *AUTO_RUNS):  # the autosave comes first
            if name:
                adapter.restore(f"adapter-{name}.npz")
            feed = name or "in-a-shift"
            answers = confidences(adapter, last_images(feed))
            np.testing.assert_allclose(answers[:11], expected[f"adapter-{feed}"][:11], atol=2e-3)


@pytest.mark.slow
@pytest.mark.usefixtures("auto_as_released")
def test_saved_adapters_and_an_autosave_go_on_as_they_did_under_their_own_settings():
    with Adapter("model.npz", stats="stats", autosave="autosave", **AS_THEN) as adapter:
        for file in Path("autosave").glob("*.npz"):
            assert b"hunter2" not in file.name.encode() + file.read_bytes()
            assert stat.S_IMODE(file.stat().st_mode) == 0o600
        for name, feed in (("default", "in-a-shift"), (CAMERA, "with-a-past")):
            assert_as_then(confidences(adapter.stream(name), last_images(feed)), f"adapter-{feed}")
        for name in AUTO_RUNS:
            adapter.restore(f"adapter-{name}.npz")
            assert_as_then(confidences(adapter, last_images(name)), f"adapter-{name}")


@pytest.mark.slow
def test_a_run_of_the_old_default_goes_on_once_its_method_is_named(attent):
    command = (*OLD_DEFAULT.split(), "--out", "old-default")
    assert "with --method attent+tent" in attent.refuses(*command)
    attent(*command, "--method", "attent+tent")
    assert_as_then(figures_in(Path("old-default")), "old-default")


@pytest.mark.slow
def test_an_adapter_of_the_old_default_goes_on_once_its_method_is_named():
    with pytest.raises(InputError, match=r"with method='attent\+tent'"):
        Adapter("model.npz", stats="stats").restore("adapter-old-default.npz")
    adapter = Adapter("model.npz", stats="photo-stats", batch_size=4, method="attent+tent")
    adapter.restore("adapter-old-default.npz")
    photos = sorted(Path("photos").iterdir())
    assert_as_then(confidences(adapter, photos[6:]), "adapter-old-default")


@pytest.mark.slow
@pytest.mark.usefixtures("auto_as_released")
def test_a_fitted_head_adapts_with_its_own_sample(attent):
    flags = as_flags(AS_THEN).split()
    attent("adapt", "--data", "in-a-shift.npz", "--model", "fitted", "--out", "run", *flags)
    assert_as_then(figures_in(Path("run")), "fitted")


def test_a_verdict_and_its_labels_stand(attent):
    typed, then = (Path("scored", x).read_bytes() for x in ("to_label.csv", "score.json"))
    assert "Helped: +49.0 points, measured with 20 labels" in attent("score", "scored")
    assert Path("scored/score.json").read_bytes() == then
    attent("score", "scored", "--labels", "scored/to_label.csv")
    assert json.loads(then).items() <= json.loads(Path("scored/score.json").read_text()).items()
    assert Path("scored/to_label.csv").read_bytes() == typed


def test_the_run_exports_what_it_exported_then(attent):
    attent("export", "scored", "--shift", "last", "--out", "now.npz")
    now, *then = map(load_checkpoint, ("now.npz", "export.npz", "export"))
    for old in then:
        chex.assert_trees_all_close(now.weights, old.weights)
    images = last_images("in-a-shift")
    [logits] = onnxruntime.InferenceSession("export.onnx").run(None, {"pixels": images})
    np.testing.assert_allclose(logits, plain_outputs("now.npz", images).logits, atol=1e-3)
