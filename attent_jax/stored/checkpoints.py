"""How far a job has come, and the one file that stores it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from attent_jax.stored.jobs import Job
from attent_jax.stored.states import Totals, read_state, read_state_header, write_state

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


def write_checkpoint(path: Path, job: Job, progress: Progress) -> None:
    """Writes one file, whose size does not depend on the number of images seen."""
    header = {**job.as_json(), **{name: getattr(progress, name) for name in _COUNTS}}
    header["checksum"] = progress.checksum
    write_state(path, header, progress.state, progress.totals)


def _fix(path: Path) -> str:
    return f"delete {path.parent} to start again"


def read_header(path: Path) -> dict[str, Any]:
    return read_state_header(path, _fix(path))


def read_checkpoint(path: Path, initial: Any) -> Progress:
    header = read_header(path)
    counts = {name: header[name] for name in _COUNTS}
    return Progress(*read_state(path, initial, _fix(path)), **counts, checksum=header["checksum"])
