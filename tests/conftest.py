import csv
import json
import os
import shutil
import signal
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import chex
import fsspec
import jax
import pytest

from attent_jax.cli.main import main
from attent_jax.engine import device_groups, tasks
from attent_jax.methods.stages import inputs, prior
from attent_jax.models import zero_shot
from tests import samples, speed
from tests.buckets import MockBuckets
from tests.frames import make_segmenter
from tests.world import make_world

chex.set_n_cpu_devices(4)
speed.compile_quickly(cache=Path(__file__).parent.parent / ".pytest_cache" / "compiled")

# No test can reach a real bucket.
os.environ["EPATH_USE_TF"] = "false"
for _protocol in ("gs", "gcs"):
    fsspec.register_implementation(_protocol, MockBuckets, clobber=True)


@pytest.fixture
def bucket():
    MockBuckets.objects.clear()
    return "gs://mock"


@pytest.fixture(autouse=True)
def _optimise_only_real_models(request):
    is_tiny = request.node.get_closest_marker("real_weights") is None
    jax.config.update("jax_disable_most_optimizations", is_tiny)


@pytest.fixture(autouse=True)
def _keep_room_to_compile():
    speed.forget_compiled_programs_if_many()


@pytest.fixture(autouse=True)
def _cache_heads_apart(monkeypatch, tmp_path_factory):
    monkeypatch.setattr(zero_shot, "cache_folder", lambda: tmp_path_factory.getbasetemp() / "cache")


def _use_devices(count):
    def devices():
        return jax.devices()[:count]

    seen = {"devices": devices, "local_devices": devices, "process_index": jax.process_index}
    device_groups.jax = SimpleNamespace(**seen)


_use_devices(1)


@pytest.fixture(autouse=True)
def on_devices(request):
    """Sets how many devices commands use: one, which compiles soonest, or as the test is marked."""
    _use_devices(4 if request.node.get_closest_marker("four_devices") else 1)
    yield _use_devices
    _use_devices(1)


@pytest.fixture
def auto_as_released(monkeypatch):
    """Turns off what `auto` has gained without a flag, so that stored answers can be compared."""
    monkeypatch.setattr(inputs, "_SHARPENING", 1)
    monkeypatch.setattr(prior, "with_prior", lambda logits, _: logits)


@pytest.fixture
def stop_after(monkeypatch):
    """Sends this process a signal, once, when a command has taken that many steps."""

    def arrange(steps, number=signal.SIGTERM):
        after = tasks._after

        def signalled(task, before, *rest):
            if before.steps == steps:
                monkeypatch.setattr(tasks, "_after", after)
                signal.raise_signal(number)
            return after(task, before, *rest)

        monkeypatch.setattr(tasks, "_after", signalled)

    return arrange


@pytest.fixture(autouse=True)
def _keep_ctrl_c_working():
    yield
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


@dataclass
class Run:
    folder: Path

    @property
    def result(self):
        return json.loads((self.folder / "result.json").read_text())

    def column(self, name, kind=str, table="predictions"):
        with (self.folder / f"{table}.csv").open(encoding="utf-8", newline="") as file:
            return [kind(row[name]) for row in csv.DictReader(file)]

    @property
    def answers(self):
        return list(zip(self.column("prediction"), self.column("confidence"), strict=True))


class Attent:
    """The command line, in this process."""

    def __init__(self, folder, capfd):
        self._outs = (folder / f"out{number}" for number in count())
        self._capfd = capfd

    def new_path(self):
        return next(self._outs)

    def run_in(self, folder):
        return Run(folder)

    def _call(self, words):
        self._capfd.readouterr()
        status = main([str(word) for word in words])
        self.stdout, self.stderr = self._capfd.readouterr()
        return status

    def __call__(self, *words):
        assert self._call(words) == 0, self.stderr
        return self.stdout

    def refuses(self, *words):
        """The one line of a failure."""
        assert self._call(words) != 0
        [line] = self.stderr.splitlines()
        assert line.startswith("attent: error: ")
        return line

    def adapt(self, data, *flags, model=samples.HF, method="source"):
        out = self.new_path()
        self("adapt", "--data", data, "--out", out, "--model", model, "--method", method, *flags)
        return Run(out)

    def refuses_to_adapt(self, data, *flags, model=samples.HF, method="source"):
        out = self.new_path()
        line = self.refuses(
            "adapt", "--data", data, "--out", out, "--model", model, "--method", method, *flags
        )
        assert not out.exists()
        return line

    def collect(self, data, *flags, model=samples.HF):
        out = self.new_path()
        self("collect", "--data", data, "--out", out, "--model", model, *flags)
        return out


@pytest.fixture
def attent(tmp_path, capfd):
    return Attent(tmp_path, capfd)


@pytest.fixture(scope="session")
def imagenet_model(tmp_path_factory):
    """A tiny model with 1,000 classes, for inputs too large to count as CIFAR."""
    path = tmp_path_factory.mktemp("model") / "tiny.npz"
    tensors = samples.random_hf_tensors(image_size=72, patch=24, classes=1000)
    samples.save_npz(path, samples.to_google_layout(tensors, heads=2))
    return path


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    return make_world(tmp_path_factory.mktemp("world"))


@pytest.fixture(scope="session")
def pets(tmp_path_factory):
    """Seven photos in class folders of the 12-class model."""
    names = ["cat/a.png", "cat/b.png", "cat/c.png", "dog/d.png", "dog/e.png", "lynx/f.png"]
    return samples.write_photos(tmp_path_factory.mktemp("pets"), [*names, "lynx/g.png"])


@pytest.fixture
def stored_auto(tmp_path, monkeypatch):
    """Works in a copy of what `tests/data/make_auto.py` wrote."""
    monkeypatch.chdir(folder := shutil.copytree(samples.DATA / "stored/2/auto", tmp_path / "auto"))
    return folder


@pytest.fixture(scope="session")
def _shifted(world, tmp_path_factory):
    from tests.taught import make_shifted  # which needs this module

    return make_shifted(tmp_path_factory.mktemp("shifted"), world.model)


@pytest.fixture
def shifted(_shifted, tmp_path):
    """A model of four colours, and a fresh copy of its run under another camera."""
    return _shifted._replace(run=shutil.copytree(_shifted.run, tmp_path / "run"))


@pytest.fixture(scope="session")
def segmenter(tmp_path_factory):
    return make_segmenter(tmp_path_factory.mktemp("segmenter"))
