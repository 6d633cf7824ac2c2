"""Source statistics as they are stored, and which models they may be used with."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from attent_jax.core.array_folders import load_arrays, save_arrays
from attent_jax.core.errors import InputError, unreadable
from attent_jax.core.schemas import read_json, schema
from attent_jax.core.storage import fingerprint, write_json
from attent_jax.stats.merging import Entry
from attent_jax.stats.sample import SAMPLE

FORMAT_VERSION = 1
MANIFEST = "statistics.json"
ARRAYS = "arrays"
SHIPPED = Path(__file__).parent / "shipped" / "vit-base-patch16-224"
SHIPPED_SQUASHED = SHIPPED.with_name(f"{SHIPPED.name}-squashed")  # the others are of centre crops
SHIPPED_SAMPLE = SHIPPED.with_name(f"{SHIPPED.name}-sample")

_RGB = tuple[float, float, float]
_IDENTITY = schema(weights_fingerprint=str, image_size=int, pixel_mean=_RGB, pixel_std=_RGB)
_MANIFEST = schema(images=dict[str, int], identity=_IDENTITY, model=str, note=str, settings=dict)


@dataclass(frozen=True)
class Identity:
    """What must be the same wherever the statistics are used."""

    weights_fingerprint: str
    image_size: int
    pixel_mean: tuple[float, ...]
    pixel_std: tuple[float, ...]
    # Of a zero-shot head. Under another, all that comes before the head still holds.
    texts: str | None = None

    def mismatch(self, model: "Identity") -> str | None:
        """Says how these statistics' model differs from `model`, if it does."""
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
    preprocess: str | None = None  # the flag's value, of which `preprocessing` is the effect

    @property
    def images(self) -> int:
        return max(entry.images for entry in self.entries.values())

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.arrays())

    def fingerprint_for(self, needs: Collection[str]) -> str:
        """Leaves out a sample that is not needed: stored runs know the shipped ones without it."""
        if SAMPLE in needs or SAMPLE not in self.entries:
            return self.fingerprint
        return self._fingerprint_without_sample

    @cached_property
    def _fingerprint_without_sample(self) -> str:
        return fingerprint({name: x for name, x in self.arrays().items() if name != SAMPLE})

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: entry.values.astype(np.float32) for name, entry in self.entries.items()}


def save_statistics(statistics: Statistics, folder: Path, job: Mapping[str, Any]) -> None:
    """Writes the statistics, with the `job` that measured them."""
    save_arrays(folder / ARRAYS, statistics.arrays())
    manifest = {
        "format_version": FORMAT_VERSION,
        "images": {name: entry.images for name, entry in statistics.entries.items()},
        "fingerprint": statistics.fingerprint,
        "identity": {name: x for name, x in asdict(statistics.identity).items() if x is not None},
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
    manifest = read_json(folder / MANIFEST, fix, _MANIFEST, FORMAT_VERSION)
    arrays, stored = load_arrays(folder / ARRAYS, fix), manifest["identity"]
    if fingerprint(arrays) != manifest["fingerprint"]:
        raise unreadable(folder, "the values do not match their fingerprint", fix)
    mean, deviation = (tuple(stored[name]) for name in ("pixel_mean", "pixel_std"))
    weights, size = stored["weights_fingerprint"], stored["image_size"]
    identity = Identity(weights, size, mean, deviation, stored.get("texts"))
    entries = {name: Entry(manifest["images"][name], arrays[name]) for name in arrays}
    described = (manifest[name] for name in ("model", "preprocessing", "note"))
    preprocess = manifest.get("settings", {}).get("preprocess")
    return replace(Statistics(entries, identity, *described), preprocess=preprocess)
