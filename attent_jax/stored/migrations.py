"""Bringing what an earlier release wrote into today's form, as it is read."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from attent_jax.core.paths import copy_files, files_under, local_copy, temporary_folder
from attent_jax.core.recipes import RECIPES
from attent_jax.core.states import plain_name

# Each wrapper was told only by its fields.
_WRAPPERS = {
    "filled ids images": "gather",
    "adapting damage": "steering",
    "images_left": "learn_for",
    "images map moments": "recolour_tokens",
}
_OPTIMIZER = r"^method/optimizer/inner_state/"
_RENAMED = {
    r"^steering/damage/": "steering/shift/",
    r"^learn_for/images_left": "learn_for",
    r"^(recolour_\w+)/map/map_\d+/": r"\1/map/",
    r"^method/watch/": "collapse/",
    r"^method/knobs/": "method/loss_hyperparameters/",
    rf"{_OPTIMIZER}hyperparams/": "method/hyperparameters/",
    rf"{_OPTIMIZER}(inner_state/)?1/0/(trace|mu)/": "method/moments/first/",
    rf"{_OPTIMIZER}inner_state/1/0/nu/": "method/moments/second/",
    rf"{_OPTIMIZER}count": "method/moments/steps",
    rf"{_OPTIMIZER}(inner_state/)?1/[01]/count": "method/moments/steps",  # Adam's, or a schedule's
}
# What these methods had before it could be set.
_BEFORE_IT_WAS_A_FLAG = {
    "eta": {"eata_margin": 0.05},
    "eata": {"eata_margin": 0.05},
    "foa": {"foa_weight": 0.4},
}
# The defaults of the second release's `auto` that have changed since. It had no `--pace`.
_EARLIER_AUTO = {"method": "zerosiam", "lr": 0.002, "predictor_rate": 0.1, "confidence_power": 1.0}
_EARLIER_AUTO |= {"learn_for": 256}
_RESULT_DEFAULTS = {"head": "softmax", "confidence_is_probability": True, "labels_in_doubt": False}


def migrated_job(stored: dict[str, Any]) -> dict[str, Any]:
    """Fills in the settings that a file of the first release left unsaid."""
    settings = stored.get("settings", {})
    for part in str(settings.get("method")).split("+"):
        for name, value in _BEFORE_IT_WAS_A_FLAG.get(part, {}).items():
            settings.setdefault(name, value)
    return stored


def is_of_earlier_auto(settings: Mapping[str, Any]) -> bool:
    return settings.get("recipe") == "auto" and not {"pace", "pixelwise"} & settings.keys()


def under_todays_auto(stored: Mapping[str, Any], ours: Mapping[str, Any]) -> Mapping[str, Any]:
    """Lets work that took the earlier `auto`'s defaults go on where `ours` takes today's."""
    if not is_of_earlier_auto(stored):
        return stored
    today = {"confidence_power": 0.0} | RECIPES["auto"].defaults
    upgraded = {
        name: today[name]
        for name, earlier in _EARLIER_AUTO.items()
        if (stored.get(name), ours.get(name)) == (earlier, today[name])
    }
    return {**stored, **upgraded, "pace": ours.get("pace")}


def migrated_header(header: dict[str, Any]) -> dict[str, Any]:
    # The second release went on with work of the first in its own format, and marked it.
    header["is_of_the_first_release"] = header["format_version"] == 1 or header.get("revision") == 1
    header.setdefault("checksum", None)
    return migrated_job(header)


def migrated_result(result: dict[str, Any]) -> dict[str, Any]:
    for name, value in _RESULT_DEFAULTS.items():
        result.setdefault(name, value)
    return result


def names_in_version_1(stored: Iterable[str]) -> dict[str, str]:
    """Returns the stored name of each array, by today's name.

    Version 1 named each array by its path through the stages and through optax's own states.
    """
    paths = {plain_name(name[len("state") :]): name for name in stored if name.startswith("state")}
    found: dict[str, str] = {}
    while True:
        fields = " ".join(sorted({path.partition("/")[0] for path in paths} - {"inner"}))
        part = "recolour_patches" if "map/map_0/bias" in paths else _WRAPPERS.get(fields, "method")
        found |= {f"{part}/{path}".rstrip("/"): name for path, name in paths.items()}
        if part == "method":
            break
        paths = {p[len("inner/") :]: name for p, name in paths.items() if p.startswith("inner")}
    # The old names stay too, because a user's own method may have the same ones.
    for pattern, new in _RENAMED.items():
        found |= {re.sub(pattern, new, old): found[old] for old in found if re.match(pattern, old)}
    return found


def with_manifest(path: Path) -> Path:
    """Mends a copy of what the first release saved under a path with brackets.

    Orbax took that path for a pattern, and so never merged its one process's store into the top.
    """
    folder = local_copy(path)
    store = folder / "ocdbt.process_0"
    if not store.is_dir() or (folder / "manifest.ocdbt").exists():
        return folder
    mended = temporary_folder()
    copy_files([file for file in folder.iterdir() if file.is_file()], folder, mended)
    copy_files(files_under(store), store, mended)
    return mended
