"""Finding each image's mask, by its name, and the layouts that keep the two side by side."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from attent_jax.core.errors import InputError
from attent_jax.data.dataset import Dataset
from attent_jax.data.listing import list_images, subfolders, without_suffixes
from attent_jax.data.masks import CITYSCAPES, Masks, has_palette
from attent_jax.data.splits import WantedSplit, is_role_word, read_split

_LAYOUTS = [("images", "masks"), ("images", "annotations"), ("leftimg8bit", "gtfine")]
_ENDINGS = re.compile(r"_(leftImg8bit.*|gt(Fine|Coarse)_label(Train)?Ids|mask|label|seg|gt)$")
_ADE20K, _ADE20K_CLASSES = re.compile(r"ADE_(train|val)_\d+"), 150


def images_and_masks_in(root: Path) -> tuple[Path, Path] | None:
    folders = {folder.name.lower(): folder for folder in subfolders(root)}
    for images, masks in _LAYOUTS:
        if {images, masks} <= folders.keys() and list_images(folders[masks]):
            return folders[images], folders[masks]
    return None


def read_layout(
    root: Path, split: WantedSplit, read: Callable[[Path, Path, WantedSplit], Dataset]
) -> Dataset | None:
    """Has `read` open the images and the masks under `root`, if it or its splits have both."""
    if pair := images_and_masks_in(root):
        # Cityscapes' test split has masks too, but they are blank.
        if pair[1].name.lower() == "gtfine" and split == WantedSplit():
            split = WantedSplit("val" if (pair[0] / "val").is_dir() else None)
        return read(*pair, split)
    splits = (folder for folder in subfolders(root) if is_role_word(folder.name))
    if not (pairs := {x.name: pair for x in splits if (pair := images_and_masks_in(x))}):
        return None

    def read_one(names: Sequence[str]) -> Dataset:
        if len(names) > 1:
            raise InputError(f"{root} has the splits {', '.join(names)}: give --split with one")
        return read(*pairs[names[0]], WantedSplit())

    return read_split(root, pairs, split, read_one)


def mask_name(image: str) -> str:
    """Returns the name of an image's mask. It stays inside the folder that it is written to."""
    parts = [part for part in re.split(r"[/\\]", without_suffixes(image)) if part.strip(".")]
    return re.sub(r"[\x00-\x1f:]", "_", "/".join(parts)) + ".png"


def _key(name: str) -> str:
    return "/" + _ENDINGS.sub("", without_suffixes(mask_name(name)))


def pair_masks(
    images: Sequence[str], folder: Path, ignore: int | None, first_label: int | None
) -> Masks:
    """A mask has its image's name. Where two have that name, their folders must agree too."""
    files = list_images(folder) if folder.is_dir() else []
    # Cityscapes may have each mask in two numberings, which give the same classes.
    twins = {file.replace("_labelIds", "_labelTrainIds") for file in files if "_labelIds" in file}
    by_name = defaultdict(list)
    for file in set(files) - twins:
        by_name[_key(file).rpartition("/")[2]].append(file)
    owners: dict[str, str] = {}

    def mask_of(image: str) -> Path | None:
        key = _key(image)
        found = by_name[key.rpartition("/")[2]]
        found = [x for x in found if key.endswith(_key(x)) or _key(x).endswith(key)] or found
        if len(found) > 1:
            raise InputError(
                f"{folder} has {' and '.join(sorted(found)[:2])} for {image}: keep one"
            )
        if found and owners.setdefault(found[0], image) != image:
            raise InputError(
                f"the mask {folder / found[0]} fits both {owners[found[0]]} and {image}: give the "
                "masks the same folders and names as their images"
            )
        return folder / found[0] if found else None

    masks = Masks(list(map(mask_of, images)), ignore, first_label or 0)
    if not owners:
        raise InputError(
            f"{folder} is no folder with a mask for any image: give one in which the mask of "
            f"{images[0]} is {mask_name(images[0])}"
        )
    if all(re.search("_gt(Fine|Coarse)_label", file) for file in owners):
        return replace(masks, classes=len(CITYSCAPES), class_names=tuple(CITYSCAPES.values()))
    # ADE20K's own masks are grey. A run's masks of its images have a palette, and count from 0.
    is_ade20k = all(map(_ADE20K.search, owners)) and not has_palette(folder / min(owners))
    if is_ade20k and first_label is None:
        return replace(masks, first_label=1, classes=_ADE20K_CLASSES)
    return masks


def with_masks(dataset: Dataset, masks: Masks, may_lack_some: bool) -> Dataset:
    if None in masks.files and not may_lack_some:
        raise InputError(
            f"{masks.files.count(None)} of the {dataset.size} images have no mask, such as "
            f"{dataset.record(masks.files.index(None)).name}: add them, or give --accept partial"
        )
    layout = "video" if dataset.moment else "images with masks"
    return replace(dataset, layout=layout, labelled=False, label_names=None, masks=masks)
