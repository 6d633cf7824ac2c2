"""The one file that holds an `Adapter`'s state."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from attent_jax.core.errors import InputError
from attent_jax.core.paths import resolved
from attent_jax.core.settings import Preprocess
from attent_jax.core.storage import check_folder, remove_abandoned
from attent_jax.stored.jobs import Job, difference, settings_to_give
from attent_jax.stored.states import read_state, read_state_header, write_state
from attent_jax.stored.teaching import Taught

_KIND = "adapter"
_FIX = "give a file that `Adapter.save` wrote"


class Snapshot(NamedTuple):
    state: Any  # the method's
    waiting: tuple[np.ndarray, ...] = ()  # images that have been answered, and not yet learnt from
    drift: float | None = None
    collapses: int = 0
    adapting: bool = False
    answered: int = 0
    learnt: int = 0
    dropped: int = 0
    frozen: bool = False
    taught: Taught | None = None


_FIGURES = Snapshot._fields[2:-1]  # a save of the first release has the first two


def _header(path: Path, fix: str) -> dict[str, Any]:
    header = read_state_header(path, fix)
    if header.get("kind") != _KIND:
        raise InputError(f"{path} is no saved Adapter: {fix}")
    return header


def write_snapshot(path: Path, job: Job, stream: str, now: Snapshot) -> None:
    check_folder(path.parent)
    if path.exists():
        _header(path, "only an older save is replaced, so name a new file")
    remove_abandoned(resolved(path).parent)
    header = {"kind": _KIND, **job.without_paths().as_json(), "stream": stream} | {
        x: getattr(now, x) for x in _FIGURES
    }
    described, arrays = now.taught.as_stored() if now.taught else ({}, {})
    write_state(
        path, header | described, now.state, arrays | {"waiting": np.array(now.waiting, np.uint8)}
    )


def preprocess_of_snapshot(path: Path) -> Preprocess:
    return _header(path, _FIX)["settings"]["preprocess"]


def header_in_autosave(path: Path) -> dict[str, Any]:
    return _header(path, "move it out of the autosave folder")


def figures_of_snapshot(path: Path, header: dict[str, Any], job: Job, initial: Any) -> Snapshot:
    """Refuses a save of another job. The snapshot has its figures, and none of its arrays."""
    if found := difference(header, job):
        given = ", ".join(f"{name}={x!r}" for name, x in settings_to_give(header, job).items())
        fix = "make the Adapter as it was then" + f", with {given}" * bool(given)
        raise InputError(f"{path} was saved with {found}: {fix}")
    figures = {name: header[name] for name in _FIGURES if name in header}
    return Snapshot(
        initial, **figures, taught=Taught.from_stored(header, defaultdict(lambda: np.zeros(0)))
    )


def read_snapshot(path: Path, job: Job, initial: Any) -> Snapshot:
    figures = figures_of_snapshot(path, header := _header(path, _FIX), job, initial)
    state, totals = read_state(path, initial, _FIX)
    taught = Taught.from_stored(header, totals)
    return figures._replace(state=state, waiting=tuple(totals["waiting"]), taught=taught)
