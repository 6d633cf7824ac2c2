"""A broken file gets one line that blames it, and a bug of the project's never does."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from attent_jax import InputError
from attent_jax.models.load import load_checkpoint
from attent_jax.stored.statistics import load_statistics
from tests import samples
from tests.samples import CHECKPOINTS, DATA, HF
from tests.speed import slow

STORED = DATA / "stored" / "1"


def broken_arrays(arrays):
    """Each array in turn is left out, or gets another shape. Of the blocks, the last stands in."""
    for name, array in arrays.items():
        if not any(part in name for part in ("layer.0", "blocks.0", "block_0", "stages.1")):
            yield {other: x for other, x in arrays.items() if other != name}
            for changed in (
                array.ravel()[0],
                np.stack([array] * 2),
                array.T[:-1].T if array.ndim else 0,
            ):
                yield arrays | {name: np.array(changed, order="C")}


def broken_fields(fields):
    for name, value in fields.items():
        yield {other: x for other, x in fields.items() if other != name}
        for wrong in (None, "text", -1, [], {"a": 1}):
            yield fields | {name: wrong}
        if isinstance(value, dict) and len(value) < 12:
            yield from (fields | {name: inner} for inner in broken_fields(value))


def refusals(read, path):
    """Any other exception fails the test. Some changes are harmless, such as to an unread field."""
    try:
        read(path)
    except InputError as error:
        assert len(str(error).splitlines()) == 1
        return 1
    return 0


@pytest.mark.parametrize("name", ["hf", "timm_token", slow("hf_resnet"), slow("google")])
def test_a_checkpoint_with_any_array_broken(tmp_path, name):
    folder = shutil.copytree(CHECKPOINTS / name.replace("google", "hf"), tmp_path / "model")
    arrays, outcomes = load_file(folder / "model.safetensors"), []
    for broken in broken_arrays(
        samples.to_google_layout(arrays, 2) if name == "google" else arrays
    ):
        if name == "google":
            folder = samples.save_npz(tmp_path / "model.npz", broken)
        else:
            save_file(broken, folder / "model.safetensors")
        outcomes.append(refusals(load_checkpoint, str(folder)))
    assert np.mean(outcomes) > 0.8


@pytest.mark.parametrize(
    ("source", "file", "read"),
    [
        (HF, "config.json", load_checkpoint),
        (HF, "preprocessor_config.json", load_checkpoint),
        (CHECKPOINTS / "timm_token", "config.json", load_checkpoint),
        (CHECKPOINTS / "hf_sharded_bfloat16", "model.safetensors.index.json", load_checkpoint),
        slow(STORED / "stats", "statistics.json", load_statistics),
    ],
)
def test_a_json_file_with_any_field_broken(tmp_path, source, file, read):
    folder, refused = shutil.copytree(source, tmp_path / "copy"), 0
    for broken in broken_fields(json.loads((source / file).read_text())):
        (folder / file).write_text(json.dumps(broken))
        refused += refusals(read, str(folder) if read is load_checkpoint else folder)
    assert refused > 4


@pytest.mark.parametrize("change", [{"segments": None}, {"settings": {}}, {"error": "low"}])
def test_a_result_with_a_field_broken(attent, tmp_path, change):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    result = json.loads((run / "result.json").read_text())
    (run / "result.json").write_text(json.dumps(result | change))
    assert "result.json" in attent.refuses("inspect", run)


@pytest.mark.parametrize(
    ("buggy", "words"),
    [
        ("models.checkpoint.fingerprint", ["inspect", HF]),
        ("models.formats.torch_layout.for_each_block", ["inspect", CHECKPOINTS / "timm_token"]),
        ("models.formats.google._rename", ["inspect", STORED / "export.npz"]),
        ("stats.statistics.fingerprint", ["inspect", STORED / "stats"]),
        ("data.arrays._from_arrays", ["inspect", STORED / "images.npz"]),
        ("commands.inspect.outcome", ["inspect", STORED / "run"]),
        ("reports.results._doubts", ["report", STORED / "stopped" / "evaluate"]),
    ],
)
def test_a_bug_is_not_blamed_on_the_users_file(attent, monkeypatch, buggy, words):
    def bug(*arguments):
        raise KeyError("ours")

    monkeypatch.setattr(f"attent_jax.{buggy}", bug)
    with pytest.raises(KeyError, match="ours"):
        attent(*words)
