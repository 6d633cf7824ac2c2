"""A method's state in one .npz file, for checkpoints and for saved adapters."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from attent_jax.core.errors import unreadable
from attent_jax.core.schemas import check_version, parse_json
from attent_jax.core.states import named_arrays
from attent_jax.core.storage import read_npz, replacing
from attent_jax.stored.migrations import is_of_earlier_auto, migrated_header, names_in_version_1

FORMAT_VERSION = 2
_LOSS_WEIGHTS = "method/loss_weights"
_SINCE_THE_SECOND_RELEASE = "auto/usual/"  # in a file that lacks it, it starts anew

Totals = dict[str, np.ndarray]  # whatever a command adds up on the host


def write_state(path: Path, header: Mapping[str, Any], state: Any, totals: Totals) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **header}).encode()
    arrays = {f"state/{name}": x for name, x in jax.device_get(named_arrays(state)).items()}
    arrays |= {f"totals/{name}": values for name, values in totals.items()}
    with replacing(path, private=True) as file:  # a state may hold pixels
        np.savez(file, header=np.frombuffer(text, np.uint8), **arrays)


def read_state_header(path: Path, fix: str) -> dict[str, Any]:
    if (header := read_npz(path, fix, "header").get("header")) is None:
        raise unreadable(path, "it has no header", fix)
    check_version(header.tobytes(), path, fix, FORMAT_VERSION)
    return migrated_header(parse_json(header.tobytes(), path, fix))


def read_state(path: Path, initial: Any, fix: str) -> tuple[Any, Totals]:
    """Returns the state and the totals. The state is on the devices that `initial` is on."""
    arrays, leaves = read_npz(path, fix), []
    header, named = read_state_header(path, fix), named_arrays(initial)
    if header["format_version"] == 1:
        arrays |= {f"state/{new}": arrays[old] for new, old in names_in_version_1(arrays).items()}
    if is_of_earlier_auto(header.get("settings", {})) and _LOSS_WEIGHTS in named:
        arrays[f"state/{_LOSS_WEIGHTS}"] = np.asarray(named[_LOSS_WEIGHTS])  # it had one loss less
    for name, like in named.items():
        values = arrays.get(f"state/{name}")
        if values is None and name.startswith(_SINCE_THE_SECOND_RELEASE):
            values = np.asarray(like)
        if values is None or (values.shape, values.dtype) != (like.shape, like.dtype):
            raise unreadable(path, f"it has no {name} of the shape {like.shape}", fix)
        leaves.append(jax.device_put(values, like.sharding if like.committed else None))
    totals = {x.removeprefix("totals/"): arrays[x] for x in arrays if x.startswith("totals/")}
    return jax.tree.unflatten(jax.tree.structure(initial), leaves), totals
