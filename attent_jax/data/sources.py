"""From `--data` to data sets, by whichever reader the layout calls for."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from attent_jax.core.buckets.listings import remembered
from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path, is_file, resolved
from attent_jax.data import arrays
from attent_jax.data.corrupted_trees import (
    find_corrupted_folders,
    read_corrupted_folder,
    refuse_others,
)
from attent_jax.data.corruptions.catalogue import Corruption, check_known, plain_name
from attent_jax.data.dataset import Dataset, Numbering
from attent_jax.data.directories import Request, read_directory, read_videos
from attent_jax.data.labels.beside import NO_TABLE
from attent_jax.data.labels.columns import Columns
from attent_jax.data.labels.label_files import LabelsFile
from attent_jax.data.labels.numbering import read_numbering, with_numbering
from attent_jax.data.listing import is_video, subfolders, visible_entries
from attent_jax.data.mask_folders import pair_masks, read_layout, with_masks
from attent_jax.data.shards import tfds
from attent_jax.data.shards.finding import read_shards, shards_named
from attent_jax.data.splits import WantedSplit

# The one folder that a released archive unpacks to.
_WRAPPER = re.compile(r"imagenet[-_]?(c|r|a|sketch|v2.*)|cifar-?100?-c", re.I)


class Labelling(NamedTuple):
    """The flags that say which images to read, where their labels are, and what those mean."""

    labels: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    label_names: str | None = None
    first_label: int | None = None
    split: str | None = None
    accept: str | None = None
    masks: str | None = None
    ignore: int | None = None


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
    applied. With `training`, the default split is the training one.
    """
    numbering = read_numbering(labelling.label_names, labelling.first_label)
    columns, labels = Columns(labelling.image_column, labelling.label_column), labelling.labels
    request = Request(
        table=None if labels in (None, NO_TABLE) else LabelsFile(as_path(str(labels)), columns),
        reads_tables_beside=labels is None,
        columns=columns,
        split=WantedSplit(labelling.split, training),
        accepted=(labelling.accept or "").split(),
        fps=fps,
    )
    with remembered():
        datasets = _open_with_masks(data, request, only, labelling) or _open(data, request, only)
    if datasets[0].masks:  # which have their own numbering
        numbering = Numbering()
    elif labelling.ignore is not None:
        raise InputError(f"--ignore is a value in masks, and {data} has none: give --masks")
    if fps is not None and datasets[0].moment is None:
        raise InputError(f"--fps samples a video's frames, and {data} has no video: leave it out")
    if datasets[0].corruption is None:
        check_known(only)
    details: dict[str, Any] = {
        "in_bucket": "gs://" in data or datasets[0].in_bucket,
        "takes_closest_class": "closest-class" in request.accepted,
    }
    numbered = {x: replace(with_numbering(x, numbering), **details) for x in set(datasets)}
    return [numbered[dataset] for dataset in datasets]


def _open_with_masks(
    data: str, request: Request, only: Sequence[Corruption], labelling: Labelling
) -> list[Dataset]:
    """Returns nothing for data that has no masks."""
    given = None if labelling.masks is None else as_path(labelling.masks)
    if given and (request.table or labelling.label_names):
        raise InputError("--masks label each pixel: leave --labels and --label-names out")

    def paired(dataset: Dataset, folder: Path) -> Dataset:
        names = [dataset.record(index).name for index in range(dataset.size)]
        masks = pair_masks(names, folder, labelling.ignore, labelling.first_label)
        return with_masks(dataset, masks, "partial" in request.accepted)

    def read(images: Path, masks: Path, split: WantedSplit) -> Dataset:
        plain = request._replace(split=split, reads_tables_beside=False)
        return paired(read_directory(images, plain), given or masks)

    is_folder = not data.startswith("tfds:") and (root := as_path(data)).is_dir()
    if is_folder and not request.table and (found := read_layout(root, request.split, read)):
        return [found]
    if given and is_folder and resolved(given).is_relative_to(resolved(root)):
        raise InputError(f"--masks {given} lie among the images of --data: give the two apart")
    return [paired(each, given) for each in _open(data, request, only)] if given else []


def _open(data: str, request: Request, only: Sequence[Corruption]) -> list[Dataset]:
    columns, split = request.columns, request.split
    if data.startswith("tfds:"):
        datasets = [tfds.read_named(data.removeprefix("tfds:"), split, columns)]
    elif prepared := tfds.find_prepared(path := _unwrap(as_path(data))):
        datasets = [tfds.read_prepared(prepared, split, columns)]
    elif files := arrays.cifar_c_files(path):
        files = [file for file in files if plain_name(file.stem) in dict(only)] or files
        datasets = [dataset for file in files for dataset in arrays.read_cifar_c(file)]
    elif is_video(path.name) and is_file(path):
        return [read_videos(path.parent, [path.name], request)]
    elif path.is_dir():
        return _open_tree(path, request, only) or [read_directory(path, request)]
    elif shards := shards_named(path):
        datasets = [read_shards(path, shards, columns, split, request.accepted)]
    elif path.exists() and path.suffix.lower() == ".npz":
        datasets = [arrays.read_npz(path, split)]
    else:
        raise _no_data(path)
    if request.table is not None:
        raise InputError(f"--labels is for folders of images, and {data} is not one: leave it out")
    held = [dataset.corruption for dataset in datasets if dataset.corruption]
    return [datasets[held.index(c)] for c in _pick(data, held, only)] if held else datasets


def _no_data(path: Path) -> InputError:
    if not path.exists():
        return InputError(f"--data {path} does not exist: give a folder of images")
    return InputError(
        f"--data {path} is a file, but no video, shard, .npz or CIFAR-C array: give a folder, and "
        "unpack an archive with `attent prepare`"
    )


def _unwrap(path: Path) -> Path:
    if path.is_dir() and len(visible_entries(path)) == 1:
        return next((sub for sub in subfolders(path) if _WRAPPER.fullmatch(sub.name)), path)
    return path


def _open_tree(path: Path, request: Request, only: Sequence[Corruption]) -> list[Dataset]:
    """Returns nothing for a folder that is no tree of corruptions, and no part of one."""
    if request.fps is not None or not (folders := find_corrupted_folders(path)):
        return []
    if not only and "partial" not in request.accepted:
        refuse_others(path, set(folders.values()))
    if request.table is None and any(request.columns):
        raise InputError("--image-column and --label-column are for a table: give --labels")
    picked = _pick(path, folders, only)
    read = {c: read_corrupted_folder(path, folders[c], c, request.table) for c in set(picked)}
    return [read[corruption] for corruption in picked]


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
