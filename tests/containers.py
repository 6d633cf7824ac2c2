"""One labelled set in each container that people have. Nothing here uses the project's readers.

A writer takes a folder, PNG files, their labels as places in `names`, and returns `adapt`'s flags.
"""

import io
import json
import shutil
import struct
import tarfile

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from safetensors.numpy import save_file

from tests import samples

NAMES = "ant bee cat dog eel fox gnu hen ibis jay kiwi lynx".split()  # the tiny model's
WRITERS = {}


def writer(function):
    WRITERS[function.__name__] = function
    return function


def encoded(pixels, format="PNG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def photos(count):
    return [encoded(samples.photo(seed, 16, 16)) for seed in range(count)]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = "\n".join(content) if isinstance(content, list) else content
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def model_like(folder, source=samples.HF, tensors=None, processor=None, **config):
    """A copy of a tiny model, with other arrays or other fields in its configs."""
    shutil.copytree(source, folder)
    for name, fields in (("config.json", config), ("preprocessor_config.json", processor)):
        if fields:
            write(folder / name, json.dumps(json.loads((folder / name).read_text()) | fields))
    if tensors:
        save_file(tensors, folder / "model.safetensors")
    return folder


def flat(folder, files):
    for number, file in enumerate(files, 1):
        write(folder / "data" / f"{number}.png", file)
    return folder / "data"


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


def write_parquet(path, files, columns, names=None, rows_a_group=5):
    images = [{"bytes": file, "path": None} for file in files]
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    features = {title: {"_type": "ClassLabel", "names": names} for title in columns if names}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({"img": pa.array(images, kind), **columns}, metadata=metadata)
    pq.write_table(table, path, row_group_size=rows_a_group)
    return path


@writer
def class_folders(folder, files, labels, names):
    for number, (file, label) in enumerate(zip(files, labels, strict=True)):
        write(folder / names[label] / f"{number}.png", file)
    return [folder]


def _table(name, spell):
    def write_table(folder, files, labels, names):
        rows = [(n, label, names[label]) for n, label in enumerate(labels, 1)][::-1]
        return [flat(folder, files), "--labels", write(folder / name, spell(rows, names))]

    WRITERS[name] = write_table


def _upload(n):
    return f"/data/upload/3/0a1b2c{n:02x}-{n}.png"


def _task(n, name):
    return {
        "data": {"image": _upload(n)},
        "annotations": [{"result": [{"value": {"choices": [name]}}]}],
    }


_table("plain.csv", lambda rows, _: [f"{n}.png,{name}" for n, _, name in rows])
_table(
    "both.csv",
    lambda rows, _: ["file;label;class name", *(f"{n}.png;{x};{name}" for n, x, name in rows)],
)
_table(
    "val_annotations.txt", lambda rows, _: [f"{n}.png\t{name}\t0\t{n}\t9\t9" for n, _, name in rows]
)
_table(
    "metadata.jsonl",
    lambda rows, _: [json.dumps({"file_name": f"{n}.png", "label": name}) for n, _, name in rows],
)
_table("by_file.json", lambda rows, _: json.dumps({f"{n}.png": name for n, _, name in rows}))
_table("label_studio.json", lambda rows, _: json.dumps([_task(n, name) for n, _, name in rows]))
_table(
    "label_studio.csv",
    lambda rows, _: (
        ["annotation_id,animal,id,image,lead_time"]
        + [
            f"{task + 7},{name},{task},{_upload(n)},2.5"
            for task, (n, _, name) in enumerate(rows, 1)
        ]
    ),
)
_table(
    "_classes.csv",
    lambda rows, names: (
        [", ".join(["filename", *names])]
        + [", ".join([f"{n}.png", *(str(int(x == name)) for x in names)]) for n, _, name in rows]
    ),
)


@writer
def numbers_from_one(folder, files, labels, names):
    table = write(folder / "labels.txt", [f"{n}.png {x + 1}" for n, x in enumerate(labels, 1)])
    listed = write(folder / "names.json", json.dumps(dict(enumerate(names, 1))))
    return [flat(folder, files), "--labels", table, "--label-names", listed]


@writer
def npz(folder, files, labels, names):
    listed = write(folder / "names.txt", names)
    images = [np.asarray(Image.open(io.BytesIO(file))) for file in files]
    np.savez(folder / "data.npz", images=images, labels=labels)
    return [folder / "data.npz", "--label-names", listed, "--first-label", 0]


@writer
def parquet(folder, files, labels, names):
    for n, part in enumerate([slice(7), slice(7, None)]):
        write_parquet(
            folder / f"test-{n:05}-of-00002.parquet", files[part], {"label": labels[part]}, names
        )
    return [folder]


@writer
def parquet_of_names(folder, files, labels, names):
    return [write_parquet(folder / "all.parquet", files, {"class": [names[x] for x in labels]})]


@writer
def webdataset(folder, files, labels, names):
    members = []
    for n, (file, label) in enumerate(zip(files, labels, strict=True)):
        members += [(f"{n:04}.cls", b"%d\n" % label), (f"{n:04}.png", file)]
    write_tar(folder / "test" / "0.tar", members[:14])
    write_tar(folder / "test" / "1.tar", members[14:])
    write(folder / "classnames.txt", names)
    return [folder]


@writer
def webdataset_of_json(folder, files, labels, names):
    members = [
        (f"x/{n}.json", json.dumps({"label": names[x]}).encode()) for n, x in enumerate(labels)
    ]
    write_tar(
        folder / "shard-0.tar", members + [(f"x/{n}.png", file) for n, file in enumerate(files)]
    )
    return [folder / "shard-*.tar"]


def _field(number, content):
    length, size = b"", len(content)
    while size >= 128:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def _checked(data):
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15) + (crc << 17) + 0xA282EAD8) % 2**32)


@writer
def tfds(folder, files, labels, names):
    records = b""
    for file, label in zip(files, labels, strict=True):
        values = {
            b"image": _field(1, _field(1, file)),
            b"label": _field(3, _field(1, bytes([label]))),
        }
        example = _field(
            1, b"".join(_field(1, _field(1, k) + _field(2, x)) for k, x in values.items())
        )
        records += _checked(struct.pack("<Q", len(example))) + _checked(example)
    write(folder / "zoo-test.tfrecord-00000-of-00001", records)
    write(folder / "label.labels.txt", names)
    split = {"name": "test", "shardLengths": [str(len(files))]}
    info = {"name": "zoo", "version": "1.0.0", "fileFormat": "tfrecord", "splits": [split]}
    write(folder / "dataset_info.json", json.dumps(info))

    def feature(kind, **fields):
        return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", **fields}

    image = feature(
        "image_feature.Image", image={"shape": {"dimensions": [-1, -1, 3]}, "dtype": "uint8"}
    )
    label = feature("class_label_feature.ClassLabel", classLabel={"numClasses": len(names)})
    both = {"features": {"image": image, "label": label}}
    write(
        folder / "features.json",
        json.dumps(feature("features_dict.FeaturesDict", featuresDict=both)),
    )
    return [folder]
