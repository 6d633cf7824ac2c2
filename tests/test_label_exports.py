"""Labels as labelling tools export them, given by `--labels` or lying among the images."""

import json

import pytest

from attent_jax import InputError
from attent_jax.data.sources import Labelling, open_data
from tests.containers import photos, write

[FILE] = photos(1)
RIGHT = ["dog", "cat", "dog"]


@pytest.fixture
def data(tmp_path):
    for number in range(3):
        write(tmp_path / f"data/{number}.png", FILE)
    return tmp_path / "data"


def labels_of(folder, **flags):
    [dataset] = open_data(str(folder), Labelling(**{name: str(x) for name, x in flags.items()}))
    names = dataset.label_names
    return names and [names[dataset.record(index).label] for index in range(dataset.size)]


def coco(path, pairs):
    content = {
        "images": [{"id": 10 - n, "file_name": f"site/{n}.png"} for n in range(3)],
        "categories": [{"id": 7, "name": "cat"}, {"id": 0, "name": "dog"}],
        "annotations": [{"image_id": str(10 - n), "category_id": x} for n, x in pairs],
    }
    return write(path / "coco.json", json.dumps(content))


def test_coco_is_joined_by_ids_and_may_annotate_an_image_twice(data, tmp_path):
    assert labels_of(data, labels=coco(tmp_path, [(2, 0), (1, 7), (0, 0), (1, 7)])) == RIGHT


@pytest.mark.parametrize(
    ("pairs", "named"),
    [
        ([(0, 0), (1, 7), (2, 0), (2, 7)], "2.png two labels, 'dog' and 'cat'"),
        ([(0, 0), (1, 7)], "no label for 1 of the images"),
        ([(0, 0), (1, 7), (2, 5)], "the id 5"),
    ],
)
def test_coco_that_gives_no_one_class_is_refused(data, tmp_path, pairs, named):
    with pytest.raises(InputError, match=named):
        labels_of(data, labels=coco(tmp_path, pairs))


@pytest.mark.parametrize(
    ("classes", "labels"),
    [
        (["dog", "cat"], [0, 1, 0]),
        (["dog", "cat"], ["0", 1.0, 0]),
        (None, RIGHT),
        (["dog", "cat"], [{"label": x, "confidence": 0.9} for x in (0, 1, 0)]),
        (["dog", "cat"], [[0], ["cat"], [0]]),
    ],
)
def test_fiftyone_by_its_table_or_its_whole_folder(data, tmp_path, classes, labels):
    content = {"classes": classes, "labels": dict(enumerate(labels))}
    table = write(tmp_path / "labels.json", json.dumps(content))
    assert labels_of(data, labels=table) == labels_of(tmp_path) == RIGHT


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("metadata.csv", ["file_name,label", *(f"{n}.png,{x}" for n, x in enumerate(RIGHT))]),
        (
            "metadata.jsonl",
            [json.dumps({"file_name": f"{n}.png", "class": x}) for n, x in enumerate(RIGHT)],
        ),
        ("_classes.csv", ["filename, cat, dog", "0.png, 0, 1", "1.png, 1, 0", "2.png, 0, 1"]),
    ],
)
def test_a_table_among_the_images_is_read_unasked(data, tmp_path, name, lines):
    write(data / name, lines)
    assert labels_of(data) == labels_of(tmp_path) == RIGHT
    assert labels_of(data, labels="none") is None


def test_each_split_has_its_own_table(tmp_path):
    for split, label in (("train", "cat"), ("test", "dog")):
        write(tmp_path / split / "0.png", FILE)
        write(tmp_path / split / "metadata.csv", ["file_name,label", f"0.png,{label}"])
    assert (labels_of(tmp_path), labels_of(tmp_path, split="train")) == (["dog"], ["cat"])


def test_captions_are_no_labels_unless_their_column_is_named(data):
    write(data / "metadata.csv", ["file_name,text", *(f"{n}.png,{x}" for n, x in enumerate(RIGHT))])
    assert (labels_of(data), labels_of(data, label_column="text")) == (None, RIGHT)


def test_a_table_outranks_folders_unless_it_only_numbers_them(tmp_path):
    files = ["cat/0.png", "dog/1.png", "dog/2.png"]
    for file in files:
        write(tmp_path / file, FILE)
    for given, right in (("011", ["cat", "dog", "dog"]), ("aab", ["a", "a", "b"])):
        rows = map(",".join, zip(files, given, strict=True))
        write(tmp_path / "metadata.csv", ["file_name,label", *rows])
        assert labels_of(tmp_path) == right


def test_a_table_that_lacks_an_image_names_the_way_out(data):
    write(data / "metadata.csv", ["file_name,label", "0.png,cat"])
    with pytest.raises(InputError, match=r"no label for 2 .*--labels none"):
        labels_of(data)
