"""Folders in ImageNet-C's layout, of any corruptions: <corruption>/<severity>/<class>/<image>."""

import re
from dataclasses import replace
from pathlib import Path

from attent_jax.core.errors import DoubtError, InputError
from attent_jax.core.paths import absolute, resolved
from attent_jax.core.schemas import read_json, schema
from attent_jax.data.corruptions.catalogue import NAMES, SEVERITIES, Corruption, plain_name
from attent_jax.data.dataset import Dataset, Numbering, Origin
from attent_jax.data.folders import read_folder
from attent_jax.data.labels.label_files import LabelsFile
from attent_jax.data.labels.names import WNID
from attent_jax.data.listing import list_images, subfolders

# `attent corrupt` leaves this in each severity's folder.
REGENERATED_MARK = "regenerated.json"
_MARK = schema(
    corruption=str,
    severity=int,
    class_subset=list[int] | None,
    numbering=tuple[list[tuple[int, str]], int | None, bool],
)
_SEVERITY = re.compile(r"(?:s|sev|severity|level)?[ _-]?(\d{1,2})", re.I)
# Each released archive holds one of these groups, and some people keep them as folders.
_GROUPS = ("noise", "blur", "weather", "digital", "extra")


def find_corrupted_folders(path: Path) -> dict[Corruption, Path]:
    """Finds the folders in a tree, a corruption's folder or a severity's, in the standard order."""
    # Either the name that a link has or the name that it leads to may tell the corruption.
    for spelling in (absolute(path), resolved(path)):
        if corruption := _named_by(spelling):
            return {corruption: path}
    if (path / REGENERATED_MARK).exists():
        mark = _read_mark(path)
        return {Corruption(mark["corruption"], mark["severity"]): path}

    own = resolved(path).name if plain_name(resolved(path).name) in NAMES else absolute(path).name
    if plain_name(own) in NAMES or _has_severities_of_imagenet(path):
        parents = {path: own}
    else:
        inside = subfolders(path)
        inside += [sub for x in inside if x.name.lower() in _GROUPS for sub in subfolders(x)]
        parents = {folder: _name_of(folder) for folder in inside}
    found: dict[Corruption, Path] = {}
    for parent, name in parents.items():
        for severity, folder in _severities(parent):
            corruption = Corruption(plain_name(name), severity)
            if (
                resolved(found.setdefault(corruption, folder)) != resolved(folder)
                and corruption.name in NAMES
            ):
                raise InputError(
                    f"{found[corruption]} and {folder} are both {corruption}: remove one"
                )
    if path not in parents and not _is_a_tree(path, found):
        return {}
    places = {name: place for place, name in enumerate(NAMES)}
    return {c: found[c] for c in sorted(found, key=lambda c: (places.get(c.name, len(NAMES)), c))}


def _name_of(folder: Path) -> str:
    is_known = plain_name(folder.name) in NAMES or plain_name(resolved(folder).name) not in NAMES
    return folder.name if is_known else resolved(folder).name


def _severities(parent: Path) -> list[tuple[int, Path]]:
    named = ((_SEVERITY.fullmatch(folder.name), folder) for folder in subfolders(parent))
    return [(int(number[1]), folder) for number, folder in named if number]


def _has_severities_of_imagenet(path: Path) -> bool:
    """Tells one corruption's folder, of any name, from class folders that are numbered."""
    folders = [folder for _, folder in _severities(path)]
    if not folders or len(folders) < len(subfolders(path)):
        return False
    return all(any(WNID.fullmatch(sub.name) for sub in subfolders(x)) for x in folders)


def _is_a_tree(path: Path, found: dict[Corruption, Path]) -> bool:
    """Tells corruptions from classes, whose folders may hold numbered folders too."""
    known = [
        folder
        for corruption, folder in found.items()
        if corruption.name in NAMES and corruption.severity in SEVERITIES
    ]
    tops = {folder.parts[len(path.parts)] for folder in found.values()}
    strangers = (
        [
            sub
            for sub in subfolders(path)
            if sub.name.lower() not in NAMES and sub.name not in tops and list_images(sub)
        ]
        if found
        else []
    )
    if not known:  # then every folder must show the same classes, as copies of one set do
        classes = {frozenset(sub.name for sub in subfolders(x)) for x in found.values()}
        names = classes.pop() if len(classes) == 1 else frozenset()
        are_classes = len(names) > 1 and (len(found) > 1 and not strangers)
        return are_classes or any(map(WNID.fullmatch, names))
    for folder in known if strangers else ():
        if not (subfolders(folder) or (folder / REGENERATED_MARK).exists()):
            raise InputError(
                f"{folder} looks like a part of ImageNet-C and {strangers[0]} does not: give "
                "that folder alone, or if these are your classes, rename it"
            )
    return True


def refuse_others(folder: Path, found: set[Path]) -> None:
    """Refuses images under `folder` that are in none of the folders that were `found`."""
    above = {parent for each in found for parent in each.parents}
    for sub in subfolders(folder) if folder not in found else ():
        if sub in above:
            refuse_others(sub, found)
        elif sub not in found and list_images(sub):
            raise DoubtError(
                f"{sub} holds images, and is no <corruption>/<severity> as the other folders are: "
                "rename it, or give --accept partial to leave it out",
                accept="partial",
            )


def _named_by(folder: Path) -> Corruption | None:
    name, severity = folder.parent.name.lower(), folder.name
    is_one = name in NAMES and severity in map(str, SEVERITIES)
    return Corruption(name, int(severity)) if is_one else None


def _read_mark(folder: Path) -> dict:
    return read_json(folder / REGENERATED_MARK, "run `attent corrupt` again", _MARK)


def read_corrupted_folder(
    root: Path, folder: Path, corruption: Corruption, labels_file: LabelsFile | None
) -> Dataset:
    prefix = "" if folder == root else "/".join([*folder.parts[len(root.parts) :], ""])
    dataset = read_folder(folder, labels_file, prefix)
    # The release keeps ImageNet's file names, so a folder with others was made by someone else.
    is_release = dataset.benchmark and not (folder / REGENERATED_MARK).exists()
    origin: Origin = "released" if is_release else "regenerated"
    layout = "ImageNet-C" if corruption.name in NAMES else "tree of corruptions"
    dataset = replace(dataset, layout=layout, benchmark=True)
    dataset = replace(dataset, corruption=corruption, origin=origin)
    if not (folder / REGENERATED_MARK).exists():
        return dataset
    mark = _read_mark(folder)
    names, first, is_given = mark.get("numbering", Numbering())
    kept = Numbering(tuple((number, name) for number, name in names), first, is_given)
    return replace(
        dataset,
        numbering=dataset.numbering if labels_file else kept,
        made_frost=mark["made_frost"],
        class_subset=mark["class_subset"] and tuple(mark["class_subset"]),
        numbers_are_indices=mark["numbers_are_indices"],
        was_cropped=mark["preprocessing"] != "none",
        was_rotated=mark["exif_applied"],
    )
