"""Source statistics as they are stored, and which models they may be used with."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from attent_jax.core.errors import InputError, reading
from attent_jax.core.storage import (
    fingerprint,
    load_arrays,
    read_versioned_json,
    save_arrays,
    write_json,
)
from attent_jax.stats.merging import Entry

FORMAT_VERSION = 1
MANIFEST = "statistics.json"
ARRAYS = "arrays"
SHIPPED = Path(__file__).parent / "shipped" / "vit-base-patch16-224"


@dataclass(frozen=True)
class Identity:
    """What must be the same wherever the statistics are used."""

    weights_fingerprint: str
    image_size: int
    pixel_mean: tuple[float, ...]
    pixel_std: tuple[float, ...]

    def mismatch(self, model: "Identity") -> str | None:
        """How these statistics' model differs from `model`, in words."""
        if self.weights_fingerprint != model.weights_fingerprint:
            ours, theirs = self.weights_fingerprint[:12], model.weights_fingerprint[:12]
            return f"other weights (fingerprint {ours}, and the model's is {theirs})"
        if self.image_size != model.image_size:
            return f"input size {self.image_size}, and the model's is {model.image_size}"
        ours_, theirs_ = (self.pixel_mean, self.pixel_std), (model.pixel_mean, model.pixel_std)
        if not np.allclose(ours_, theirs_):
            return f"the pixel mean and deviation {ours_}, and the model's are {theirs_}"
        return None


@dataclass(frozen=True)
class Statistics:
    entries: dict[str, Entry]
    identity: Identity
    model: str  # as it was named to `collect`
    preprocessing: str
    note: str = ""

    @property
    def images(self) -> int:
        return max(entry.images for entry in self.entries.values())

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.arrays())

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: entry.values.astype(np.float32) for name, entry in self.entries.items()}


def save_statistics(statistics: Statistics, folder: Path, job: Mapping[str, Any]) -> None:
    """`job` tells how they were measured."""
    save_arrays(folder / ARRAYS, statistics.arrays())
    manifest = {
        "format_version": FORMAT_VERSION,
        "images": {name: entry.images for name, entry in statistics.entries.items()},
        "fingerprint": statistics.fingerprint,
        "identity": asdict(statistics.identity),
        "model": statistics.model,
        "preprocessing": statistics.preprocessing,
        "note": statistics.note,
        **job,
    }
    write_json(folder / MANIFEST, manifest)


def load_statistics(folder: Path) -> Statistics:
    if not (folder / MANIFEST).exists():
        problem = f"has no {MANIFEST}" if folder.exists() else "does not exist"
        raise InputError(f"--stats {folder} {problem}: give the --out of `attent collect`")
    fix = "copy the statistics again, or run `attent collect`"
    manifest = read_versioned_json(folder / MANIFEST, FORMAT_VERSION, fix)
    with reading(f"the statistics in {folder}", fix):
        arrays = load_arrays(folder / ARRAYS)
        if fingerprint(arrays) != manifest["fingerprint"]:
            raise ValueError("their values do not match their fingerprint")
        stored = manifest["identity"]
        identity = Identity(
            str(stored["weights_fingerprint"]),
            int(stored["image_size"]),
            tuple(map(float, stored["pixel_mean"])),
            tuple(map(float, stored["pixel_std"])),
        )
        entries = {name: Entry(int(manifest["images"][name]), arrays[name]) for name in arrays}
        return Statistics(
            entries, identity, manifest["model"], manifest["preprocessing"], manifest["note"]
        )
