"""Finding the images, and other files, under a folder."""

import logging
import os
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from attent_jax.core.paths import REQUESTS_AT_ONCE, is_remote, resolved
from attent_jax.core.storage import UNFINISHED
from attent_jax.data.decode import looks_like_image

log = logging.getLogger(__name__)

# These are listed unopened, so a damaged one is reported and never silently left out. Some, such
# as HEIC and raw files, cannot be decoded: they are here to be refused by name.
IMAGE_SUFFIXES = frozenset(
    "jpg jpeg jpe jfif png webp tif tiff bmp gif ppm pgm avif heic heif jxl jp2 dng".split()  # noqa: SIM905
)
_VIDEO_SUFFIXES = frozenset(
    "mp4 m4v mov mkv webm avi ts mts m2ts mpg mpeg flv wmv asf ogv 3gp mxf y4m h264 h265 hevc "  # noqa: SIM905
    "264 265 mjpeg mjpg".split()
)
_CLUTTER = frozenset({"thumbs.db", "desktop.ini", "__macosx", "@eadir"})


class _Named(NamedTuple):
    """What `os.DirEntry` is for a disk, for an object in a bucket or a link that leads nowhere."""

    name: str
    is_folder: bool

    def is_dir(self) -> bool:
        return self.is_folder

    def is_file(self) -> bool:
        return not self.is_folder


Entry = os.DirEntry[str] | _Named


def _entries(folder: Path) -> list[Entry]:
    if not is_remote(folder):
        return [
            entry if _leads_somewhere(entry) else _Named(entry.name, False)
            for entry in os.scandir(folder)
        ]
    return [_Named(*entry) for entry in folder.listing().items()]  # type: ignore[attr-defined]


def _leads_somewhere(entry: os.DirEntry[str]) -> bool:
    return not entry.is_symlink() or os.path.exists(entry)  # noqa: PTH110  # never raises


def _visible(entries: list[Entry]) -> list[Entry]:
    return [e for e in entries if not e.name.startswith(".") and e.name.lower() not in _CLUTTER]


def visible_entries(folder: Path) -> list[Entry]:
    return _visible(_entries(folder))


def _is_our_output(folder: Path, entries: list[Entry]) -> bool:
    """Tells a run or an evaluation whose --out lies among the data. Its plots are no photos."""
    names = {entry.name for entry in entries}
    if UNFINISHED in names or {"result.json", "predictions.csv"} <= names:
        return True
    is_small = names <= {"grids", "cells", "statistics", "report", ".DS_Store"}
    return is_small and "grids" in names and any((folder / "grids").glob("*.json"))


def subfolders(folder: Path) -> list[Path]:
    return sorted(folder / entry.name for entry in visible_entries(folder) if entry.is_dir())


def list_images(root: Path) -> list[str]:
    return list_files(root, is_image)


def list_files(root: Path, is_wanted: Callable[[Path, Entry], bool]) -> list[str]:
    """Returns paths relative to `root`, with forward slashes, sorted by code point."""
    found: list[str] = []

    def list_folder(folder: _Folder) -> list[_Folder]:
        real, inside = resolved(folder.path), []
        if real in folder.ancestors:  # a link back up the tree
            return []
        entries = _entries(folder.path)
        for entry in (
            [] if folder.prefix and _is_our_output(folder.path, entries) else _visible(entries)
        ):
            name = folder.prefix + entry.name
            if entry.is_dir():
                path = folder.path / entry.name
                inside.append(_Folder(path, f"{name}/", folder.ancestors | {real}))
            elif is_wanted(folder.path, entry):
                # The 95 folders of ImageNet-C hold the same names, which are then stored once.
                found.append(sys.intern(name))
        return inside

    level = [_Folder(root, "", frozenset())]
    with ThreadPoolExecutor(REQUESTS_AT_ONCE if is_remote(root) else 1) as pool:
        while level:
            level = [folder for inside in pool.map(list_folder, level) for folder in inside]
    found.sort()
    return found


class _Folder(NamedTuple):
    path: Path
    prefix: str
    ancestors: frozenset[Path]


def natural_key(name: str) -> list[int | str]:
    """Sorts names as a person would, with each run of digits as one number."""
    parts = re.split(r"(\d+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def without_suffixes(name: str) -> str:
    """Returns "cat" for both a photo, "cat.png", and its corrupted copy, "cat.png.JPEG"."""
    stem, _, suffix = name.rpartition(".")
    return without_suffixes(stem) if stem and suffix.lower() in IMAGE_SUFFIXES else name


def is_video(name: str) -> bool:
    return name.rpartition(".")[2].lower() in _VIDEO_SUFFIXES and "." in name


def is_image(folder: Path, entry: Entry) -> bool:
    # A pipe would be waited on for ever, and raw Motion JPEG starts as one JPEG does.
    if not (entry.is_file() or entry.is_dir()) or is_video(entry.name):
        return False
    if entry.name.rpartition(".")[2].lower() in IMAGE_SUFFIXES:
        return True
    if not is_remote(folder) and isinstance(entry, _Named):
        log.warning("left out %s, a link that leads nowhere", folder / entry.name)
        return False
    return looks_like_image(folder / entry.name)
