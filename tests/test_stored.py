"""What was stored with each format version still opens whole."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import chex
import numpy as np
import pytest

import attent_jax
from attent_jax import Adapter
from attent_jax.models.load import load_checkpoint
from tests.conftest import Run
from tests.data.make_stopped import COMMANDS, figures_in
from tests.families import FAMILIES
from tests.samples import CHECKPOINTS, DATA, HF
from tests.speed import slow, slow_except

VERSIONS = sorted(path.name for path in (DATA / "stored").iterdir())


@pytest.fixture
def stored(tmp_path):
    """A copy of version 1, beside the other versions and the checkpoints that it names."""
    (tmp_path / "checkpoints").symlink_to(CHECKPOINTS)
    return shutil.copytree(DATA / "stored", tmp_path / "stored") / "1"


@pytest.mark.slow
def test_statistics_give_the_stored_run_again_and_that_run_is_finished(attent, stored):
    flags = ("--stats", stored / "stats", "--no-shuffle", "--batch-size", 8, "--lr", 0.1)
    again, old = (
        attent.adapt(stored / "images.npz", *flags, method="attent+tent"),
        Run(stored / "run"),
    )
    np.testing.assert_allclose(*(x.column("loss", float, "steps") for x in (again, old)), rtol=1e-4)
    assert again.column("prediction") == old.column("prediction")
    command = ("adapt", "--data", stored / "images.npz", "--model", HF, *flags)
    assert "with --method attent+tent" in attent.refuses(*command, "--out", old.folder)
    command += ("--method", "attent+tent")
    assert "already finished" in attent(*command, "--out", old.folder)
    assert "24 images" in attent("inspect", old.folder)


def test_the_run_exports_what_it_exported_then(attent, stored):
    attent("export", stored / "run", "--model", HF, "--out", stored / "now")
    now, *then = (load_checkpoint(str(stored / name)) for name in ("now", "export.npz", "export"))
    for old in then:
        assert now.fingerprint == old.fingerprint != load_checkpoint(str(HF)).fingerprint
        assert (now.config, now.class_names) == (old.config, old.class_names)


@pytest.mark.slow
def test_an_export_and_a_fitted_head_of_later_families_open(attent, stored):
    then, backbone = stored.parent / "2", FAMILIES / "timm_dinov3_swiglu"
    run = attent.adapt(stored / "images.npz", model=backbone, method="neo")
    attent("export", run.folder, "--out", stored / "now.npz")
    now, old = (load_checkpoint(str(x)) for x in (stored / "now.npz", then / "export.npz"))
    assert (now.config, now.family) == (old.config, "DINOv3")
    chex.assert_trees_all_close(now.weights, old.weights, atol=1e-4)

    np.savez(unlabelled := stored / "own.npz", images=np.load(stored / "images.npz")["images"])
    run = attent.adapt(unlabelled, model=then / "head-only", method="attent")
    assert run.column("loss", float, "steps") == pytest.approx([0], abs=1e-3)  # its own images


@pytest.mark.parametrize(
    ("name", "settings"),
    [("paper", {"method": "attent+tent", "batch_size": 8}), slow("fast", {"recipe": "fast"})],
)
def test_a_saved_adapter_goes_on_as_it_did(stored, name, settings):
    adapter = Adapter(HF, stats=stored / "stats", **settings)
    adapter.restore(stored / f"adapter-{name}.npz")
    images = np.load(stored / "images.npz")["images"] // 4
    answers = [answer.probabilities for answer in adapter.predict_each(images)]
    np.testing.assert_allclose(answers, np.load(stored / "answers.npz")[name], atol=1e-3)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", slow_except(["paper", "neo", "collect"], COMMANDS))
def test_stopped_work_ends_as_it_would_have(attent, stored, monkeypatch, name, version):
    monkeypatch.chdir(stored.parent / version / "stopped")
    monkeypatch.syspath_prepend(stored / "inputs")
    expected = json.loads(Path("expected.json").read_text())[name]
    command = [*expected["command"].split(), "--out", name]
    if name in ("eata", "resnet"):  # their default margin and rate have been corrected since
        command += re.search(
            "with (--[^,]*), or name", attent.refuses(*command).split(": repeat")[1]
        )[1].split()
    attent(*command)
    np.testing.assert_allclose(figures_in(Path(name)), expected["figures"], atol=2e-3)
    marks = [*Path(name).rglob("result.json"), *Path(name).rglob("finetuning.json")]
    assert name == "collect" or any(json.loads(x.read_text())["resumed_from_step"] for x in marks)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.slow
def test_an_adapter_that_has_learnt_goes_on_as_it_did(stored, version):
    inputs, folder = stored / "inputs", stored.parent / version / "stopped"
    adapter = Adapter(inputs / "model.npz", stats=inputs / "stats", recipe="fast")
    adapter.restore(folder / "adapter.npz")
    answers = adapter.predict_each(np.load(inputs / "dimmed.npz")["images"][37:])
    expected = json.loads((folder / "expected.json").read_text())["adapter"]["figures"]
    np.testing.assert_allclose([answer.confidence for answer in answers], expected, atol=2e-3)


@pytest.mark.slow
def test_a_fine_tuned_model_and_a_corrupted_tree_still_serve(attent, stored, monkeypatch):
    monkeypatch.chdir(stored / "stopped")
    command = COMMANDS["finetune"][0].split()
    assert "Already finished" in attent(*command, "--out", stored / "finetuned")
    attent(*command, "--out", "finetune")
    old, new = (load_checkpoint(str(x)) for x in (stored / "finetuned", "finetune"))
    chex.assert_trees_all_close(old.weights, new.weights, atol=1e-4)
    assert "fog:2" in attent("inspect", stored / "corrupted", "--model", "finetune")


_AFTER_NEW_FIELDS = """
import json, sys
import numpy as np
from attent_jax import Adapter
from attent_jax.cli.main import main
from attent_jax.models.vit.config import ViTConfig

