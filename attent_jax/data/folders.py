"""Folders of image files: flat, by class, or with a labels file."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from attent_jax.core.errors import InputError
from attent_jax.core.paths import absolute
from attent_jax.data import imagenet
from attent_jax.data.dataset import NO_LABEL, Dataset, Numbering, Record
from attent_jax.data.labels.label_files import LabelsFile, read_labels
from attent_jax.data.labels.names import fold
from attent_jax.data.listing import list_images


def read_folder(
    root: Path,
    labels_file: LabelsFile | None = None,
    name_prefix: str = "",
    files: Sequence[str] = (),
    beside: tuple[list[str], Numbering] | None = None,
) -> Dataset:
    """Lists a folder. An image's class is in the labels file, or is its folder under `root`.

    `beside` has each file's label from the tables among the images, which outrank the folders.
    """
    files = files or list_images(root)
    if not files:
        raise InputError(f"{root} holds no images: give a folder of images or of class folders")
    layout, labels, names, numbering = "flat folder", None, None, Numbering()
    if labels_file is not None:
        beside = read_labels(labels_file, files)
    elif beside and _repeats_the_folders(beside[0], files):
        beside = None
    if beside:
        layout, (texts, numbering) = "folder with a labels file", beside
        labels, names = _number(texts)
    elif any("/" in file for file in files):
        if loose := next((file for file in files if "/" not in file), None):
            raise InputError(
                f"{root} has images both in class folders and beside them, such as {loose}: move "
                "those into their class's folder or elsewhere, or give --labels"
            )
        layout = "class folders"
        labels, names = _number(file.partition("/")[0] for file in files)

    def record(index: int) -> Record:
        label = NO_LABEL if labels is None else labels[index]
        return Record(name_prefix + files[index], root / files[index], label)

    digest = hashlib.sha256()
    for index, file in enumerate(files):
        label_name = "" if labels is None or names is None else names[labels[index]]
        digest.update(f"{file}\0{label_name}\0".encode(errors="surrogateescape"))
    dataset = Dataset(
        layout,
        len(files),
        record,
        digest.hexdigest(),
        labelled=labels is not None,
        label_names=names,
        numbering=numbering,
        numbers_are_indices=beside is not None,
        benchmark=all(imagenet.BENCHMARK_FILE.fullmatch(f.rpartition("/")[2]) for f in files),
    )
    return _as_imagenet_variant(dataset, root) if layout == "class folders" else dataset


def _repeats_the_folders(texts: Sequence[str], files: Sequence[str]) -> bool:
    """Returns whether a table only names or numbers each image's class folder."""
    pairs = {(file.partition("/")[0], text) for file, text in zip(files, texts, strict=True)}
    is_one_to_one = len(pairs) == len(dict(pairs)) == len(set(texts)) > 1
    return all("/" in file for file in files) and all(
        fold(folder) == fold(text)
        or (is_one_to_one and text.isdecimal() and not folder.isdecimal())
        for folder, text in pairs
    )


def _number(texts: Iterable[str]) -> tuple[Sequence[int], tuple[str, ...]]:
    places: dict[str, int] = {}
    return [places.setdefault(text, len(places)) for text in texts], tuple(places)


def _as_imagenet_variant(dataset: Dataset, root: Path) -> Dataset:
    """Tells R and A by their 200 folders, V2 by its 1,000, and a part of one by its name."""
    assert dataset.label_names is not None
    folders, wnids = set(dataset.label_names), list(imagenet.class_names())
    title = re.sub(r"[\W_]+", "_", absolute(root).name.lower()) + "_"
    for name, subset in imagenet.class_subsets().items():
        expected = {wnids[index] for index in subset}
        if folders == expected or (folders < expected and title.startswith(f"{name}_")):
            layout = f"ImageNet-{name[-1].upper()}"
            return replace(dataset, layout=layout, class_subset=subset, benchmark=True)
    numbers = set(map(str, range(imagenet.CLASS_COUNT)))
    if folders == numbers or (folders < numbers and re.match("imagenet_?v2", title)):
        return replace(dataset, layout="ImageNet-V2", numbers_are_indices=True, benchmark=True)
    if folders <= set(wnids) and "sketch" in title:
        return replace(dataset, layout="ImageNet-Sketch", benchmark=True)
    return dataset
