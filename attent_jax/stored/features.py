"""What a run keeps for `label` and `teach`: each image's features, and the shifts that it met."""

import base64
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Float

from attent_jax.core.errors import reading, unreadable
from attent_jax.core.paths import local_copy
from attent_jax.core.storage import read_npz

FEATURES, SHIFTS = "features.npy", "shifts.npz"

_TYPE = np.dtype("<f2")  # half the size, and a head's answers hardly notice
_FIX = "copy the run again"


def as_text(features: Float[np.ndarray, "images width"]) -> str:
    """Returns a step's features as one row of a checkpoint's table."""
    most = np.finfo(_TYPE).max
    return base64.b64encode(features.clip(-most, most).astype(_TYPE).tobytes()).decode()


def from_text(text: str, width: int) -> Float[np.ndarray, "images width"]:
    return np.frombuffer(base64.b64decode(text), _TYPE).reshape(-1, width).astype(np.float32)


def write_features(folder: Path, texts: Iterable[str], images: int, width: int) -> None:
    """Writes a row for each of predictions.csv, or nothing if some steps kept no features."""
    path, written = folder / FEATURES, 0
    with path.open("wb") as file:
        header = {"descr": _TYPE.str, "fortran_order": False, "shape": (images, width)}
        np.lib.format.write_array_header_1_0(file, header)
        for text in texts:
            written += file.write(base64.b64decode(text))
    if written != images * width * _TYPE.itemsize:
        path.unlink()


def read_features(folder: Path, images: int) -> Float[np.ndarray, "images width"] | None:
    """Maps the file into memory, so that only the rows which are used are read."""
    if not (path := folder / FEATURES).exists():
        return None
    with reading(path, _FIX):
        features = np.load(local_copy(path), mmap_mode="r")
    if features.ndim != 2 or len(features) != images:
        raise unreadable(path, f"it has no row for each of the run's {images} images", _FIX)
    return features


def write_shifts(folder: Path, shifts: Mapping[str, np.ndarray]) -> None:
    if shifts:
        np.savez(folder / SHIFTS, **shifts)  # type: ignore[arg-type]


def read_shifts(folder: Path) -> dict[str, np.ndarray]:
    return read_npz(folder / SHIFTS, _FIX) if (folder / SHIFTS).exists() else {}
