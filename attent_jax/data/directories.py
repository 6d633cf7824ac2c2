"""What a folder holds: images, videos or shards, in splits or not, and any tables of labels."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from attent_jax.core.errors import DoubtError, InputError
from attent_jax.data.dataset import Dataset
from attent_jax.data.folders import read_folder
from attent_jax.data.labels.beside import is_table, labels_beside
from attent_jax.data.labels.columns import Columns
from attent_jax.data.labels.label_files import LabelsFile
from attent_jax.data.listing import Entry, is_image, is_video, list_files
from attent_jax.data.shards.finding import is_shard, is_tar, read_shards, without_tables
from attent_jax.data.shards.webdataset import looks_like_shard
from attent_jax.data.split_folders import read_split_folder
from attent_jax.data.splits import WantedSplit
from attent_jax.data.video.clips import frames_of

_FEW_PICTURES = 32  # so many may illustrate the README of a set of shards


class Request(NamedTuple):
    """What the flags ask of a reader."""

    table: LabelsFile | None
    reads_tables_beside: bool
    columns: Columns
    split: WantedSplit
    accepted: Collection[str]  # the values of `--accept`
    fps: float | None


def read_directory(root: Path, request: Request) -> Dataset:
    found = list_files(root, _is_of_use)
    tables, videos, shards, images = (list[str]() for _ in range(4))
    for file in found:
        name = file.rpartition("/")[2]
        kinds = ((is_table, tables), (is_video, videos), (is_shard, shards))
        next((files for is_kind, files in kinds if is_kind(name)), images).append(file)

    if videos and request.fps is not None:
        return read_videos(root, videos, request, tables)
    if images and "images" in request.accepted:
        return _read_files(root, images, request, tables)
    paths = without_tables([root / shard for shard in shards])
    if paths and (dataset := _shards_if_meant(root, paths, len(images), request)):
        return dataset
    if not images:
        if not videos:
            raise InputError(
                f"{root} holds no images: give a folder of images, class folders, videos or shards"
            )
        return read_videos(root, videos, request, tables)
    if videos:
        raise _two_kinds(root, f"videos, such as {videos[0]}", "--fps N for the videos")
    return _read_files(root, images, request, tables)


def read_videos(
    root: Path, files: Sequence[str], request: Request, tables: Sequence[str] = ()
) -> Dataset:
    whole = _read_files(root, files, request, tables)
    return frames_of(whole, request.fps, plain="plain-video" in request.accepted)


def _is_of_use(folder: Path, entry: Entry) -> bool:
    is_named = is_table(entry.name) or is_video(entry.name) or is_shard(entry.name)
    return entry.is_file() if is_named else is_image(folder, entry)


def _shards_if_meant(
    root: Path, shards: Sequence[Path], pictures: int, request: Request
) -> Dataset | None:
    """Returns None if the pictures beside the shards are the data, and those only its archives."""
    plain = [shard for shard in shards if not shard.name.lower().endswith("gz")]
    are_tars, asked = all(map(is_tar, shards)), (request.columns, request.split, request.accepted)
    if request.table and not pictures:
        raise InputError(f"--labels is for folders of images, and {root} has shards: leave it out")
    may_illustrate = pictures <= _FEW_PICTURES and not request.table
    if not pictures or (may_illustrate and (not are_tars or any(map(looks_like_shard, plain)))):
        dataset = read_shards(root, plain or shards, *asked)
        if dataset.size > pictures:
            return dataset
    if are_tars:
        return None
    pattern = shards[0].with_name(f"*{shards[0].suffix}")
    raise _two_kinds(root, f"shards, such as {shards[0].name}", f"--data '{pattern}' for those")


def _two_kinds(root: Path, others: str, fix: str) -> DoubtError:
    return DoubtError(
        f"{root} holds both images and {others}: give {fix}, or --accept images for the images",
        accept="images",
    )


def _read_files(
    root: Path, files: Sequence[str], request: Request, tables: Sequence[str]
) -> Dataset:
    def read(prefix: str, own: Sequence[str]) -> Dataset:
        folder, beside = root / prefix if prefix else root, None
        if request.reads_tables_beside:
            inside = [table.removeprefix(prefix) for table in tables if table.startswith(prefix)]
            beside = labels_beside(folder, inside, own, request.columns)
        if any(request.columns) and not (request.table or beside):
            raise InputError("--image-column and --label-column are for a table: give --labels")
        return read_folder(folder, request.table, prefix, own, beside)

    # A table at the top gives the classes, so that no folder is taken for one.
    at_the_top = request.reads_tables_beside and any("/" not in table for table in tables)
    return read_split_folder(root, files, request.split, bool(request.table or at_the_top), read)
