"""How far a job has come, and the one file that stores it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from attent_jax.core.errors import reading
from attent_jax.core.storage import parse_versioned_json, replacing
from attent_jax.engine.jobs import Job

FORMAT_VERSION = 1

Totals = dict[str, np.ndarray]  # whatever a command adds up on the host
Tables = Mapping[str, Sequence[Any]]  # rows, by their table's name


class Progress(NamedTuple):
    """Never changed in place, so an interruption always finds a whole one to save."""

    state: Any
    totals: Totals
    # Rows go into chunks, which are never rewritten: each start's name, and how many it wrote.
    chunks: dict[str, int]
    unsaved: tuple[Tables, ...] = ()
    position: int = 0  # images of the stream that are behind it, read or skipped
    images: int = 0
    steps: int = 0
    seconds: float = 0


_COUNTS = ("chunks", "position", "images", "steps", "seconds")


def _named_leaves(state: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(state)
    return {f"state{jax.tree_util.keystr(path)}": leaf for path, leaf in leaves}


def write_state(path: Path, header: Mapping[str, Any], state: Any, totals: Totals) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **header}).encode()
    arrays = jax.device_get(_named_leaves(state))
    arrays |= {f"totals/{name}": values for name, values in totals.items()}
    with replacing(path) as file:
        np.savez(file, header=np.frombuffer(text, np.uint8), **arrays)


def read_state_header(path: Path, fix: str) -> dict[str, Any]:
    with reading(path, fix), path.open("rb") as file, np.load(file) as stored:
        return parse_versioned_json(stored["header"].tobytes(), path, FORMAT_VERSION)


def read_state(path: Path, initial: Any, fix: str) -> tuple[Any, Totals]:
    """The state is placed like `initial`, whichever devices it was saved from."""
    leaves = []
    with reading(path, fix), path.open("rb") as file, np.load(file) as stored:
        for name, like in _named_leaves(initial).items():
            values = stored[name]
            if (values.shape, values.dtype) != (like.shape, like.dtype):
                raise ValueError(f"{name} has the shape {values.shape} where {like.shape} belongs")
            leaves.append(jax.device_put(values, like.sharding if like.committed else None))
        names = [name for name in stored if name.startswith("totals/")]
        totals = {name.removeprefix("totals/"): stored[name] for name in names}
        return jax.tree.unflatten(jax.tree.structure(initial), leaves), totals


def write_checkpoint(path: Path, job: Job, progress: Progress) -> None:
    """Its size does not depend on the number of images seen."""
    header = {**job, **{name: getattr(progress, name) for name in _COUNTS}}
    write_state(path, header, progress.state, progress.totals)


def _fix(path: Path) -> str:
    return f"delete {path.parent} to start again"


def read_header(path: Path) -> dict[str, Any]:
    return read_state_header(path, _fix(path))


def read_checkpoint(path: Path, initial: Any) -> Progress:
    header = read_header(path)
    with reading(path, _fix(path)):
        counts = {name: header[name] for name in _COUNTS}
    return Progress(*read_state(path, initial, _fix(path)), **counts)
