"""The same labelled photos give the same result in every container."""

import numpy as np
import pytest

from attent_jax.data.sources import Labelling, open_data
from tests.containers import NAMES, WRITERS, flat, photos, write, write_parquet, write_tar
from tests.samples import HF

FILES = photos(12)


def rows_of(run):
    return sorted(zip(run.answers, run.column("label", int), strict=True))


@pytest.mark.parametrize("container", WRITERS)
def test_the_error_is_the_same_whatever_the_order_of_the_classes(attent, tmp_path, container):
    unlabelled = attent.adapt(flat(tmp_path, FILES))
    by_file = dict(zip(unlabelled.column("file"), unlabelled.answers, strict=True))
    answers = [by_file[f"{n}.png"] for n in range(1, 13)]
    for seed in range(3):
        rng = np.random.default_rng(seed)
        wrong, names = rng.permutation(12) < 3 * seed + 3, rng.permutation(NAMES).tolist()
        classes = (np.array([int(x) for x, _ in answers]) + wrong * rng.integers(1, 12, 12)) % 12
        labels = [names.index(NAMES[index]) for index in classes]
        run = attent.adapt(*WRITERS[container](tmp_path / f"set [{seed}]", FILES, labels, names))
        assert run.result["error"] == 25 * seed + 25
        assert rows_of(run) == sorted(zip(answers, classes.tolist(), strict=True))


@pytest.mark.parametrize("container", ["parquet", "webdataset", "tfds"])
def test_names_outlive_corrupting_and_inspect_shows_them(attent, tmp_path, container):
    [data] = WRITERS[container](tmp_path / "set", FILES, [0] * 6 + [1] * 6, NAMES[::-1])
    assert "is class 11 lynx" in attent("inspect", data, "--model", HF)
    attent("corrupt", "--data", data, "--out", tmp_path / "tree", "--corrupt", "fog:1")
    assert sorted(attent.adapt(tmp_path / "tree").column("label", int)) == [10] * 6 + [11] * 6


def test_parquet_is_read_in_windows_and_resumes(attent, tmp_path, monkeypatch, stop_after):
    monkeypatch.setattr("attent_jax.data.shards.parquet._WINDOW_BYTES", 4000)
    monkeypatch.setattr("attent_jax.data.shards.parquet._ROWS_AT_ONCE", 2)
    arguments = (FILES, list(range(12)), NAMES)
    expected = attent.adapt(*WRITERS["npz"](tmp_path / "a", *arguments), "--batch-size", 4)
    [data], out = WRITERS["parquet"](tmp_path / "b", *arguments), tmp_path / "run"
    command = ("adapt", "--data", data, "--model", HF, "--method", "source", "--batch-size", 4)
    stop_after(1)
    attent.refuses(*command, "--out", out)
    attent(*command, "--out", out)
    run = attent.run_in(out)
    assert (run.answers, run.column("label")) == (expected.answers, expected.column("label"))


def test_one_split_is_read_and_named(attent, tmp_path):
    for split, label in (("train", 1), ("validation", 2), ("test", -1)):
        write_parquet(
            tmp_path / f"set/data/{split}-0.parquet", FILES, {"label": [label] * 12}, NAMES
        )
    assert set(attent.adapt(tmp_path / "set").column("label")) == {"2"}
    assert "only validation is read" in attent.stderr
    assert set(attent.adapt(tmp_path / "set/data/train-*").column("label")) == {"1"}


def test_shards_that_could_be_misread_are_refused(attent, tmp_path):
    two = write_parquet(
        tmp_path / "a.parquet", FILES, {"fine": [1] * 12, "coarse": [2] * 12}, NAMES
    )
    assert "--label-column" in attent.refuses_to_adapt(two)
    assert set(attent.adapt(two, "--label-column", "coarse").column("label")) == {"2"}
    gaps = write_parquet(tmp_path / "b.parquet", FILES, {"label": [1] * 11 + [None]}, NAMES)
    assert "b.parquet[11] has no label" in attent.refuses_to_adapt(gaps)
    other = write_parquet(tmp_path / "c.parquet", FILES, {"label": [1] * 12}, ["dog", "wolf"])
    assert "'wolf' matches none" in attent.refuses_to_adapt(other)
    assert "save it again" in attent.refuses_to_adapt(write(two, two.read_bytes()[:-20]))
    tar = write_tar(tmp_path / "a.tar", [("1.cls", b"1"), ("1.png", FILES[0]), ("2.cls", b"1")])
    assert "2 in" in attent.refuses_to_adapt(tar)
    assert "cut short" in attent.refuses_to_adapt(write(tar, tar.read_bytes()[:1024]))
    folders = write_tar(tar, [("cat/1.png", FILES[0]), ("dog/2.png", FILES[1])])
    assert "unpack" in attent.refuses_to_adapt(folders)


@pytest.mark.parametrize("first", ["fog", "low_light"])
def test_a_tree_of_any_corruptions_drops_no_folder(attent, tmp_path, first):
    tree = tmp_path / "tree"
    for folder in (f"{first}/1", "near-focus/1", "near-focus/5"):
        WRITERS["class_folders"](tree / folder, FILES, [0, 1] * 6, NAMES)
    named = [part["corruption"] for part in attent.adapt(tree).result["segments"]]
    assert named == [f"{first}:1", "near_focus:1", "near_focus:5"]
    assert attent.adapt(tree, "--corrupt", "near_focus:5").result["images"] == 12
    WRITERS["class_folders"](tree / "near-focus/other", FILES, [0, 1] * 6, NAMES)
    assert "near-focus/other holds images" in attent.refuses_to_adapt(tree)
    assert len(open_data(str(tree), Labelling(accept="partial"))) == 3


def test_numbered_folders_inside_classes_are_no_severities(attent, tmp_path):
    for n, file in enumerate(FILES):
        write(tmp_path / "data" / NAMES[n % 2] / str(n % 3 + 1) / f"{n}.png", file)
    assert sorted(attent.adapt(tmp_path / "data").column("label", int)) == [0] * 6 + [1] * 6
