"""A folder that keeps growing: which of its image files are new, and have stopped changing."""

import logging
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from attent_jax.core.errors import InputError
from attent_jax.core.storage import digest
from attent_jax.data.dataset import NO_LABEL, Dataset, Record
from attent_jax.data.listing import Entry, is_image, is_video, list_files, natural_key

log = logging.getLogger(__name__)

SECONDS_TO_SETTLE = 1.0
# Programs write under these endings, and then rename. Both names would get an answer.
_UNFINISHED = (".part", ".partial", ".filepart", ".tmp", ".temp", ".crdownload", ".download", "~")


def watched_dataset(root: Path, names: Sequence[str]) -> Dataset:
    """Returns the files in the order of their arrival. A subfolder is no class here."""
    if not root.is_dir():
        raise InputError(f"--data {root} is no folder: --watch follows a folder of image files")

    def record(index: int) -> Record:
        return Record(names[index], root / names[index], NO_LABEL)

    return Dataset("watched folder", len(names), record, digest(list(names)))


class _Sighting(NamedTuple):
    size_and_time: tuple[int, int]
    since: float  # by our own clock, because that of a file server may be off


def _is_wanted(folder: Path, entry: Entry) -> bool:
    if is_video(entry.name):
        log.warning("--watch reads image files, and leaves out the videos in %s", folder)
    return not entry.name.lower().endswith(_UNFINISHED) and is_image(folder, entry)


class Arrivals:
    def __init__(self, root: Path, answered: Iterable[str]) -> None:
        self._root, self._answered = root, set(answered)
        self._waiting: dict[str, _Sighting] = {}
        self._failed: dict[str, tuple[tuple[int, int], str]] = {}

    def settled(self) -> list[str]:
        """Looks once. Returns the new files that have not changed for a while, in natural order."""
        try:
            names = list_files(self._root, _is_wanted)
        except FileNotFoundError:  # something was moved away during the listing
            if not self._root.is_dir():
                raise
            return []
        now, before, self._waiting = time.monotonic(), self._waiting, {}
        for name in (name for name in names if name not in self._answered):
            if (state := self._size_and_time(name)) is not None:
                is_same = name in before and before[name].size_and_time == state
                self._waiting[name] = before[name] if is_same else _Sighting(state, now)
        self._failed = {
            name: failure
            for name, failure in self._failed.items()
            if name in self._waiting and self._waiting[name].size_and_time == failure[0]
        }
        old = (name for name, x in self._waiting.items() if now - x.since >= SECONDS_TO_SETTLE)
        return sorted((name for name in old if name not in self._failed), key=natural_key)

    def is_unchanged(self, name: str) -> bool:
        """Returns whether a settled file is still as it was. A long queue may lie in between."""
        return self._size_and_time(name) == self._waiting[name].size_and_time

    def _size_and_time(self, name: str) -> tuple[int, int] | None:
        with suppress(OSError):
            found = (self._root / name).stat()
            return found.st_size, found.st_ctime_ns
        return None

    def mark_answered(self, name: str) -> None:
        self._answered.add(name)

    def mark_unreadable(self, name: str, cause: str) -> None:
        """Its writer may only have paused, so the file is offered again once it changes."""
        log.warning("cannot read %s yet (%s), and will try again when it changes", name, cause)
        self._failed[name] = (self._waiting[name].size_and_time, cause)

    @property
    def unreadable(self) -> dict[str, str]:
        """The cause for each file that has been tried, and has not changed since."""
        return {name: cause for name, (_, cause) in self._failed.items()}
