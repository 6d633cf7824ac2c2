"""Models by name, from a cache on disk and a stand-in for the Hub's downloads."""

import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub import constants, errors

from attent_jax import InputError
from attent_jax.models.load import load_checkpoint
from tests.samples import CHECKPOINTS, DATA, HF

OLD, NEW = "a" * 40, "b" * 40


def raised(kind):
    """These errors want the HTTP library's response, which nothing here reads."""
    return kind.__new__(kind)


class Hub:
    """Has one model, whose main branch has moved on since some of its files were cached."""

    def __init__(self, cache):
        self.folder, self.source, self.failure = cache / "models--us--vit", HF, None

    def cache(self, commit, *names):
        (snapshot := self.folder / "snapshots" / commit).mkdir(parents=True, exist_ok=True)
        (self.folder / "refs").mkdir(exist_ok=True)
        (self.folder / "refs/main").write_text(commit)
        return [str(shutil.copy(self.source / name, snapshot)) for name in names]

    def download(self, name, filename, revision=None):
        if self.failure:
            raise raised(self.failure)
        if not (self.source / filename).exists():
            raise raised(errors.RemoteEntryNotFoundError)
        return self.cache(revision or NEW, filename)[0]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", (hub := Hub(tmp_path)).download)
    return hub


def test_the_processor_comes_from_the_commit_of_the_weights(hub):
    hub.cache(OLD, "config.json", "model.safetensors")
    assert load_checkpoint("us/vit").config.pixel_mean == (0.485, 0.456, 0.406)


def test_offline_an_optional_file_may_be_missing_and_the_weights_may_not(hub):
    hub.source, hub.failure = CHECKPOINTS / "hf_sharded_bfloat16", errors.LocalEntryNotFoundError
    hub.cache(OLD, "config.json")
    with pytest.raises(InputError, match="could not be downloaded"):
        load_checkpoint("us/vit")
    hub.cache(OLD, *(file.name for file in hub.source.iterdir()))
    assert load_checkpoint("us/vit").config.classes == 12


def test_a_mirrors_bare_404_for_an_optional_file_stops_no_download(hub, monkeypatch):
    def download(name, filename, revision=None):
        if not (HF / filename).exists():
            cause = raised(errors.HfHubHTTPError)
            cause.response = SimpleNamespace(status_code=404)
            raise raised(errors.LocalEntryNotFoundError) from cause
        return hub.download(name, filename, revision)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert load_checkpoint("us/vit").config.classes == 12


def test_a_gated_model_says_to_log_in(hub):
    hub.failure = errors.GatedRepoError
    with pytest.raises(InputError, match=r"gated.*hf auth login"):
        load_checkpoint("us/vit")


def test_an_adapter_by_name(hub, monkeypatch):
    hub.source = DATA / "lora" / "plain"
    monkeypatch.chdir(DATA)  # its base is checkpoints/hf
    assert load_checkpoint("us/vit").config.classes == 3
