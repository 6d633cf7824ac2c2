"""Shards as people have them: with repeated keys, with other files beside them, or incomplete."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from attent_jax import InputError
from attent_jax.data.sources import Labelling, open_data
from tests.containers import NAMES, photos, write, write_parquet, write_tar

FILES = photos(4)


def opened(path, **flags):
    [dataset] = open_data(str(path), Labelling(**flags))
    return dataset


def names_in(dataset):
    return [dataset.record(index).name for index in range(dataset.size)]


def contents_of(dataset):
    records = map(dataset.record, range(dataset.size))
    return [(x.image(), dict(dataset.numbering.names).get(x.label)) for x in records]


def tar_of(path, keys):
    members = [[(f"{key}.cls", b"1"), (f"{key}.png", FILES[0])] for key in keys]
    return write_tar(path, [member for pair in members for member in pair])


def test_keys_that_repeat_get_their_shards_name(tmp_path):
    tar_of(tmp_path / "0.tar", "ab")
    tar_of(tmp_path / "1.tar", "cd")
    assert names_in(opened(tmp_path)) == ["a.png", "b.png", "c.png", "d.png"]
    tar_of(tmp_path / "1.tar", "ad")
    assert names_in(opened(tmp_path)) == [
        "0.tar/a.png",
        "0.tar/b.png",
        "1.tar/a.png",
        "1.tar/d.png",
    ]
    assert names_in(opened(tmp_path, accept="repeated-names"))[::2] == ["a.png", "a.png"]


def test_paths_that_repeat_within_a_parquet_shard_get_their_index(tmp_path):
    images = [{"bytes": file, "path": "IMG.JPG"} for file in FILES[:2]]
    pq.write_table(pa.table({"image": images}), tmp_path / "x.parquet")
    assert names_in(opened(tmp_path)) == ["x.parquet/0/IMG.JPG", "x.parquet/1/IMG.JPG"]


def test_tables_and_pictures_beside_shards_are_not_the_data(tmp_path):
    tar_of(tmp_path / "tars/00000.tar", "abc")
    write_parquet(tmp_path / "parquet/data/test-0.parquet", FILES, {"label": [0] * 4})
    for folder in (tmp_path / "tars", tmp_path / "parquet"):
        alone = opened(folder).fingerprint
        pq.write_table(pa.table({"key": ["a"]}), folder / "00000.parquet")
        write(folder / "examples.png", FILES[0])
        write(folder / "assets/banner.png", FILES[1])
        assert opened(folder).fingerprint == alone


def test_an_archive_beside_its_photos_is_not_the_data(tmp_path):
    for number, file in enumerate(FILES[:2]):
        write(tmp_path / f"{number}.png", file)
    write_tar(tmp_path / "backup.tar", [(f"{n}.png", file) for n, file in enumerate(FILES)])
    assert names_in(opened(tmp_path)) == ["0.png", "1.png"]


def test_as_many_photos_as_the_shards_hold_are_a_doubt(tmp_path):
    write_parquet(tmp_path / "x.parquet", FILES[:1], {})
    write(tmp_path / "0.png", FILES[0])
    with pytest.raises(InputError, match="both images and shards"):
        opened(tmp_path)
    assert names_in(opened(tmp_path, accept="images")) == ["0.png"]


@pytest.mark.parametrize("name", ["test-{:05}-of-00003.tar", "shard-{:06}.tar"])
def test_missing_shards_are_refused(tmp_path, name):
    first = tar_of(tmp_path / name.format(0), "a")
    tar_of(tmp_path / name.format(2), "b")
    for data in (tmp_path, tmp_path / "*.tar"):
        with pytest.raises(InputError, match=r"only 2 of the 3 shards.*--accept partial"):
            opened(data)
    assert (opened(tmp_path, accept="partial").size, opened(first).size) == (2, 1)
    tar_of(tmp_path / name.format(1), "c")
    assert (opened(tmp_path).size, opened(tmp_path / "*0002*").size) == (3, 1)


def save_to_disk(folder, labels, new_writer):
    table = pq.read_table(write_parquet(folder / "x.parquet", FILES, {"label": labels}, NAMES))
    (folder / "x.parquet").unlink()
    write(folder / "dataset_info.json", json.dumps({"features": {}}))
    parts = {"data-00000-of-00002": table[:3], "data-00001-of-00002": table[3:], "cache-1f": table}
    for name, part in parts.items():
        with new_writer(str(folder / f"{name}.arrow"), table.schema) as writer:
            writer.write_table(part, max_chunksize=2)


@pytest.mark.parametrize("new_writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_a_data_set_that_was_saved_to_disk_alone_or_with_splits(tmp_path, new_writer):
    save_to_disk(tmp_path / "train", [0] * 4, new_writer)
    save_to_disk(tmp_path / "test", [3, 2, 1, 0], new_writer)
    expected = list(zip(FILES, ["dog", "cat", "bee", "ant"], strict=True))
    assert contents_of(opened(tmp_path / "test")) == contents_of(opened(tmp_path)) == expected
    assert opened(tmp_path).fingerprint != opened(tmp_path, split="train").fingerprint
    shard = tmp_path / "test/data-00001-of-00002.arrow"
    write(shard, shard.read_bytes()[:-200])
    with pytest.raises(InputError, match="save it again"):
        opened(tmp_path)
