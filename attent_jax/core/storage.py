"""Folders that the project writes: complete or absent, and never on top of something else."""

import fcntl
import hashlib
import json
import os
import secrets
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from attent_jax.core.buckets.client import list_tree
from attent_jax.core.errors import InputError, reading
from attent_jax.core.paths import copy_files, files_under, is_file, is_remote, resolved

STAGING_PREFIX = ".partial-"
UNFINISHED = ".unfinished"  # in a job's folder, until it is finished
COMPILED = ".compiled"  # in a bucket's --out
_SECONDS_UNTIL_ABANDONED = 600


def check_folder(out: Path) -> None:
    lineage = [out] if is_remote(out) else [out, *out.absolute().parents]
    if file := next(filter(is_file, lineage), None):
        raise InputError(f"--out {out}: {file} is a file; name a new or empty folder")


def check_unused(out: Path, but: str = "") -> None:
    """Refuses a folder that holds anything but the leftovers of a killed command."""
    check_folder(out)
    if out.exists():
        for entry in out.iterdir():
            if not entry.name.startswith(STAGING_PREFIX) and entry.name not in (
                ".DS_Store",
                COMPILED,
                but,
            ):
                raise InputError(f"--out {out} already holds {entry.name}: name an empty folder")


@contextmanager
def staged(out: Path, *, last: str | None = None) -> Iterator[Path]:
    """Yields a hidden folder in `out`, whose contents move up into `out` if the block succeeds.

    The entry named `last` moves last, so its presence means that the rest is there. Folders merge,
    and no file is ever replaced. A bucket's contents are staged on the local disk.
    """
    if is_remote(out):
        with tempfile.TemporaryDirectory(prefix="attent-") as temporary:
            yield Path(temporary)
            _upload(Path(temporary), out, last)
        return
    existed = out.exists()
    out.mkdir(parents=True, exist_ok=True)
    _clear_abandoned_folders(out)
    staging = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=out))
    try:
        with _held(staging):
            yield staging
            _move_up(staging, out, last)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        if not existed:
            with suppress(OSError):  # fails, as it should, unless `out` is still empty
                out.rmdir()


@contextmanager
def _held(folder: Path) -> Iterator[bool]:
    """Yields whether this process has locked the folder. The system ends a lock with its holder."""
    descriptor, is_held = os.open(folder, os.O_RDONLY), False
    try:
        with suppress(OSError):  # another process has it, or the file system has no such locks
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_held = True
        yield is_held
    finally:
        os.close(descriptor)


def _clear_abandoned_folders(out: Path) -> None:
    """Removes what killed commands have staged. An empty folder may be about to be locked."""
    for other in filter(Path.is_dir, out.glob(f"{STAGING_PREFIX}*")):
        with suppress(OSError), _held(other) as is_abandoned:
            if is_abandoned and (any(other.iterdir()) or time.time() - other.stat().st_mtime > 1):
                shutil.rmtree(other)
    remove_abandoned(out)


def _move_up(staging: Path, out: Path, last: str | None) -> None:
    entries = sorted(staging.iterdir(), key=lambda entry: entry.name == last)
    try:
        moves = [move for entry in entries for move in _plan_moves(entry, out / entry.name)]
    except FileExistsError as error:
        kept = staging.rename(out / staging.name.replace(STAGING_PREFIX, "kept-"))
        raise InputError(
            f"{error} appeared meanwhile, so ours is left in {kept}: move it"
        ) from None
    for source, target in moves:
        source.rename(target)


def _upload(staging: Path, out: Path, last: str | None) -> None:
    files = list(files_under(staging))
    targets = [out / file.relative_to(staging).as_posix() for file in files]
    there = {f"{folder}/{name}" for folder, names in list_tree(str(out)).items() for name in names}
    if target := next((target for target in targets if str(target) in there), None):
        raise InputError(f"{target} appeared meanwhile, and was kept: name another --out")
    final = [file for file in files if file.parent == staging and file.name == last]
    copy_files(set(files) - set(final), staging, out)
    for file in final:
        with replacing(out / file.name) as target_file:
            target_file.write(file.read_bytes())


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[IO[bytes]]:
    """Yields a file that takes the place of `path` once it is whole, and otherwise vanishes.

    A symbolic link is written through, and an older file's permissions are kept. A `private`
    file is its owner's alone, unless the older one was shared with a group and not with everyone.
    """
    if is_remote(path):
        with path.open("wb") as file:  # an object appears whole or not at all
            yield file
        return
    path = resolved(path)
    temporary = path.with_name(f"{STAGING_PREFIX}{secrets.token_hex(4)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with _on_disk(temporary, _mode_of(path, private)) as file:
            yield file
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _mode_of(older: Path, private: bool) -> int | None:
    mode = stat.S_IMODE(older.stat().st_mode) if older.exists() else None
    return 0o600 if private and (mode is None or mode & stat.S_IRWXO) else mode


def make_private(path: Path) -> None:
    if not is_remote(path):
        path.chmod(_mode_of(path, private=True) or 0o600)


@contextmanager
def _on_disk(path: Path, mode: int | None) -> Iterator[IO[bytes]]:
    """Yields a new file. Where Linux allows, it has no name until whole, so a kill leaves none."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        unnamed = None
        with suppress(AttributeError, OSError):
            unnamed = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
        with path.open("xb") if unnamed is None else os.fdopen(unnamed, "wb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            yield file
            file.flush()
            os.fsync(file.fileno())  # a preempted machine loses what has not reached its disk
            if unnamed is not None:
                os.link(f"/proc/self/fd/{unnamed}", path.name, dst_dir_fd=folder)
    finally:
        os.close(folder)


def remove_abandoned(folder: Path) -> None:
    """Removes the files that `replacing` left in a kill. One that is still written is newer."""
    for leftover in [] if is_remote(folder) else folder.glob(STAGING_PREFIX + "[0-9a-f]" * 8):
        with suppress(OSError):
            if time.time() - leftover.stat().st_mtime > _SECONDS_UNTIL_ABANDONED:
                leftover.unlink()


def _plan_moves(source: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    if not (target.exists() or target.is_symlink()):
        yield source, target
    elif source.is_dir() and target.is_dir() and not target.is_symlink():
        for entry in source.iterdir():
            yield from _plan_moves(entry, target / entry.name)
    else:
        raise FileExistsError(target)


def write_json(path: Path, contents: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        file.write(json.dumps(contents, indent=2, allow_nan=False).encode() + b"\n")


def read_npz(path: Path, fix: str, prefix: str = "") -> dict[str, np.ndarray]:
    """Returns the arrays whose names start with `prefix`. Nothing is ever unpickled."""
    with reading(path, fix), path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
        return {name: np.asarray(stored[name]) for name in stored if name.startswith(prefix)}


def digest(value: object) -> str:
    """Returns the SHA-256 of whatever JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def fingerprint(arrays: Mapping[str, Any]) -> str:
    """Returns the SHA-256 of the names, shapes and float32 values. Stored files depend on this."""
    hashed = hashlib.sha256()
    for name in sorted(arrays):
        values = np.ascontiguousarray(arrays[name], dtype="<f4")
        hashed.update(f"{name}{list(values.shape)}".encode())
        hashed.update(values.data)
    return hashed.hexdigest()
