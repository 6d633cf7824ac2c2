"""`adapt --watch`, while files arrive."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from attent_jax.data import arrivals
from attent_jax.data.arrivals import Arrivals
from tests import samples
from tests.serving import as_png
from tests.world import scenes


def arrive(folder, images, numbers):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        (folder / f"{number}.png").write_bytes(as_png(images[number]))


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_file_is_offered_once_it_has_stopped_changing(tmp_path, monkeypatch):
    monkeypatch.setattr(arrivals.time, "monotonic", lambda: now)
    whole, watched, now = as_png(scenes(1)[0]), Arrivals(tmp_path, ["old.png"]), 0.0
    for name in ("10.png", "9.png", "old.png", "a.png.part", ".hidden.png"):
        (tmp_path / name).write_bytes(whole)
    (growing := tmp_path / "1.png").write_bytes(whole[:40])
    assert watched.settled() == []
    growing.write_bytes(whole[:80])
    now = 1.5
    assert watched.settled() == ["9.png", "10.png"]
    watched.mark_answered("9.png")
    (tmp_path / "10.png").unlink()
    assert not watched.is_unchanged("10.png")
    now = 3
    assert watched.settled() == ["1.png"]
    watched.mark_unreadable("1.png", "cut short")
    now = 9
    assert watched.settled() == [] and watched.unreadable == {"1.png": "cut short"}
    growing.write_bytes(whole)
    assert watched.settled() == [] and not watched.unreadable
    now = 11
    assert watched.settled() == ["1.png"]


@pytest.mark.slow
def test_a_killed_watch_goes_on_and_ends_like_one_pass(attent, world, tmp_path):
    images, folder = scenes(56), tmp_path / "in"
    run, model = attent.run_in(folder / "run"), ("--model", world.model, "--stats", world.stats)
    command = ("adapt", "--watch", "--data", folder, "--out", run.folder, *model)
    command += ("--method", "tent", "--lr", 0.03, "--batch-size", 8)

    def has(count):
        return (run.folder / "result.json").exists() and run.result["images"] >= count

    def start():
        words = [sys.executable, "-c", "from attent_jax.cli.main import run; run()", *command]
        quick = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        return subprocess.Popen(list(map(str, words)), env=quick, stderr=subprocess.PIPE, text=True)

    folder.mkdir()
    with start() as first:
        try:
            arrive(folder, images, range(21))
            (folder / "21.png").write_bytes(as_png(images[21])[:300])  # its writer has paused
            until(lambda: has(21))
            assert "another command" in attent.refuses(*command)
            arrive(folder, images, range(21, 37))
            until(lambda: has(37))
        finally:
            first.kill()
        assert "cannot read 21.png yet" in first.stderr.read()
    (folder / "0.png").unlink()
    arrive(folder, images, range(37, 56))
    with start() as second:
        try:
            until(lambda: has(56))
        finally:
            second.send_signal(signal.SIGTERM)
    assert second.returncode == 0

    at_once = world.adapt(attent, images, "--lr", 0.03, "--batch-size", 8, method="tent")
    assert run.column("file") == [f"{number}.png" for number in range(56)]
    assert run.column("prediction") == at_once.column("prediction")
    ours, theirs = (x.column("confidence", float) for x in (run, at_once))
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert not run.result["unreadable"]
    assert run.column("prediction", int, "baseline/predictions") == world.classes(images).tolist()
    unadapted = run.column("confidence", float, "baseline/predictions")
    assert np.abs(np.subtract(ours, unadapted)).max() > 0.01

    attent("score", run.folder)
    assert "lacks images" not in attent.stderr
    attent("export", run.folder, "--out", tmp_path / "m.npz")
    assert "--watch" in attent.refuses(*(word for word in command if word != "--watch"))
    assert "other data" in attent.refuses(*command, "--data", tmp_path)


def test_a_limit_ends_it_and_subfolders_are_no_classes(attent, tmp_path, monkeypatch):
    monkeypatch.setattr(arrivals, "SECONDS_TO_SETTLE", 0)
    folder = samples.write_photos(tmp_path / "in", ["a.png", "monday/b.png", "monday/c.png"])
    run = attent.adapt(folder, "--watch", "--limit", 2)
    assert run.column("file") == ["a.png", "monday/b.png"] and run.result["error"] is None


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--corrupt", "fog:5"), "leave --corrupt out"),
        (("--shuffle",), "leave --shuffle out"),
        (("--data", "nowhere"), "is no folder"),
        (("--data", "gs://mock/photos"), "bucket"),
        (("--method", "attent"), "statistics are needed"),
    ],
)
def test_mistakes_are_found_before_any_file_comes(attent, tmp_path, flags, said):
    (empty := tmp_path / "empty").mkdir()
    assert said in attent.refuses_to_adapt(empty, "--watch", *flags)


def test_a_finished_run_is_left_alone(attent, pets):
    run = attent.adapt(pets)
    before = run.result
    command = ("adapt", "--watch", "--data", pets, "--out", run.folder, "--model", samples.HF)
    assert "finished run" in attent.refuses(*command) and run.result == before
