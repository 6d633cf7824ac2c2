"""Prepared TensorFlow Datasets, read without TensorFlow and without the network."""

import hashlib
import os
import re
import shlex
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from attent_jax.core.errors import InputError, reading
from attent_jax.core.paths import as_path, is_remote, local_copy, plainly_named
from attent_jax.data import imagenet
from attent_jax.data.corruptions.catalogue import parse_corruption
from attent_jax.data.dataset import NO_LABEL, Dataset, Numbering, Origin, Record
from attent_jax.data.labels.columns import Columns
from attent_jax.data.shards.tfrecord import TFRecordShards
from attent_jax.data.splits import WantedSplit

_INFO, _FIX = "dataset_info.json", "copy or prepare it again"
_CIFAR_SPELLINGS = {"frosted_glass_blur": "glass_blur", "elastic": "elastic_transform"}
# The first wraps the released arrays. The second corrupts the clean photos anew, in its own way.
_CORRUPTED: dict[str, Origin] = {
    "cifar10_corrupted": "released",
    "imagenet2012_corrupted": "regenerated",
}


def find_prepared(folder: Path) -> Path | None:
    """Finds the newest version's folder, given that, its data set's or a data folder with one."""
    if (folder / _INFO).exists():  # Hugging Face's `datasets` saves one too, beside Arrow files
        return None if any(folder.glob("*.arrow")) else folder
    if not folder.is_dir():
        return None
    for pattern in ("[0-9]*.*.*", "*/[0-9]*.*.*"):
        found = [info.parent for info in folder.glob(f"{pattern}/{_INFO}")]
        found = [path for path in found if re.fullmatch(r"\d+\.\d+\.\d+", path.name)]
        if len(choices := sorted({path.parent.name for path in found})) > 1:
            raise InputError(
                f"{folder} holds several TFDS data sets or configs ({', '.join(choices[:4])}): "
                "give one of them"
            )
        if found:
            return max(found, key=lambda path: [int(part) for part in path.name.split(".")])
    return None


def read_named(spec: str, wanted: WantedSplit, columns: Columns) -> Dataset:
    """Reads NAME[/CONFIG][:SPLIT], under TFDS_DATA_DIR. NAME may also be a prepared folder."""
    name, split = [*re.split(":(?!//)", spec, maxsplit=1), ""][:2]
    data_dir = as_path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")
    path = as_path(name)
    folder = find_prepared(path if is_remote(path) else data_dir / path) or find_prepared(path)
    if folder is None:
        build = shlex.join(["tfds", "build", name, "--data_dir", str(data_dir)])
        raise InputError(
            f"tfds:{name} is not prepared in {data_dir}: set TFDS_DATA_DIR, or prepare it once, "
            f"which needs TensorFlow: pip install tensorflow && {build}"
        )
    return read_prepared(folder, wanted._replace(name=wanted.name or split or None), columns)