assert ViTConfig().gained == 7
for words in json.loads(sys.argv[1]):
    assert main(words) == 0, words
assert main([*json.loads(sys.argv[1])[0], "--gained-in-method-settings", "8"]) == 2
adapter = Adapter("../inputs/model.npz", stats="../inputs/stats", recipe="fast")
adapter.restore("adapter.npz")
"""


@pytest.mark.slow
def test_all_of_it_opens_after_every_config_and_settings_class_gains_a_field(stored, tmp_path):
    package = shutil.copytree(Path(attent_jax.__file__).parent, tmp_path / "new" / "attent_jax")
    (package / "configs").symlink_to(DATA.parent.parent / "configs")
    for file in ("core/settings", "core/resize", "models/vit/config", "models/resnet"):
        path = package / f"{file}.py"
        lines = path.read_text("utf-8").splitlines()
        for node in reversed(ast.parse("\n".join(lines)).body):
            if isinstance(node, ast.ClassDef) and node.decorator_list:
                flag = (
                    f"gained_in{re.sub('(?=[A-Z])', '_', node.name).lower()}: int = setting(7, '')"
                )
                last = max(x.end_lineno for x in node.body if isinstance(x, ast.AnnAssign))
                lines.insert(last, f"    {flag if 'settings' in file else 'gained: int = 7'}")
        path.write_text("\n".join(lines), "utf-8")

    names = ("paper", "resnet-tent", "collect", "finetune", "evaluate")
    commands = [[*COMMANDS[name][0].split(), "--out", name] for name in names]
    commands += [
        [*COMMANDS["finetune"][0].split(), "--out", "../finetuned"],
        ["report", "evaluate"],
    ]
    commands += [
        ["export", "../run", "--model", str(HF), "--out", "now"],
        ["inspect", "../export.npz"],
    ]
    done = subprocess.run(
        [sys.executable, "-c", _AFTER_NEW_FIELDS, json.dumps(commands)],
        cwd=stored / "stopped",
        env=os.environ | {"PYTHONPATH": str(package.parent), "JAX_NUM_CPU_DEVICES": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "--gained-in-method-settings unset where this has 8" in done.stderr
    assert "Ran 2 cells; 1 were finished" in done.stdout and "Already finished" in done.stdout
    expected = json.loads((stored / "stopped" / "expected.json").read_text())
    for name in names:
        figures = figures_in(stored / "stopped" / name)
        np.testing.assert_allclose(figures, expected[name]["figures"], atol=2e-3)


def test_a_run_that_was_saved_under_brackets_opens(attent, stored):
    """There the first release left out the top of Orbax's store."""
    (stored / "run/params/manifest.ocdbt").unlink()
    shutil.rmtree(stored / "run/params/d")
    attent("export", stored / "run", "--model", HF, "--out", stored / "now")
    now, then = (load_checkpoint(str(stored / name)) for name in ("now", "export"))
    assert now.fingerprint == then.fingerprint
