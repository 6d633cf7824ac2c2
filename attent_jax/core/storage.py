"""Folders that the project writes: complete or absent, and never on top of something else."""

import hashlib
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from attent_jax.core.errors import InputError, reading

log = logging.getLogger(__name__)

_STAGING_PREFIX = ".partial-"


def local_path(text: str) -> Path:
    # Path() would quietly turn gs://bucket into a local folder named "gs:".
    if "://" in text:
        raise InputError(f"{text} is a URL, and only local paths are supported: copy or mount it")
    if not text:
        raise InputError("a path is empty: name a file or folder")
    return Path(os.path.expanduser(text))  # noqa: PTH111  # Path's own raises on "~name"


def check_folder(out: Path) -> None:
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"--out {out}: {nearest} is a file; name a new or empty folder")


def check_unused(out: Path) -> None:
    """Refuses a folder that holds anything but the leftovers of a killed command."""
    check_folder(out)
    if out.exists():
        for entry in out.iterdir():
            if not entry.name.startswith(_STAGING_PREFIX) and entry.name != ".DS_Store":
                raise InputError(
                    f"--out {out} already holds {entry.name}: name a new or empty folder"
                )


@contextmanager
def staged(out: Path, *, last: str | None = None) -> Iterator[Path]:
    """A hidden folder in `out`, whose contents move up into `out` if the block succeeds.

    The entry named `last` moves last, so its presence means that the rest is there. Folders merge,
    and no file is ever replaced.
    """
    existed = out.exists()
    out.mkdir(parents=True, exist_ok=True)
    for other in out.glob(f"{_STAGING_PREFIX}*"):
        log.warning("%s is another command's unfinished work; if that is over, delete it", other)
    staging = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=out))
    try:
        yield staging
    except BaseException:
        shutil.rmtree(staging)
        if not existed:
            with suppress(OSError):  # fails, as it should, unless `out` is still empty
                out.rmdir()
        raise
    entries = sorted(staging.iterdir(), key=lambda entry: entry.name == last)
    moves = [move for entry in entries for move in _plan_moves(entry, out / entry.name)]
    for source, target in moves:
        source.rename(target)
    shutil.rmtree(staging)


def _plan_moves(source: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    if not (target.exists() or target.is_symlink()):
        yield source, target
    elif source.is_dir() and target.is_dir() and not target.is_symlink():
        for entry in source.iterdir():
            yield from _plan_moves(entry, target / entry.name)
    else:
        raise InputError(
            f"{target} appeared meanwhile, so this command's is left in {source.parent}: move it"
        )


def write_json(path: Path, contents: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(contents, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def read_versioned_json(path: Path, newest_version: int, fix: str) -> dict[str, Any]:
    with reading(path, fix):
        contents = json.loads(path.read_bytes())
        if contents["format_version"] > newest_version:
            raise InputError(
                f"{path} has format version {contents['format_version']}, and this release reads "
                f"up to {newest_version}: upgrade attent-jax"
            )
    return contents


def save_arrays(path: Path, tree: Mapping[str, Any]) -> None:
    """Writes nested dictionaries of NumPy arrays as an Orbax checkpoint."""
    import orbax.checkpoint as ocp  # slow to import, and many commands never need it

    ocp.PyTreeCheckpointer().save(path.absolute(), tree)


def load_arrays(path: Path) -> Any:
    """Reads an Orbax checkpoint into NumPy, whatever devices it was saved from."""
    import jax
    import orbax.checkpoint as ocp

    checkpointer = ocp.PyTreeCheckpointer()
    saved = checkpointer.metadata(path.absolute()).item_metadata.tree
    as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), saved)
    return checkpointer.restore(path.absolute(), restore_args=as_numpy)


def fingerprint(arrays: Mapping[str, Any]) -> str:
    """SHA-256 of the names, shapes and float32 values. Stored files depend on this definition."""
    digest = hashlib.sha256()
    for name in sorted(arrays):
        values = np.ascontiguousarray(arrays[name], dtype="<f4")
        digest.update(f"{name}{list(values.shape)}".encode())
        digest.update(values.data)
    return digest.hexdigest()
