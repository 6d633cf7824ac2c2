"""Stopping a command in every way, and going on."""

import errno
import json
import shutil
import signal
import threading

import chex
import filelock
import numpy as np
import pytest

from attent_jax.core import storage
from attent_jax.engine import tasks
from attent_jax.stored.statistics import load_statistics
from tests import samples
from tests.conftest import Run
from tests.samples import CHECKPOINTS, HF
from tests.soak import assert_same_run, soak, write_stream
from tests.speed import slow


@pytest.fixture
def stream(tmp_path):
    return write_stream(tmp_path / "stream.npz", 23)


def adapting(data, out, *flags, method="tent"):
    model = ("--model", HF, "--method", method, "--lr", 0.1, "--batch-size", 4)
    return ("adapt", "--data", data, "--out", out, *model, *flags)


@pytest.mark.parametrize(
    ("method", "number"),
    [("tent", signal.SIGTERM), slow("t3a", signal.SIGINT), ("source", signal.SIGTERM)],
)
@pytest.mark.four_devices
def test_a_signal_saves_and_the_run_goes_on_on_other_devices(
    attent, stream, tmp_path, stop_after, on_devices, method, number
):
    attent(*adapting(stream, tmp_path / "unbroken", method=method))
    command = adapting(stream, tmp_path / "run", method=method)
    stop_after(2, number)
    assert "2 steps are saved" in attent.refuses(*command)
    assert "unfinished" in attent("inspect", tmp_path / "run")
    on_devices(3)
    attent(*command)
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")
    results = [Run(tmp_path / name).result for name in ("unbroken", "run")]
    assert [(r["resumed_from_step"], r["device_count"]) for r in results] == [(0, 4), (2, 3)]


@pytest.mark.four_devices
def test_a_run_goes_on_inside_a_later_segment_and_past_skipped_images(attent, tmp_path, stop_after):
    names = [f"{name}/5/cat/{n}.png" for name in ("fog", "snow") for n in range(10)]
    tree = samples.write_photos(tmp_path / "tree", names, height=16, width=16)
    for damaged in ("fog/5/cat/1.png", *(f"snow/5/cat/{n}.png" for n in range(4))):  # a whole batch
        (tree / damaged).write_bytes(b"\x89PNG")
    flags = ("--no-shuffle", "--skip-unreadable", "--checkpoint-every", 1)
    attent(*adapting(tree, tmp_path / "unbroken", *flags))
    stop_after(4)
    attent.refuses(*adapting(tree, tmp_path / "run", *flags))
    attent(*adapting(tree, tmp_path / "run", *flags))
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")
    assert Run(tmp_path / "run").column("images", int, "steps") == [4, 2, 3, 4, 2]  # snow is first


def test_a_damaged_image_costs_no_finished_work(attent, tmp_path):
    photos = samples.write_photos(tmp_path / "photos", [f"{n:02}.png" for n in range(14)])
    (photos / "13.png").write_bytes(b"\x89PNG")
    command = adapting(photos, tmp_path / "run", "--no-shuffle")
    assert "13.png" in attent.refuses(*command)
    attent(*command, "--skip-unreadable")
    result = Run(tmp_path / "run").result
    assert (result["images"], result["resumed_from_step"]) == (13, 2)


@pytest.mark.slow
def test_collect_goes_on(attent, stream, tmp_path, stop_after):
    flags = ("--data", stream, "--model", HF, "--batch-size", 4)
    unbroken = load_statistics(attent.collect(stream, "--batch-size", 4))
    stop_after(3)
    assert "3 steps" in attent.refuses("collect", *flags, "--out", tmp_path / "stats")
    assert "on 23 images" in attent("collect", *flags[:4], "--out", tmp_path / "stats")
    resumed = load_statistics(tmp_path / "stats")  # and with another batch size
    chex.assert_trees_all_close(resumed.arrays(), unbroken.arrays(), atol=1e-5)
    assert "Already finished" in attent("collect", *flags, "--out", tmp_path / "stats")


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("finished", [False, True])
def test_other_work_in_the_folder_is_refused_by_name(attent, pets, tmp_path, stop_after, finished):
    data, out = shutil.copytree(pets, tmp_path / "data"), tmp_path / "run"
    if finished:
        attent(*adapting(data, out))
    else:
        stop_after(1)
        attent.refuses(*adapting(data, out))
    before = files_of(out)
    early = ("--model", "missing.npz")  # settings are compared before the model loads
    assert "--lr 0.1 where this has 0.2" in attent.refuses(
        *adapting(data, out, "--lr", 0.2, *early)
    )
    assert "--shuffle on where this has off" in attent.refuses(*adapting(data, out, "--no-shuffle"))
    other = ("--model", CHECKPOINTS / "hf_sharded_bfloat16")
    assert "other weights" in attent.refuses(*adapting(data, out, *other))
    assert str(out) in attent.refuses("collect", "--data", data, "--model", HF, "--out", out)
    shutil.copy(data / "cat/a.png", data / "dog/d.png")
    assert "other data" in attent.refuses(*adapting(data, out))
    assert files_of(out) == before

    # The same files in another place are the same data.
    said = attent(*adapting(pets, out, "--memory", "low"))
    assert ("already finished" in said, files_of(out) == before) == (finished, finished)


