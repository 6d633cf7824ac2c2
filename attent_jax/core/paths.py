"""Paths on a disk or in a bucket.

A gs:// path is a `BucketPath`. It passes for a `pathlib.Path` in all that the project does
with one, but for what the functions here are for.
"""

import atexit
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import cast

from attent_jax.core.buckets import client
from attent_jax.core.buckets.client import REQUESTS_AT_ONCE
from attent_jax.core.errors import InputError, reading, unreadable

_local_copies: list[str] = []


def as_path(text: str) -> Path:
    if not text:
        raise InputError("a path is empty: name a file or folder")
    if text.startswith("gs://"):
        _check_bucket(text.split("/")[2])
        return _in_bucket(text)
    if "://" in text:  # Path() would quietly make this a local folder named "s3:"
        raise InputError(f"{text} is a URL: give a local path or a gs:// one")
    return Path(os.path.expanduser(text))  # noqa: PTH111  # Path's own raises on "~name"


def _in_bucket(text: str) -> Path:
    from attent_jax.core.buckets.path import BucketPath  # etils is slow to import

    return cast(Path, BucketPath(text))


@cache
def _check_bucket(name: str) -> None:
    bucket = f"gs://{name}"
    if not (name and _in_bucket(bucket).exists()):
        raise unreadable(bucket, "no such bucket", "check its name and your credentials")


def is_remote(path: os.PathLike[str] | str) -> bool:
    return not isinstance(path, Path | str) and str(path).startswith("gs://")


def absolute(path: Path) -> Path:
    return path if is_remote(path) else path.absolute()


def resolved(path: Path) -> Path:
    return path if is_remote(path) else Path(os.path.realpath(path))  # Path's own fails on a loop


def is_file(path: Path) -> bool:
    return path.exists() and not path.is_dir()


def remove(path: Path) -> None:
    """Removes a file or a whole folder, if it is there."""
    if not path.is_dir():
        path.unlink(missing_ok=True)
    elif is_remote(path):
        path.rmtree()  # type: ignore[attr-defined]
    else:
        shutil.rmtree(path)


def files_under(path: Path) -> Iterator[Path]:
    """Yields every file under a folder, or `path` itself if it is a file."""
    if path.is_dir():
        for entry in path.iterdir():
            yield from files_under(entry)
    else:
        yield path


def copy_files(files: Iterable[Path], source: Path, target: Path) -> None:
    """Copies files under `source` to the same places under `target`."""

    def copy(file: Path) -> None:
        destination = target.joinpath(*file.parts[len(source.parts) :])
        destination.parent.mkdir(parents=True, exist_ok=True)
        with file.open("rb") as old, destination.open("wb") as new:
            shutil.copyfileobj(old, new, 2**22)

    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(copy, files))


def local_copy(path: Path, beside: Iterable[Path] = ()) -> Path:
    """Downloads `path`, and the files `beside` it, for a library that reads only from a disk."""
    if not is_remote(path):
        return path
    if not path.exists():
        raise InputError(f"{path} does not exist: check the path")
    # The copy keeps the whole path, so that a message about it is recognised.
    folder = temporary_folder().joinpath(*path.parent.parts[1:])
    copy_files({*files_under(path), *filter(is_file, beside)}, path.parent, folder)
    return folder / path.name


def plainly_named(folder: Path) -> Path:
    """Returns a way to `folder` for a library that takes a path for a pattern, or for UTF-8."""
    if is_remote(folder) or re.fullmatch(r"[\w ./:\\=+-]*", str(folder.absolute())):
        return absolute(folder)
    link = temporary_folder() / "link"
    link.symlink_to(folder.absolute(), target_is_directory=True)
    return link


def read_bounded(path: Path, most_mebibytes: int, fix: str) -> bytes:
    """Reads a whole file, but never more than the limit, even from a pipe."""
    with reading(path, fix):
        contents = read_range(path, 0, most_mebibytes * 2**20 + 1)
    if len(contents) > most_mebibytes * 2**20:
        raise InputError(f"{path} is over the limit of {most_mebibytes} MiB: {fix}")
    return contents


def read_range(path: Path, start: int, size: int) -> bytes:
    """Reads a part of a file, and from a bucket no more than that."""
    if is_remote(path):
        return client.read_range(str(path), start, size)
    with path.open("rb") as file:
        if start:  # a pipe cannot seek
            file.seek(start)
        return file.read(size)


def temporary_folder() -> Path:
    """Returns a new folder, which lasts until the command ends."""
    _local_copies.append(tempfile.mkdtemp(prefix="attent-"))
    return Path(_local_copies[-1])


@atexit.register
def remove_local_copies() -> None:
    while _local_copies:
        shutil.rmtree(_local_copies.pop(), ignore_errors=True)


def cache_folder() -> Path:
    """Returns where to keep what is slow to make, and may be deleted at any time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "attent-jax"
