"""Data sets with several splits, as shards, folders or arrays: one is read, and never a mixture."""

import numpy as np
import pytest

from attent_jax import InputError
from attent_jax.data.sources import Labelling, open_data
from tests.containers import NAMES, photos, write, write_parquet, write_tar

[FILE] = photos(1)


def opened(path, training=False, **flags):
    [dataset] = open_data(str(path), Labelling(**flags), training=training)
    return dataset


def as_parquet(folder, name, size):
    write_parquet(
        folder / f"data/{name}-00000-of-00001.parquet", [FILE] * size, {"label": [0] * size}
    )


def as_tars(folder, name, size):
    for n in range(size):
        write_tar(folder / f"set-1k-{name}-{n:04}.tar", [(f"{n}.cls", b"0"), (f"{n}.png", FILE)])


def as_folders(folder, name, size):
    for n in range(size):
        write(folder / name / NAMES[n % 2] / f"{n}.png", FILE)


def with_splits(folder, names, write_split):
    """The splits have 2, 3, 4, … images."""
    for size, name in enumerate(names.split(), 2):
        write_split(folder, name, size)
    return folder


EACH_CONTAINER = pytest.mark.parametrize("write_split", [as_parquet, as_tars, as_folders])


@EACH_CONTAINER
@pytest.mark.parametrize(
    ("names", "size"),
    [
        ("train valid test", 4),
        ("train dev", 3),
        ("train eval", 3),
        ("Training Validation", 3),
        ("train test eval", 3),
        ("seg_train seg_test", 3),
    ],
)
def test_the_held_out_split_is_evaluated_and_the_training_one_learnt(
    tmp_path, write_split, names, size
):
    with_splits(tmp_path, names, write_split)
    assert (opened(tmp_path).size, opened(tmp_path, training=True).size) == (size, 2)


@EACH_CONTAINER
@pytest.mark.parametrize("names", ["day night", "train id_test ood_test", "train night"])
def test_splits_of_equal_claim_are_refused_by_name(tmp_path, write_split, names):
    with_splits(tmp_path, names, write_split)
    *_, one, other = names.split()
    with pytest.raises(InputError, match=f"(?=.*{one})(?=.*{other}).*--split NAME"):
        opened(tmp_path)
    assert opened(tmp_path, split=f"*{other}").size == len(names.split()) + 1


def test_a_split_is_asked_for_by_its_name_or_its_role(tmp_path):
    with_splits(tmp_path, "train validation test", as_parquet)
    assert [opened(tmp_path, split=x).size for x in ("train", "val", "none")] == [2, 3, 9]
    with pytest.raises(InputError, match="no split 'night': give one of test, train, validation"):
        opened(tmp_path, split="night")


def test_a_split_folder_gives_its_own_classes_and_fingerprint(tmp_path):
    write(with_splits(tmp_path, "train test", as_folders) / "cover.png", FILE)
    whole, alone = opened(tmp_path), opened(tmp_path / "test")
    assert (whole.label_names, whole.record(0).name) == (("ant", "bee"), "test/ant/0.png")
    assert whole.fingerprint == alone.fingerprint


def test_a_test_folder_without_labels_gives_way_to_the_validation_one(tmp_path):
    write(with_splits(tmp_path, "train val", as_folders) / "test/images/0.png", FILE)
    assert opened(tmp_path).layout == "class folders, split val"


@pytest.mark.parametrize("classes", ["bus car train", "bullet_train test_tube", "train"])
def test_classes_that_are_named_like_splits_stay_classes(tmp_path, classes):
    for name in classes.split():
        write(tmp_path / name / "0.png", FILE)
    assert opened(tmp_path).label_names == tuple(classes.split())


@pytest.mark.parametrize(
    "names",
    ["0000 0001", "cam1 cam2", "part-00000-9f1c2ab0-c000.snappy part-00001-77aa01d3-c000.snappy"],
)
def test_numbered_shards_are_one_set(tmp_path, names):
    for name in names.split():
        write_parquet(tmp_path / f"{name}.parquet", [FILE], {"label": [0]})
    assert opened(tmp_path).size == 2


@pytest.mark.parametrize(("images", "labels"), [("{}_images", "{}_labels"), ("x_{}", "y_{}")])
def test_an_npz_of_splits(tmp_path, images, labels):
    arrays = {}
    for size, name in enumerate(["train", "val", "test"], 2):
        arrays[images.format(name)] = np.full((size, 8, 8), size, np.uint8)
        arrays[labels.format(name)] = np.full((size, 1), size)
    np.savez(file := tmp_path / "set.npz", **arrays)
    for dataset, size in [
        (opened(file), 4),
        (opened(file, True), 2),
        (opened(file, split="val"), 3),
    ]:
        assert (dataset.size, dataset.record(0).label, dataset.record(0).image[0, 0]) == (size,) * 3
