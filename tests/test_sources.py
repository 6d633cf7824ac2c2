"""Each layout that `--data` takes."""

import io
import json
import shutil
import struct

import google_crc32c
import numpy as np
import pytest
import tensorflow_datasets as tfds
from array_record.python.array_record_data_source import ArrayRecordDataSource
from PIL import Image

from attent_jax.data import imagenet
from attent_jax.data.sources import open_data
from tests import samples

WNIDS = list(imagenet.class_names())
LABELS = [0, 0, 2, 10, 999]
CROPS = [samples.photo(seed, 72, 72) for seed in range(5)]
FILES = [f"{WNIDS[label]}/{n}.png" for n, label in enumerate(LABELS)]


def write_crops(folder, files=FILES):
    return samples.write_photos(folder, files, height=72, width=72)


def prepare_tfds(data_dir, dataset_name="crops", config=None, splits=("train", "test")):
    class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name = dataset_name
        VERSION = tfds.core.Version("1.0.0")
        BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=config)] if config else []

        def _info(self):
            features = {
                "image": tfds.features.Image(),
                "label": tfds.features.ClassLabel(num_classes=1000),
                "file_name": tfds.features.Text(),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, manager):
            return {s: self._generate_examples(5 if s == splits[-1] else 2) for s in splits}

        def _generate_examples(self, count):
            for n in range(count):
                file = io.BytesIO()
                Image.fromarray(CROPS[n]).save(file, "PNG")
                yield n, {"image": file.getvalue(), "label": LABELS[n], "file_name": FILES[n]}

    builder = Builder(data_dir=data_dir, file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return data_dir / builder.info.full_name


def as_tfrecord(prepared, folder):
    """The test split again, as two TFRecord shards."""

    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15) + (crc << 17) + 0xA282EAD8) % 2**32)

    source = ArrayRecordDataSource([str(next(prepared.glob("*-test.array_record*")))])
    shutil.copytree(prepared, folder, ignore=shutil.ignore_patterns("*array_record*"))
    for shard, indices in enumerate([range(2), range(2, 5)]):
        records = [checked(struct.pack("<Q", len(source[n]))) + checked(source[n]) for n in indices]
        (folder / f"crops-test.tfrecord-0000{shard}-of-00002").write_bytes(b"".join(records))
    info = json.loads((folder / "dataset_info.json").read_text()) | {"fileFormat": "tfrecord"}
    next(split for split in info["splits"] if split["name"] == "test")["shardLengths"] = ["2", "3"]
    (folder / "dataset_info.json").write_text(json.dumps(info))
    return folder


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return prepare_tfds(tmp_path_factory.mktemp("tensorflow_datasets"))


def test_the_same_crops_give_the_same_predictions_from_every_source(
    attent, imagenet_model, prepared, tmp_path, monkeypatch
):
    monkeypatch.setenv("TFDS_DATA_DIR", str(prepared.parent.parent))
    np.savez(tmp_path / "crops.npz", images=CROPS, labels=LABELS)
    write_crops(tmp_path / "tree" / "weather" / "fog" / "3")

    def answers(data, *flags):
        run = attent.adapt(data, *flags, model=imagenet_model)
        return sorted(zip(run.column("label", int), run.answers, strict=True))

    expected = answers(write_crops(tmp_path / "folder"), "--preprocess", "none")
    assert [label for label, _ in expected] == LABELS
    for data in ("tfds:crops", as_tfrecord(prepared, tmp_path / "shards"), tmp_path / "crops.npz"):
        assert answers(data, "--preprocess", "none") == expected
    for data in (tmp_path / "tree", tmp_path / "tree" / "weather" / "fog" / "3"):
        assert answers(data) == expected
    assert answers(tmp_path / "folder", "--preprocess", "paper") != expected
    assert "--preprocess none" in attent.stderr


def test_tfds_splits_and_order(prepared, monkeypatch, attent):
    monkeypatch.setenv("TFDS_DATA_DIR", str(prepared.parent.parent))
    records = tfds.builder_from_directory(prepared).as_data_source("test")
    for data in (prepared, prepared.parent, prepared.parent.parent, "tfds:crops:test"):
        [dataset] = open_data(str(data))
        names = [dataset.record(n).name for n in range(dataset.size)]
        assert names == [records[n]["file_name"].decode() for n in range(5)] != FILES
    assert open_data("tfds:crops:train")[0].size == open_data(f"tfds:{prepared}:train")[0].size == 2
    assert "train, test" in attent.refuses("inspect", "tfds:crops:validation")
    assert "pip install tensorflow && tfds build cifar10" in attent.refuses(
        "inspect", "tfds:cifar10"
    )
    assert "'999' is no class index" in attent.refuses_to_adapt(prepared)