def test_a_full_disk_leaves_the_last_checkpoint_whole(attent, stream, tmp_path, monkeypatch):
    attent(*adapting(stream, tmp_path / "unbroken"))
    command, saves, savez = (
        adapting(stream, tmp_path / "run", "--checkpoint-every", 1),
        [],
        np.savez,
    )

    def filling_up(file, **arrays):
        saves.extend([file] * ("header" in arrays))  # only checkpoints count
        if len(saves) <= 2:
            return savez(file, **arrays)
        file.write(b"half a checkpoint")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", filling_up)
        assert "disk is full" in attent.refuses(*command)
    attent(*command)
    assert Run(tmp_path / "run").result["resumed_from_step"] == 2
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")


def test_a_failure_in_the_last_writing_loses_no_step(attent, stream, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("attent_jax.stored.runs.save_arrays", fail)
        attent.refuses(*adapting(stream, tmp_path / "run"))
    assert [path.name for path in (tmp_path / "run").iterdir()] == [".unfinished"]
    attent(*adapting(stream, tmp_path / "run"))
    assert Run(tmp_path / "run").result["resumed_from_step"] == 6


@pytest.mark.parametrize("damage", ["checkpoint.npz", "rows-*"])
def test_a_damaged_checkpoint_gets_one_line(attent, stream, tmp_path, stop_after, damage):
    stop_after(2)
    attent.refuses(*adapting(stream, tmp_path / "run"))
    [file] = (tmp_path / "run" / ".unfinished").glob(damage)
    file.write_bytes(file.read_bytes()[:100])
    assert "to start again" in attent.refuses(*adapting(stream, tmp_path / "run"))


def test_a_users_file_beside_unfinished_work_is_kept(attent, stream, tmp_path, stop_after):
    command, mine = adapting(stream, tmp_path / "run"), tmp_path / "run" / "steps.csv"
    (tmp_path / "run" / ".unfinished").mkdir(parents=True)
    mine.write_text("mine")
    assert "already holds steps.csv" in attent.refuses(*command)
    mine.unlink()
    stop_after(2)
    attent.refuses(*command)
    mine.write_text("mine")
    assert "steps.csv is in the way" in attent.refuses(*command)
    assert mine.read_text() == "mine"


def test_a_second_command_in_the_folder_is_refused(attent, stream, tmp_path):
    (tmp_path / "run" / ".unfinished").mkdir(parents=True)
    lock = filelock.FileLock(tmp_path / "run" / ".unfinished" / "lock", thread_local=False)
    holder = threading.Thread(target=lock.acquire)
    holder.start(), holder.join()
    assert "another command is at work" in attent.refuses(*adapting(stream, tmp_path / "run"))
    lock.release()


def test_a_checkpoint_does_not_grow_and_rows_are_written_once(attent, tmp_path, monkeypatch):
    written, replace = [], storage.Path.replace

    def noting(source, target):
        written.append((target.name, source.stat().st_size))
        return replace(source, target)

    monkeypatch.setattr(storage.Path, "replace", noting)
    monkeypatch.setattr(tasks, "_MOST_UNSAVED_ROWS", 8)
    attent(*adapting(write_stream(tmp_path / "long.npz", 200), tmp_path / "run"))
    sizes = [size for name, size in written if name == "checkpoint.npz"]
    chunks = [(name, size) for name, size in written if name.startswith("rows-")]
    assert len(sizes) == len(dict(chunks)) == len(chunks) == 24
    assert max(sizes) - min(sizes) < 20  # the digits of its counts
    assert max(size for _, size in chunks) < 1.2 * chunks[0][1]
    assert json.loads((tmp_path / "run" / "result.json").read_text())["images"] == 200


@pytest.mark.slow
def test_sigkill_at_random_moments(tmp_path):
    assert soak(tmp_path, kills=5, images=150, device_counts=(1, 3))["kills"] == 5
