"""A folder with a save for each stream, which a thread keeps up to date."""

import hashlib
import re
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock

from attent_jax.api.feed import Feed
from attent_jax.core.errors import InputError, first_line
from attent_jax.core.paths import is_file, is_remote
from attent_jax.core.storage import STAGING_PREFIX, make_private
from attent_jax.stored.adapters import header_in_autosave, write_snapshot


class Autosave:
    def __init__(self, folder: Path, seconds: float, feeds: Callable[[], Sequence[Feed]]) -> None:
        if is_file(folder):
            raise InputError(f"autosave {folder} is a file: name a folder")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder, self._seconds, self._feeds = folder, seconds, feeds
        self._stopping, self._writing = threading.Event(), threading.Lock()
        self._saved: dict[str, tuple[int, ...]] = {}
        self._unsaved: dict[str, Exception] = {}  # why each stream's latest save failed
        self._thread = threading.Thread(target=self._run, name="attent-autosave", daemon=True)
        self._owner = (
            None if is_remote(folder) else filelock.FileLock(folder / ".lock", thread_local=False)
        )
        try:
            if self._owner:  # a bucket has no locks
                self._owner.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"another Adapter is saving to {folder}: close that one, or name another folder"
            ) from None
        for leftover in folder.glob(STAGING_PREFIX + "[0-9a-f]" * 8):
            leftover.unlink()

    def _file(self, name: str) -> Path:
        """A name may be any text, such as a URL. The hash keeps apart those that look alike."""
        hashed = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:12]
        return self._folder / f"stream-{re.sub(r'[^A-Za-z0-9]+', '-', name)[:40]}-{hashed}.npz"

    def found(self) -> dict[Path, dict[str, Any]]:
        """Returns each save's header."""
        headers = {file: header_in_autosave(file) for file in self._folder.glob("stream-*.npz")}
        return {file: x for file, x in sorted(headers.items()) if file == self._file(x["stream"])}

    def secure(self, feed: Feed, file: Path) -> None:
        """Mends a file of an earlier release, which all could read and which may name a login."""
        if file == self._file(feed.name):
            make_private(file)
        else:
            self.save(feed)
            file.unlink()

    def start(self) -> None:
        self._saved = {feed.name: feed.version() for feed in self._feeds()}
        self._thread.start()

    def forget(self, feed: Feed) -> None:
        with self._writing:
            self._saved.pop(feed.name, None)
            self._unsaved.pop(feed.name, None)
            if not self._stopping.is_set():
                self._file(feed.name).unlink(missing_ok=True)

    @property
    def is_running(self) -> bool:
        return not self._stopping.is_set()

    def stop(self) -> None:
        """Saves once more, if it has started, and lets go of the folder. Raises if that failed."""
        self._stopping.set()
        if self._thread.is_alive() and threading.current_thread() is not self._thread:
            self._thread.join()
        if self._owner and not self._thread.is_alive():
            self._owner.release()
        for name, error in list(self._unsaved.items()):
            raise OSError(
                f"the last save of the stream {name!r} to {self._folder} failed "
                f"({first_line(error)}): `save` it to another place, or what it learnt is lost"
            ) from error

    def _run(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._stopping.wait(self._seconds)
            self.save_each()

    def save_each(self) -> None:
        for feed in self._feeds():
            try:
                self.save(feed)
            except Exception as error:  # a full disk must not stop the answers, or later saves
                self._unsaved[feed.name] = error
                feed.report_failure("a save", error)

    def save(self, feed: Feed) -> None:
        with self._writing:
            if not feed.is_removed and self._saved.get(feed.name) != (version := feed.version()):
                programs, now = feed.to_save()
                write_snapshot(self._file(feed.name), programs.job, feed.name, now)
                self._saved[feed.name] = version
            self._unsaved.pop(feed.name, None)
