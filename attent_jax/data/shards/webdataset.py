"""WebDataset's tar shards, in which KEY.jpg is an image and KEY.cls or KEY.json its label."""

import logging
import sys
import tarfile
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from attent_jax.core.errors import InputError, reading, unreadable
from attent_jax.core.paths import read_range
from attent_jax.core.schemas import parse_json
from attent_jax.data.dataset import Dataset, Numbering
from attent_jax.data.labels import tables
from attent_jax.data.labels.class_files import read_class_names
from attent_jax.data.labels.columns import Columns
from attent_jax.data.labels.names import fold
from attent_jax.data.labels.records import as_cell
from attent_jax.data.listing import IMAGE_SUFFIXES
from attent_jax.data.shards.labelling import Contents, sharded_dataset

log = logging.getLogger(__name__)

_FIX = "download or save it again, as a tar file that is not compressed"
_LABEL_PARTS = ("cls", "class", "label", "cls.txt", "label.txt")
_LONGEST_LABEL = 2**20  # bytes

Sample = dict[str, tuple[int, int]]  # each part's offset and size, by its extension


def read_webdataset(shards: Sequence[Path], columns: Columns, repeats_names: bool) -> Dataset:
    """Reads the headers and the labels. Of each image it keeps only where it lies."""
    names: list[str] = []
    texts, starts, offsets, sizes = [], [], array("q"), array("q")
    unread: set[str] = set()
    for shard in shards:
        starts.append(len(names))
        with shard.open("rb") as file:
            for key, sample in _samples(shard, file).items():
                part = _image_part(shard, key, sample, columns.image)
                names.append(f"{key}.{part}")
                offsets.append(sample[part][0])
                sizes.append(sample[part][1])
                texts.append(sys.intern(_label(f"{key} in {shard}", file, sample, columns.label)))
                unread |= sample.keys() - {part}
    if not any(texts):
        _explain_no_labels(shards[0], names, unread, columns.label)
    contents = Contents(shards, starts, names, texts, _class_names_beside(shards[0]))

    def read(index: int) -> bytes:
        return read_range(shards[contents.place_of(index)[0]], offsets[index], sizes[index])

    image_of = lambda index: partial(read, index)  # noqa: E731
    return sharded_dataset(
        "WebDataset shards", contents, image_of, repeats_names, sizes=lambda: np.array(sizes)
    )


def looks_like_shard(tar: Path) -> bool:
    """Tells a shard from an archive: it is one of a numbered series, or its images have labels."""
    with suppress(InputError), tar.open("rb") as file:
        samples = _samples(tar, file).values()
        return bool(samples) and (tar.stem[-1:].isdecimal() or all(len(x) > 1 for x in samples))
    return False


def _members(shard: Path, file: IO[bytes]) -> Iterator[tarfile.TarInfo]:
    with reading(shard, _FIX), tarfile.open(fileobj=file, mode="r:") as tar:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
            yield member
        file.seek(tar.offset)
    # At a header that is damaged or cut off, tarfile stops as it does at the end.
    if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise unreadable(shard, "it is damaged or cut short", _FIX)


def _samples(shard: Path, file: IO[bytes]) -> dict[str, Sample]:
    samples: dict[str, Sample] = defaultdict(dict)
    for member in _members(shard, file):
        folder, slash, name = member.name.removeprefix("./").rpartition("/")
        stem, dot, part = name.partition(".")
        if member.isdir() or not (stem and dot) or stem.startswith("__"):
            continue
        sample = samples[folder + slash + stem]
        if part in sample or not member.isfile() or member.issparse():
            raise unreadable(shard, f"{member.name} is there twice, or is no plain file", _FIX)
        sample[part] = (member.offset_data, member.size)
    # A README is no sample. A label without its image is one, and is refused.
    return {key: x for key, x in samples.items() if _image_parts(x) or x.keys() & set(_LABEL_PARTS)}


def _image_parts(sample: Sample) -> list[str]:
    return [part for part in sample if part.rpartition(".")[2].lower() in IMAGE_SUFFIXES]


def _image_part(shard: Path, key: str, sample: Sample, asked: str | None) -> str:
    parts = _image_parts(sample) if asked is None else [asked] * (asked in sample)
    if len(parts) != 1:
        raise InputError(
            f"{key} in {shard} has the parts {', '.join(sample)}, and must have one image: mend "
            "the shard, or name the images' extension with --image-column"
        )
    return parts[0]


def _label(source: str, file: IO[bytes], sample: Sample, asked: str | None) -> str:
    def read(part: str) -> bytes:
        file.seek(sample[part][0])
        return file.read(min(sample[part][1], _LONGEST_LABEL))

    if part := next((x for x in ([asked] if asked else _LABEL_PARTS) if x in sample), None):
        with reading(source, "write labels in UTF-8"):
            return read(part).decode("utf-8-sig").strip()
    fields = parse_json(read("json"), source, _FIX) if "json" in sample else {}
    keys = [key for key in fields if tables.is_class_title(fold(key)) and key != "name"]
    if asked is None and len(keys) > 1 and "label" not in keys:
        raise InputError(f"{source} has labels in {', '.join(keys)}: name one with --label-column")
    return as_cell(fields.get(asked or (keys[0] if len(keys) == 1 else "label")))


def _explain_no_labels(
    shard: Path, names: Sequence[str], unread: set[str], asked: str | None
) -> None:
    parts = ", ".join(sorted(unread)[:6])
    if asked is not None:
        raise InputError(
            f"--label-column {asked} is not in {shard}: give an extension ({parts}) or a JSON key"
        )
    if not unread and len({name.rpartition("/")[0] for name in names}) > 1:
        raise InputError(
            f"{shard} is an archive of folders, and no WebDataset shard: unpack it with "
            "`attent prepare` or tar"
        )
    if unread:
        log.warning(
            f"{shard} is read without labels; if its {parts} parts have them, give --label-column"
        )


def _class_names_beside(shard: Path) -> Numbering:
    """Reads the list that CLIP Benchmark's sets keep beside their splits."""
    for file in (folder / "classnames.txt" for folder in (shard.parent, shard.parent.parent)):
        if file.exists():
            return Numbering(tuple(enumerate(read_class_names(file))))
    return Numbering()