def read_prepared(folder: Path, wanted: WantedSplit, columns: Columns) -> Dataset:
    import tensorflow_datasets as tfds  # slow to import

    with reading(f"the TFDS folder {folder}", _FIX):
        info = tfds.builder_from_directory(plainly_named(_description(folder))).info
        splits, features = list(info.splits), dict(info.features.items())
    split = wanted.name or ("train" if wanted.training else _evaluation_split(info))
    if split not in splits:
        raise InputError(
            f"{folder} has no split {split!r}: give --split with one of {', '.join(splits)}"
        )
    image_key = _feature_key(folder, features, "image", tfds.features.Image, columns.image)
    label_key = _feature_key(folder, features, "label", tfds.features.ClassLabel, columns.label)
    if image_key is None:
        raise InputError(f"{folder} has no image feature: give a data set of images")
    read_payload = _open_shards(folder, info, split)
    # We decode the images ourselves: TFDS's pixels depend on what is installed, and it leaves CMYK.
    parser = tfds.core.example_parser.ExampleParserNp(info.features.get_serialized_info())

    def record(index: int) -> Record:
        with reading(f"record {index} of {folder}", _FIX):
            example = parser.parse_example(read_payload(index))
            label = NO_LABEL if label_key is None else int(example[label_key])
        name = os.fsdecode(example.get("file_name", f"{split}[{index}]"))
        return Record(name, bytes(example[image_key]), label)

    size = info.splits[split].num_examples
    if not size:
        raise InputError(f"the split {split!r} of {folder} is empty: name another")
    labelled = record(0).label != NO_LABEL  # a split whose labels are withheld has -1 throughout
    names = getattr(features[label_key], "names", ()) if labelled else ()
    # TFDS makes up "0", "1", … for classes that have no names.
    named = tuple(enumerate(names)) if any(x != str(n) for n, x in enumerate(names)) else ()
    chosen = "".join(f":{column}" for column in columns if column)
    dataset = Dataset(
        f"TFDS {info.full_name}, split {split}",
        size,
        record,
        hashlib.sha256(f"{info.full_name}:{split}:{size}{chosen}".encode()).hexdigest(),
        labelled=labelled,
        label_count=getattr(info.features[label_key], "num_classes", None) if labelled else None,
        numbering=Numbering(named),
        class_subset=imagenet.class_subsets().get(info.name),
        benchmark=info.name.startswith(("imagenet", "cifar")),
        in_bucket=is_remote(folder),
    )
    if info.name not in _CORRUPTED:
        return dataset
    name, _, severity = info.config_name.rpartition("_")
    corruption = parse_corruption(f"{_CIFAR_SPELLINGS.get(name, name)}:{severity}")
    return replace(dataset, corruption=corruption, origin=_CORRUPTED[info.name])


def _description(folder: Path) -> Path:
    """Gives TFDS the small files alone, on a disk. It would reach a bucket in a way of its own."""
    if not is_remote(folder):
        return folder
    small = [file for file in folder.iterdir() if file.suffix in (".json", ".txt")]
    return local_copy(folder / _INFO, beside=small).parent


def _evaluation_split(info: Any) -> str:
    # Where ImageNet's sets have both, the test split's labels are withheld.
    order = ("validation", "test") if info.name.startswith("imagenet") else ("test", "validation")
    splits = list(info.splits)
    only = splits[0] if len(splits) == 1 else order[0]
    return next((name for name in (*order, "val", "dev", "eval") if name in splits), only)


def _feature_key(
    folder: Path, features: dict, usual: str, kind: type, asked: str | None
) -> str | None:
    if asked is not None:
        if not isinstance(features.get(asked), kind):
            raise InputError(
                f"--{usual}-column {asked} is no {kind.__name__} feature of {folder}: give "
                f"one of {', '.join(features)}"
            )
        return asked
    if usual in features and (usual == "label" or isinstance(features[usual], kind)):
        return usual
    keys = [key for key, feature in features.items() if isinstance(feature, kind)]
    if len(keys) > 1:
        raise InputError(
            f"{folder} has the features {', '.join(keys)}: choose with --{usual}-column"
        )
    return keys[0] if keys else None


def _open_shards(folder: Path, info: Any, split: str) -> Callable[[int], bytes]:
    shards = [folder / name for name in info.splits[split].filenames]
    if missing := [shard for shard in shards if not shard.exists()]:
        raise InputError(f"{missing[0]} is missing: copy the split {split!r}, or name another")
    format = info.file_format.value if info.file_format else "tfrecord"
    if format == "tfrecord":
        return TFRecordShards(shards, info.splits[split].shard_lengths).__getitem__
    if format != "array_record":
        raise InputError(f"{folder} is in {format}: prepare it with --file_format array_record")

    if is_remote(folder):
        from attent_jax.data.shards.array_records import (
            ArrayRecordShards,  # pyarrow is slow to import
        )

        return ArrayRecordShards(shards, info.splits[split].shard_lengths).__getitem__
    from array_record.python.array_record_data_source import ArrayRecordDataSource

    on_disk = plainly_named(folder)
    with reading(folder, _FIX):
        source, lock = (
            ArrayRecordDataSource([str(on_disk / shard.name) for shard in shards]),
            threading.Lock(),
        )

    def read_payload(index: int) -> bytes:
        with lock:  # its readers are opened lazily and are not thread-safe
            return source[index]

    return read_payload
