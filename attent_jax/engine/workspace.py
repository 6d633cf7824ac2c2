"""An output folder that a job may be killed in at any moment, and come back to.

Until the job is finished, all of it lies in one hidden folder. Every file there appears whole or
not at all, and the checkpoint names the chunks of rows that belong to it.
"""

import json
import secrets
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from attent_jax.core.errors import InputError, RunError, reading, unreadable
from attent_jax.core.flags import as_flags
from attent_jax.core.paths import is_remote, remove
from attent_jax.core.storage import (
    STAGING_PREFIX,
    UNFINISHED,
    check_unused,
    read_npz,
    replacing,
    staged,
)
from attent_jax.data.batches import Segment
from attent_jax.engine.device_groups import DeviceGroup
from attent_jax.engine.hosts import id_of
from attent_jax.engine.used_images import OF_IMAGES, change_in_use, digests_of
from attent_jax.stored.checkpoints import Progress, read_checkpoint, read_header, write_checkpoint
from attent_jax.stored.jobs import Job, Layout, difference, read_job, settings_to_give

_SECONDS_TO_APPEAR = 5  # on a network file system


class Workspace:
    def __init__(self, out: Path, layout: Layout) -> None:
        self.out, self._layout = out, layout
        self._folder = out / UNFINISHED
        self._checkpoint = self._folder / "checkpoint.npz"
        self._images = self._folder / "images.npz"
        self._owner = self._folder / "owner"
        self._moving = self._folder / "moving"  # says that the files in `out` are this job's
        self._name = secrets.token_hex(8)  # of this start

    def _stored(self) -> tuple[dict[str, Any] | None, bool]:
        """Returns the job that the folder holds, if any, and whether it is finished."""
        if (mark := self.out / self._layout.mark).exists():
            return read_job(mark, self._layout), True
        return read_header(self._checkpoint) if self._checkpoint.exists() else None, False

    def settings(self) -> dict[str, Any]:
        """Returns the settings of the work that the folder holds, which are none for new work."""
        stored, _ = self._stored()
        return {} if stored is None else stored["settings"]

    def check(self, job: Job) -> bool:
        """Returns whether the job is finished. Refuses a folder that holds anything else.

        A part of the job is enough, so that its settings can be checked before the model loads.
        """
        if is_remote(self.out) and not self.out.exists():  # which spares several requests
            return False
        stored, finished = self._stored()
        if stored is None:
            if not self._moving.exists():
                check_unused(self.out, but=UNFINISHED)
            return False
        if not finished and self._images.exists():  # `check_images` looks at those more closely
            others = {name: x for name, x in job.fingerprints.items() if name not in OF_IMAGES}
            job = job._replace(fingerprints=others)
        if found := difference(stored, job):
            flags = as_flags(settings_to_give(stored, job))
            raise InputError(
                f"--out {self.out} holds {'finished' if finished else 'unfinished'} work with "
                f"{found}: repeat its command{f' with {flags}' if flags else ''}, or name another "
                "folder"
            )
        if finished or not stored["is_of_the_first_release"]:
            return finished
        if correction := job.correction(self.rows(Progress(None, {}, stored["chunks"]), "steps")):
            raise InputError(
                f"--out {self.out} holds unfinished work of an earlier release, which cannot go on "
                f"because {correction}: name another folder, or finish it with that release"
            )
        return False

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other commands out. What fails before its first checkpoint leaves nothing."""
        created = [] if is_remote(self.out) or self.out.exists() else [self.out]
        self._folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            if not is_remote(self.out):
                try:
                    stack.enter_context(filelock.FileLock(self._folder / "lock", blocking=False))
                except filelock.Timeout:
                    raise InputError(
                        f"another command is at work in {self.out}: wait for it, or name another "
                        "--out"
                    ) from None
            try:
                # A bucket has no locks. There the newer start takes over, and the older one stops.
                with replacing(self._owner) as file:
                    file.write(self._name.encode())
                for leftover in self._folder.glob(f"{STAGING_PREFIX}*"):
                    remove(leftover)
                yield
            finally:
                with suppress(OSError, RunError):
                    if self._is_over():
                        remove(self._folder)
                        for folder in created:
                            folder.rmdir()  # fails, as it should, unless it is empty

    def _is_over(self) -> bool:
        if (self.out / self._layout.mark).exists():
            return True
        if self._owner.exists():
            self._check_owner()
        return not (self._checkpoint.exists() or self._moving.exists())

    def tidy(self) -> None:
        """Removes what a kill just after the finish left behind."""
        with suppress(OSError):
            if self._folder.exists():
                remove(self._folder)

    def _check_owner(self) -> None:
        if not self._owner.exists() or self._owner.read_bytes() != self._name.encode():
            raise RunError(f"another command has taken over {self.out}, so this one leaves it")

    def restore(self, initial: Any) -> Progress:
        """Also reads all the rows, so that a damaged chunk is found before any new work."""
        if not self._checkpoint.exists():
            return Progress(initial, totals={}, chunks={})
        progress, checksum = read_checkpoint(self._checkpoint, initial), 0
        for text, _ in self._chunks(progress):
            checksum = zlib.crc32(text, checksum)
        if progress.checksum not in (None, checksum):
            raise unreadable(f"the rows in {self._folder}", "they have changed", self._start_again)
        return progress._replace(checksum=checksum)

    @property
    def _start_again(self) -> str:
        return f"delete {self._folder} to start again"

    def check_images(self, segments: Sequence[Segment]) -> None:
        """Refuses data that differs from the last start's in more than images yet to be used."""
        if not (self._checkpoint.exists() and self._images.exists()):
            return
        header = read_header(self._checkpoint)
        progress = Progress(None, {}, header["chunks"], position=header["position"])
        before = read_npz(self._images, self._start_again)
        skipped = {name for name, _ in self.rows(progress, "unreadable")}
        if change := change_in_use(before, segments, progress.position, skipped):
            raise InputError(
                f"--out {self.out} holds unfinished work with other data, as {change}: put the "
                "data back as it was, with --skip-unreadable if need be, or name another folder"
            )

    def save_images(self, segments: Sequence[Segment]) -> None:
        with replacing(self._images) as file:
            np.savez(file, **digests_of(segments))  # type: ignore[arg-type]

    def save(self, job: Job, progress: Progress) -> Progress:
        self._check_owner()
        if progress.unsaved:
            number = progress.chunks.get(self._name, 0)
            text = json.dumps(progress.unsaved).encode()
            with replacing(self._chunk(self._name, number)) as file:
                file.write(text)
            checksum = zlib.crc32(text, progress.checksum or 0)
            chunks = progress.chunks | {self._name: number + 1}
            progress = progress._replace(chunks=chunks, unsaved=(), checksum=checksum)
        write_checkpoint(self._checkpoint, job, progress)
        return progress

    def _chunk(self, start: str, number: int) -> Path:
        return self._folder / f"rows-{start}-{number}.json"

    def _chunks(self, progress: Progress) -> Iterator[tuple[bytes, Any]]:
        for start, count in progress.chunks.items():
            for path in (self._chunk(start, number) for number in range(count)):
                with reading(path, self._start_again):
                    steps = json.loads(text := path.read_bytes())
                yield text, steps

    def rows(self, progress: Progress, table: str) -> Iterator[Any]:
        """Yields all the rows of one table, in order, with a chunk at a time in memory."""
        for _, steps in self._chunks(progress):
            yield from (row for tables in steps for row in tables.get(table, ()))
        yield from (row for tables in progress.unsaved for row in tables.get(table, ()))

    def publish(self, write: Callable[[Path], None]) -> None:
        """Has `write` fill a local folder, whose contents then become the job's output."""
        self._check_owner()
        outputs = [self.out / name for name in self._layout.others]
        # What a start left that was killed at this point.
        for leftover in [*self.out.glob(f"{STAGING_PREFIX}*"), *outputs * self._moving.exists()]:
            remove(leftover)
        there = {path.name for path in self.out.iterdir()}
        if theirs := next((path for path in outputs if path.name in there), None):
            raise InputError(f"{theirs} is in the way: move it, and repeat the command")
        with staged(self.out, last=self._layout.mark) as folder:
            write(folder)
            self._check_owner()
            self._moving.write_bytes(b"")


def check_shared(out: Path, group: DeviceGroup) -> None:
    """Refuses an `out` that is a different folder on some host."""
    if group.host_count == 1:
        return
    probe = out / f"{STAGING_PREFIX}{secrets.token_hex(8)}"
    if group.leads:
        with replacing(probe) as file:
            file.write(b"Do all hosts see this?")
    try:
        theirs = out / group.share(probe.name)[0]
        deadline = time.monotonic() + _SECONDS_TO_APPEAR
        while not (seen := theirs.exists()) and time.monotonic() < deadline:
            time.sleep(0.2)
        seen_by = group.share(seen)
    finally:
        probe.unlink(missing_ok=True)
    if not all(seen_by):
        raise InputError(
            f"--out {out} is not the same folder on hosts {id_of(0)} and "
            f"{id_of(seen_by.index(False))}: give a gs:// path, or one on a file system that "
            "they share"
        )
