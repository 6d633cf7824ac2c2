"""From `--data` to data sets, by whichever reader the layout calls for."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from attent_jax.core.buckets.listings import remembered
from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path, is_file
from attent_jax.data import arrays
from attent_jax.data.corrupted_trees import find_corrupted_folders, read_corrupted_folder
from attent_jax.data.corruptions.catalogue import (
    Corruption,
    check_known,
    plain_name,
)
from attent_jax.data.dataset import Dataset
from attent_jax.data.folders import read_folder
from attent_jax.data.labels.columns import Columns
from attent_jax.data.labels.label_files import LabelsFile
from attent_jax.data.labels.numbering import read_numbering, with_numbering
from attent_jax.data.listing import list_images, subfolders, visible_entries
from attent_jax.data.shards import tfds
from attent_jax.data.shards.finding import find_shards, read_shards
from attent_jax.data.video.clips import is_video, list_videos, read_videos

log = logging.getLogger(__name__)

# The one folder that a released archive unpacks to.
_WRAPPER = re.compile(r"imagenet[-_]?(c|r|a|sketch|v2.*)|cifar-?100?-c", re.I)
_TABLES_BESIDE_IMAGES = (
    "metadata.jsonl",
    "metadata.csv",
    "metadata.parquet",
    "_classes.csv",
    "val_annotations.txt",
)


class Labelling(NamedTuple):
    """The flags that say where the labels are, and what they mean."""

    labels: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    label_names: str | None = None
    first_label: int | None = None


def open_data(
    data: str,
    labelling: Labelling = Labelling(),
    only: Sequence[Corruption] = (),
    *,
    training: bool = False,
    fps: float | None = None,
) -> list[Dataset]:
    """Opens one data set, or for a corruption benchmark one for each corruption and severity.

    `only` picks from those, and for uncorrupted data must be among the corruptions that can be
    applied. With `training`, the default split of shards is the training one.
    """
    numbering = read_numbering(labelling.label_names, labelling.first_label)
    with remembered():
        datasets = _open(data, labelling, only, training, fps)
    if fps is not None and datasets[0].moment is None:
        raise InputError(f"--fps samples a video's frames, and {data} has no video: leave it out")
    if datasets[0].corruption is None:
        check_known(only)
    in_bucket = "gs://" in data or datasets[0].in_bucket
    numbered = {
        dataset: replace(with_numbering(dataset, numbering), in_bucket=in_bucket)
        for dataset in set(datasets)
    }
    return [numbered[dataset] for dataset in datasets]


def _open(
    data: str, labelling: Labelling, only: Sequence[Corruption], training: bool, fps: float | None
) -> list[Dataset]:
    columns = Columns(labelling.image_column, labelling.label_column)
    table = None if labelling.labels is None else LabelsFile(as_path(labelling.labels), columns)
    if data.startswith("tfds:"):
        datasets = [tfds.read_named(data.removeprefix("tfds:"), training, columns)]
    elif prepared := tfds.find_prepared(path := _unwrap(as_path(data))):
        datasets = [tfds.read_prepared(prepared, None, training, columns)]
    elif files := arrays.cifar_c_files(path):
        files = [file for file in files if plain_name(file.stem) in dict(only)] or files
        datasets = [dataset for file in files for dataset in arrays.read_cifar_c(file)]
    elif is_video(path.name) and is_file(path):
        return [read_videos(path.parent, [path.name], table, fps)]
    elif fps is not None and path.is_dir() and (videos := list_videos(path)):
        return [read_videos(path, videos, table, fps)]
    elif path.is_dir() and (in_folders := _open_folders(path, table, only)):
        if table is None and any(columns):
            raise InputError("--image-column and --label-column are for a table: give --labels")
        return in_folders
    elif shards := find_shards(path):
        datasets = [read_shards(path, shards, columns, training)]
    elif path.exists() and path.suffix.lower() == ".npz":
        datasets = [arrays.read_npz(path)]
    elif path.is_dir() and (videos := list_videos(path)):
        return [read_videos(path, videos, table, fps)]
    else:
        raise _no_data(path)
    if table is not None:
        raise InputError(f"--labels is for folders of images, and {data} is not one: leave it out")
    held = [dataset.corruption for dataset in datasets if dataset.corruption]
    return [datasets[held.index(c)] for c in _pick(data, held, only)] if held else datasets


def _no_data(path: Path) -> InputError:
    if not path.exists():
        return InputError(f"--data {path} does not exist: give a folder of images")
    if path.is_dir():
        return InputError(
            f"{path} holds no images: give a folder of images, class folders, videos or shards"
        )
    return InputError(
        f"--data {path} is a file, but no video, shard, .npz or CIFAR-C array: give a folder, and "
        "unpack an archive with `attent prepare`"
    )


def _unwrap(path: Path) -> Path:
    if path.is_dir() and len(visible_entries(path)) == 1:
        return next((sub for sub in subfolders(path) if _WRAPPER.fullmatch(sub.name)), path)
    return path


def _open_folders(
    path: Path, table: LabelsFile | None, only: Sequence[Corruption]
) -> list[Dataset]:
    if folders := find_corrupted_folders(path):
        picked = _pick(path, folders, only)
        read = {c: read_corrupted_folder(path, folders[c], c, table) for c in set(picked)}
        return [read[corruption] for corruption in picked]
    if not (files := list_images(path)):
        return []
    if video := next((x.name for x in visible_entries(path) if is_video(x.name)), None):
        log.warning(
            f"{path} holds images, so its videos, such as {video}, are left out: give --fps to "
            "read the videos instead"
        )
    # It is not read unasked, because a command that gives no --labels scores nothing.
    for beside in () if table else (path / name for name in _TABLES_BESIDE_IMAGES):
        if beside.exists():
            log.warning(f"{beside.name} is not read; if it has the labels, give --labels {beside}")
    return [read_folder(path, table, files=files)]


def _pick(
    data: object, held: Collection[Corruption], only: Sequence[Corruption]
) -> list[Corruption]:
    if missing := [corruption for corruption in only if corruption not in held]:
        listed = ", ".join(map(str, list(held)[:5])) + (", …" if len(held) > 5 else "")
        raise InputError(
            f"{data} is corrupted already and has no {missing[0]}: ask for one that it has "
            f"({listed}), or give clean images"
        )
    return list(only or held)