def test_tfds_benchmarks_are_known_by_name(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    prepare_tfds(tmp_path, "cifar10_corrupted", "frosted_glass_blur_2")
    prepare_tfds(tmp_path, "imagenet2012_corrupted", "fog_5", splits=("test", "validation"))
    prepare_tfds(tmp_path, "imagenet_r")
    [cifar] = open_data("tfds:cifar10_corrupted/frosted_glass_blur_2")
    assert (cifar.corruption, cifar.origin) == (("glass_blur", 2), "released")
    [foggy] = open_data("tfds:imagenet2012_corrupted/fog_5")
    assert (foggy.corruption, foggy.origin, foggy.size) == (("fog", 5), "regenerated", 5)
    assert sum(open_data("tfds:imagenet_r")[0].class_subset) == 86135


@pytest.mark.parametrize("damage", ["flipped", "cut", "missing"])
def test_a_damaged_tfrecord_shard_is_named(attent, imagenet_model, prepared, tmp_path, damage):
    shard = as_tfrecord(prepared, tmp_path / "shards") / "crops-test.tfrecord-00001-of-00002"
    contents = bytearray(shard.read_bytes())
    contents[-10] ^= 1
    shard.write_bytes(contents[:100] if damage == "cut" else contents)
    if damage == "missing":
        shard.unlink()
    flags = (shard.parent, "--preprocess", "checkpoint")
    assert shard.name in attent.refuses_to_adapt(*flags, model=imagenet_model)


def test_a_whole_tree_runs_each_corruption_from_a_fresh_start(attent, imagenet_model, tmp_path):
    tree = tmp_path / "ImageNet-C"
    write_crops(tree / "snow/1", [f"{WNIDS[0]}/ILSVRC2012_val_0000000{n}.JPEG" for n in range(5)])
    write_crops(tree / "contrast/5")
    flags = ("--batch-size", 2, "--lr", 0.5, "--limit", 3)
    run = attent.adapt(tmp_path, *flags, model=imagenet_model, method="tent")
    described = [(s["corruption"], s["origin"], s["images"]) for s in run.result["segments"]]
    assert described == [("snow:1", "released", 3), ("contrast:5", "regenerated", 3)]
    assert run.answers[:3] == run.answers[3:]
    assert run.column("file")[0].startswith("snow/1/n")
    assert [str(d.corruption) for d in open_data(str(tree / "snow"))] == ["snow:1"]
    assert "has no fog:1" in attent.refuses_to_adapt(tree, "--corrupt", "fog:1")
    assert "has no fog:1" in attent.refuses_to_adapt(tree / "snow" / "1", "--corrupt", "fog:1")
    wrong_size = (tree, "--image-size", 96)
    assert "may not be resized" in attent.refuses_to_adapt(*wrong_size, model=imagenet_model)


def test_a_severitys_folder_is_known_from_inside_and_through_a_link(tmp_path, monkeypatch):
    folder = write_crops(tmp_path / "fog" / "4")
    (tmp_path / "today").symlink_to(folder)
    monkeypatch.chdir(folder)
    for data in (".", "../4/", "../../today"):
        assert open_data(data)[0].corruption == ("fog", 4)


def test_classes_that_are_named_like_corruptions_stay_classes(tmp_path, attent):
    [weather] = open_data(str(write_crops(tmp_path, ["fog/a.png", "snow/b.png", "sun/c.png"])))
    assert (weather.corruption, weather.label_names) == (None, ("fog", "snow", "sun"))
    assert "sun does not" in attent.refuses("inspect", write_crops(tmp_path, ["snow/1/d.png"]))


def test_cifar_c_is_mapped_by_severity_and_resized_straight(attent, tmp_path):
    folder, images = tmp_path / "CIFAR-10-C", [samples.photo(n, 32, 32) for n in range(10)]
    folder.mkdir()
    np.save(folder / "fog.npy", images)
    np.save(folder / "labels.npy", np.uint8([3, 9] * 5))
    datasets = open_data(str(folder))
    assert [dataset.corruption.severity for dataset in datasets] == [1, 2, 3, 4, 5]
    assert isinstance(datasets[0].record(0).image, np.memmap)

    run = attent.adapt(folder / "fog.npy", "--corrupt", "fog:4", "--no-shuffle", "--first-label", 0)
    assert (run.column("file"), run.column("label", int)) == (["fog.npy[6]", "fog.npy[7]"], [3, 9])
    resized = [Image.fromarray(x).resize((16, 16), Image.Resampling.BILINEAR) for x in images[6:8]]
    np.savez(tmp_path / "resized.npz", images=resized)
    assert run.answers == attent.adapt(tmp_path / "resized.npz", "--no-shuffle").answers
    for one_severity in (np.arange(10), np.uint8(3)):
        np.save(folder / "labels.npy", one_severity)
        assert "five severities" in attent.refuses_to_adapt(folder)


@pytest.mark.parametrize(
    ("arrays", "named"),
    [
        ({"images": np.zeros((2, 8, 8, 3))}, "uint8"),
        ({"images": np.zeros((2, 3, 8, 8), np.uint8)}, "height, width, 3"),
        ({"images": np.zeros((0, 8, 8, 3), np.uint8)}, "shape"),
        ({"x": CROPS, "y": LABELS}, "`images`"),
        ({"images": CROPS, "targets": LABELS}, "`labels`"),
        ({"images": CROPS, "labels": [1, 2]}, "one class index for each"),
        ({"images": CROPS, "labels": [0, 1, 2, 3, -1]}, "not class indices"),
        ({"images": CROPS, "labels": [0, 1, 2, 3, 0.5]}, "not class indices"),
        ({"images": CROPS, "labels": [0, 1, 2, 3, 12]}, "'12' is no class index"),
        ({"images": CROPS, "labels": np.array([None] * 5)}, "allow_pickle"),
    ],
)
def test_an_npz_that_could_be_misread_is_refused(attent, tmp_path, arrays, named):
    np.savez(tmp_path / "x.npz", **arrays)
    assert named in attent.refuses_to_adapt(tmp_path / "x.npz")


@pytest.mark.parametrize(("name", "total"), [("imagenet_r", 86135), ("imagenet_a", 102178)])
def test_r_and_a_are_known_by_their_folders(tmp_path, name, total):
    for index in imagenet.class_subsets()[name]:
        (tmp_path / WNIDS[index]).mkdir()
        (tmp_path / WNIDS[index] / "a.jpg").touch()
    [dataset] = open_data(str(tmp_path))
    assert (len(dataset.class_subset), sum(dataset.class_subset)) == (200, total)


def test_the_class_mask_comes_before_the_softmax(attent, imagenet_model, tmp_path):
    subset = np.array(imagenet.class_subsets()["imagenet_r"])
    files = [f"{WNIDS[index]}/a.png" for index in subset[:3]]
    run = attent.adapt(write_crops(tmp_path / "imagenet-r", files), model=imagenet_model)
    arrays = dict(np.load(imagenet_model))
    arrays["head/bias"] = np.where(np.isin(np.arange(1000), subset), arrays["head/bias"], -1e4)
    masked = samples.save_npz(tmp_path / "masked.npz", arrays)
    expected = attent.adapt(write_crops(tmp_path / "plain", files), model=masked)
    for name in ("prediction", "label", "class_name"):
        assert run.column(name) == expected.column(name)
    np.testing.assert_allclose(
        run.column("confidence", float), expected.column("confidence", float), 1e-5
    )


def test_v2s_folders_are_numbers(attent, imagenet_model, tmp_path):
    data = write_crops(
        tmp_path / "imagenetv2-matched-frequency-format-val", ["10/a.jpeg", "2/b.jpeg"]
    )
    run = attent.adapt(data, "--no-shuffle", model=imagenet_model)
    assert run.column("label", int) == [10, 2]
    assert "ImageNet-V2" in attent("inspect", data)


def test_inspect_says_what_it_understood(attent, tmp_path):
    output = attent("inspect", write_crops(tmp_path / "sketch"), "--preprocess", "paper")
    for fact in (
        "ImageNet-Sketch",
        " 5\n",
        "n01484850 = 2 great white shark",
        "to 256, centre crop 224",
    ):
        assert fact in output
    assert "fingerprint" in output
    assert "matches none" in attent("inspect", tmp_path / "sketch", "--model", samples.HF)
