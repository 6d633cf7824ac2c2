"""Images stored as NumPy arrays: CIFAR-C's .npy files, and an .npz of images and labels."""

import hashlib
import re
import zlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from attent_jax.core.errors import InputError, reading
from attent_jax.core.paths import is_file, local_copy
from attent_jax.core.storage import digest
from attent_jax.data.corruptions.catalogue import NAMES, SEVERITIES, Corruption, plain_name
from attent_jax.data.dataset import NO_LABEL, Dataset, Record
from attent_jax.data.splits import WantedSplit, read_split

MAX_NPZ_BYTES = 8 * 2**30  # an .npz cannot be memory-mapped
_FIX = "download or save it again"
# How a split's images may be named, and what its labels are then called.
_SPLIT_ARRAYS = {"(.+)_images": "{}_labels", "images_(.+)": "labels_{}"}
_SPLIT_ARRAYS |= {"(.+)_[xX]": "{}_y", "[xX]_(.+)": "y_{}"}


def read_npz(path: Path, wanted: WantedSplit = WantedSplit()) -> Dataset:
    """Reads `images` and `labels`, or one split of MedMNIST's `test_images` or Keras's `x_test`."""
    file = local_copy(path)
    with reading(path, _FIX), np.load(file, allow_pickle=False) as stored:
        sizes = {x.filename.removesuffix(".npy"): x.file_size for x in stored.zip.infolist()}
    splits = _splits_among(sizes)
    # Labels under another name would be silently left unused.
    if not splits or (len(sizes) > len(splits) and not any(y in sizes for _, y in splits.values())):
        raise InputError(
            f"{path} holds {', '.join(sorted(sizes.keys() - {'images'})) or 'nothing'}: save the "
            "arrays as `images` and, if there are any, `labels`"
        )

    def read(names: Sequence[str]) -> Dataset:
        if len(names) > 1:
            raise InputError(f"{path} has the splits {', '.join(names)}: name one with --split")
        if sum(sizes.get(name, 0) for name in splits[names[0]]) > MAX_NPZ_BYTES:
            raise InputError(f"{path} unpacks to over 8 GiB: save the images as files or with TFDS")
        with reading(path, _FIX), np.load(file, allow_pickle=False) as stored:
            images, labels = map(stored.get, splits[names[0]])
        dataset = _from_arrays(path, ".npz", images, labels)
        pixels = zlib.crc32(np.ascontiguousarray(images).data)
        return replace(dataset, listing=digest([dataset.listing, pixels]))

    return read_split(path, splits, wanted, read)


def _splits_among(names: Collection[str]) -> dict[str, tuple[str, str]]:
    """Returns the names of each split's images and labels."""
    if "images" in names:
        return {"": ("images", "labels")}
    return {
        found[1]: (name, labels.format(found[1]))
        for name in names
        for images, labels in _SPLIT_ARRAYS.items()
        if (found := re.fullmatch(images, name))
    }


def cifar_c_files(path: Path) -> list[Path]:
    """Returns the corruptions' files, if `path` is a CIFAR-C folder or one file of it."""
    if is_file(path) and path.suffix != ".npy":
        return []
    folder = path.parent if is_file(path) else path
    known = [folder / f"{name}.npy" for name in NAMES if is_file(folder / f"{name}.npy")]
    others = (
        sorted(set(folder.glob("*.npy")) - set(known)) if is_file(folder / "labels.npy") else []
    )
    files = known + [file for file in others if _holds_images(file)]
    return [file for file in files if file.name == path.name] if is_file(path) else files


def _holds_images(file: Path) -> bool:
    with reading(file, _FIX), file.open("rb") as stream:
        major, _ = np.lib.format.read_magic(stream)
        read_header = getattr(np.lib.format, f"read_array_header_{min(major, 2)}_0")
        return len(read_header(stream)[0]) == 4


def read_cifar_c(path: Path) -> list[Dataset]:
    """Reads one corruption's file, which holds the same images at each of the five severities."""
    labels_file = path.with_name("labels.npy")
    with reading(path, _FIX):
        images = np.load(local_copy(path), mmap_mode="r", allow_pickle=False)
        count, remainder = divmod(len(images), len(SEVERITIES))
    with reading(labels_file, "put the release's labels.npy beside the images"):
        labels = np.load(local_copy(labels_file), allow_pickle=False).ravel()
    # The release repeats its labels, which tells it from a file of one severity.
    repeated = np.array_equal(labels, np.tile(labels[:count], len(SEVERITIES)))
    if remainder or len(labels) < count or not (repeated or len(labels) == count):
        raise InputError(
            f"{path} and its labels are not the same images at five severities: download the "
            "release again, or save your own images and labels as an .npz"
        )
    datasets = []
    for severity in SEVERITIES:
        rows = slice((severity - 1) * count, severity * count)
        dataset = _from_arrays(path, "CIFAR-C", images[rows], labels[:count], rows.start)
        corruption = Corruption(plain_name(path.stem), severity)
        datasets.append(replace(dataset, corruption=corruption, origin="released", benchmark=True))
    return datasets


def _from_arrays(
    path: Path, layout: str, images: np.ndarray, labels: np.ndarray | None, first_row: int = 0
) -> Dataset:
    if images.dtype != np.uint8:
        raise InputError(f"{path} has {images.dtype} images: save them as uint8, from 0 to 255")
    if not images.size or not (images.ndim == 3 or images.shape[3:] in [(1,), (3,), (4,)]):
        raise InputError(
            f"{path} has images of shape {images.shape}: save them as (count, height, width, 3)"
        )
    if images.ndim == 3 and images.shape[-1] == 3:
        raise InputError(f"{path} seems to hold one RGB image: save it as (1, height, width, 3)")
    names = None
    if labels is not None:
        if labels.shape not in [(len(images),), (len(images), 1)]:
            raise InputError(
                f"{path} has {len(images)} images and labels of shape {labels.shape}: save one "
                "class index for each image"
            )
        if labels.dtype.kind in "US":
            texts, labels = np.unique(labels.astype(str), return_inverse=True)
            names = tuple(texts.tolist())
        if labels.dtype.kind not in "biuf" or not np.all((labels >= 0) & (labels % 1 == 0)):
            raise InputError(f"{path} has labels that are not class indices: save 0, 1, 2, …")
        labels = labels.astype(np.int64).ravel()

    def record(index: int) -> Record:
        label = NO_LABEL if labels is None else int(labels[index])
        return Record(f"{path.name}[{first_row + index}]", images[index], label)

    listing = f"{images.shape}{names}".encode() + (b"" if labels is None else labels.tobytes())
    return Dataset(
        layout,
        len(images),
        record,
        hashlib.sha256(listing).hexdigest(),
        labelled=labels is not None,
        label_names=names,
        label_count=None if labels is None or names else int(labels.max()) + 1,
        labels_in_use=None if labels is None or names else frozenset(np.unique(labels).tolist()),
    )
