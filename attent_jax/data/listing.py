"""Finding the images under a folder."""

import os
import sys
from pathlib import Path

from attent_jax.data.decode import looks_like_image

# These are listed unopened, so a damaged one is reported and never silently left out. Some, such
# as HEIC and raw files, cannot be decoded: they are here to be refused by name.
_IMAGE_SUFFIXES = frozenset(
    "jpg jpeg jpe jfif png webp tif tiff bmp gif ppm pgm avif heic heif jxl jp2 dng".split()  # noqa: SIM905
)
_CLUTTER = frozenset({"thumbs.db", "desktop.ini", "__macosx", "@eadir"})


def visible_entries(folder: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return [e for e in entries if not e.name.startswith(".") and e.name.lower() not in _CLUTTER]


def subfolders(folder: Path) -> list[Path]:
    return sorted(Path(entry.path) for entry in visible_entries(folder) if entry.is_dir())


def list_images(root: Path) -> list[str]:
    """Paths relative to `root`, with forward slashes, sorted by code point."""
    found: list[str] = []

    def walk(folder: str, prefix: str, ancestors: frozenset[str]) -> None:
        real = os.path.realpath(folder)
        if real in ancestors:  # a link back up the tree
            return
        for entry in visible_entries(folder):
            if entry.is_dir():
                walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
            elif _is_image(entry):
                # The 95 folders of ImageNet-C hold the same names, which are then stored once.
                found.append(sys.intern(prefix + entry.name))

    walk(str(root), "", frozenset())
    found.sort()
    return found


def _is_image(entry: os.DirEntry[str]) -> bool:
    suffix = entry.name.rpartition(".")[2].lower()
    return suffix in _IMAGE_SUFFIXES or (entry.is_file() and looks_like_image(entry.path))
