"""How far a job has come, and the one file that stores it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from attent_jax.core.errors import unreadable
from attent_jax.core.migrations import names_in_version_1
from attent_jax.core.schemas import check_version, parse_json
from attent_jax.core.states import named_arrays
from attent_jax.core.storage import read_npz, replacing
from attent_jax.engine.jobs import Job

FORMAT_VERSION = 2

Totals = dict[str, np.ndarray]  # whatever a command adds up on the host
Tables = Mapping[str, Sequence[Any]]  # rows, by their table's name


class Progress(NamedTuple):
    """How far a job has come. It never changes in place, so there is always a whole one to save."""

    state: Any
    totals: Totals
    # Rows go into chunks, which are never rewritten: each start's name, and how many it wrote.
    chunks: dict[str, int]
    unsaved: tuple[Tables, ...] = ()
    position: int = 0  # images of the stream that are behind it, read or skipped
    images: int = 0
    steps: int = 0
    seconds: float = 0
    checksum: int | None = 0  # of the chunks. The first release kept none.


_COUNTS = ("chunks", "position", "images", "steps", "seconds")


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
    return parse_json(header.tobytes(), path, fix)


def read_state(path: Path, initial: Any, fix: str) -> tuple[Any, Totals]:
    """Returns the state and the totals. The state is on the devices that `initial` is on."""
    arrays, leaves = read_npz(path, fix), []
    if read_state_header(path, fix)["format_version"] == 1:
        arrays |= {f"state/{new}": arrays[old] for new, old in names_in_version_1(arrays).items()}
    for name, like in named_arrays(initial).items():
        values = arrays.get(f"state/{name}")
        if values is None or (values.shape, values.dtype) != (like.shape, like.dtype):
            raise unreadable(path, f"it has no {name} of the shape {like.shape}", fix)
        leaves.append(jax.device_put(values, like.sharding if like.committed else None))
    totals = {x.removeprefix("totals/"): arrays[x] for x in arrays if x.startswith("totals/")}
    return jax.tree.unflatten(jax.tree.structure(initial), leaves), totals


def write_checkpoint(path: Path, job: Job, progress: Progress) -> None:
    """Writes one file, whose size does not depend on the number of images seen."""
    header = {**job.as_json(), **{name: getattr(progress, name) for name in _COUNTS}}
    header["checksum"] = progress.checksum
    write_state(path, header, progress.state, progress.totals)


def _fix(path: Path) -> str:
    return f"delete {path.parent} to start again"


def read_header(path: Path) -> dict[str, Any]:
    return read_state_header(path, _fix(path))


def is_of_the_first_release(header: Mapping[str, Any]) -> bool:
    """The second release went on with such work in its own format, and marked it."""
    return header["format_version"] == 1 or header.get("revision") == 1


def read_checkpoint(path: Path, initial: Any) -> Progress:
    header = read_header(path)
    counts = {name: header[name] for name in _COUNTS}
    return Progress(
        *read_state(path, initial, _fix(path)), **counts, checksum=header.get("checksum")
    )
