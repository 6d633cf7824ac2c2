"""The folder that `collect` writes, and the statistics that ship with the package."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

from attent_jax.core.array_folders import load_arrays, save_arrays
from attent_jax.core.errors import InputError, unreadable
from attent_jax.core.schemas import read_json, schema
from attent_jax.core.storage import fingerprint, write_json
from attent_jax.stats.merging import Entry
from attent_jax.stats.sample import SAMPLE
from attent_jax.stats.statistics import Identity, Statistics
from attent_jax.stored.jobs import Layout
from attent_jax.stored.migrations import with_manifest

FORMAT_VERSION = 1
MANIFEST = "statistics.json"
ARRAYS = "arrays"
STATS = Layout(MANIFEST, FORMAT_VERSION, others=(ARRAYS,))
SHIPPED = Path(__file__).parent / "shipped" / "vit-base-patch16-224"
SHIPPED_SQUASHED = SHIPPED.with_name(f"{SHIPPED.name}-squashed")  # the others are of centre crops
SHIPPED_SAMPLE = SHIPPED.with_name(f"{SHIPPED.name}-sample")

_RGB = tuple[float, float, float]
_IDENTITY = schema(weights_fingerprint=str, image_size=int, pixel_mean=_RGB, pixel_std=_RGB)
_MANIFEST = schema(images=dict[str, int], identity=_IDENTITY, model=str, note=str, settings=dict)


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
    arrays, stored = load_arrays(with_manifest(folder / ARRAYS), fix), manifest["identity"]
    if fingerprint(arrays) != manifest["fingerprint"]:
        raise unreadable(folder, "the values do not match their fingerprint", fix)
    mean, deviation = (tuple(stored[name]) for name in ("pixel_mean", "pixel_std"))
    weights, size = stored["weights_fingerprint"], stored["image_size"]
    identity = Identity(weights, size, mean, deviation, stored.get("texts"))
    entries = {name: Entry(manifest["images"][name], arrays[name]) for name in arrays}
    described = (manifest[name] for name in ("model", "preprocessing", "note"))
    preprocess = manifest.get("settings", {}).get("preprocess")
    return replace(Statistics(entries, identity, *described), preprocess=preprocess)


@cache
def load_shipped(are_squashed: bool = False) -> Statistics:
    if are_squashed:
        return load_statistics(SHIPPED_SQUASHED)
    statistics = load_statistics(SHIPPED)
    sample = load_statistics(SHIPPED_SAMPLE).entries[SAMPLE]
    return replace(statistics, entries=statistics.entries | {SAMPLE: sample})
