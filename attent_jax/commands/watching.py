"""`attent adapt --watch`: a run that goes on as files arrive in its folder.

Each file is answered alone, and `--gather` collects the batches, so the answers depend on the
order of arrival and not on its timing. The checkpoint in `.unfinished/` is the record of what has
been answered, and stays. The run's usual files are written again from it after each arrival.
"""

import json
import math
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from attent_jax.assembly.images import OpenedData, as_begun, check_bits, in_arrival_order
from attent_jax.assembly.library import Library
from attent_jax.assembly.plan import Plan, resolve
from attent_jax.commands.options import Adapt
from attent_jax.commands.runs import as_task
from attent_jax.core.errors import InputError
from attent_jax.core.offers import Offer, check_needs
from attent_jax.core.paths import as_path, is_remote, remove, resolved
from attent_jax.core.progress import say
from attent_jax.core.run_settings import RunSettings
from attent_jax.core.storage import STAGING_PREFIX, UNFINISHED, digest, write_json
from attent_jax.data.arrivals import Arrivals
from attent_jax.data.batches import HostBatch, Unreadable, attempt, map_ahead
from attent_jax.data.dataset import NO_LABEL, Record
from attent_jax.data.decode import bits_in_use
from attent_jax.engine.device_groups import all_devices
from attent_jax.engine.tasks import Outcome, Task
from attent_jax.engine.workspace import Workspace
from attent_jax.reports.teaching import counted
from attent_jax.stored.jobs import Job
from attent_jax.stored.runs import RESULT, RUN

# A watched run is never finished, so its result is no mark of that.
_LAYOUT = RUN._replace(mark=f"{UNFINISHED}/finished")
_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_BETWEEN_SAVES = 10  # while a backlog is worked off
_REST = 4  # times as long as listing or saving took, so that neither grows to fill the time


class _BeforeAnyFile(Library):
    """A plan needs a data set for its layout and its resizing. The batches come from elsewhere."""

    def images(self, settings: RunSettings) -> OpenedData:
        return in_arrival_order(str(settings.data), settings.reading, ["."])


def watch(settings: Adapt) -> None:
    root, out = as_path(settings.data), as_path(settings.out)
    if is_remote(root) or is_remote(out):
        raise InputError("--watch works on a disk, and not in a bucket: give local folders")
    if resolved(root) == resolved(out):
        raise InputError("--out is the folder that is watched: name another one")
    if (out / RESULT).exists() and not (out / UNFINISHED).exists():
        raise InputError(
            f"--out {out} holds a finished run, which has no state to go on from: name a new folder"
        )
    workspace = Workspace(out, _LAYOUT)
    reading = as_begun(settings.reading, workspace.settings())
    plan = resolve(replace(settings, reading=reading), _BeforeAnyFile())
    job = _checked_job(plan, workspace)
    task = as_task(plan, all_devices(), settings.execution.memory)._replace(job=job)
    with workspace.claimed():
        _Watcher(plan, task, workspace).run()


def _checked_job(plan: Plan, workspace: Workspace) -> Job:
    """Finds every mistake that needs no image, so that none waits for the first file."""
    plan.check_batch_size()
    workspace.check(Job(plan.stored_settings))
    if plan.choice.settings.gather:
        check_needs({Offer.STAGES: "adapting under --watch"}, plan.checkpoint)
    plan.check_model()
    if plan.choice.statistics and (conflict := plan.resizing_conflict(plan.statistics)):
        raise InputError(conflict)
    # Files are known by their names, which would mean other files in another folder.
    folder = digest(str(resolved(as_path(str(plan.settings.data)))))
    job = plan.job()
    workspace.check(job := job._replace(fingerprints={**job.fingerprints, "data": [folder]}))
    return job


class _Watcher:
    def __init__(self, plan: Plan, task: Task, workspace: Workspace) -> None:
        reading = plan.settings.reading
        self._task, self._workspace, self._pipeline = task, workspace, plan.pipeline
        self._root, self._limit = as_path(str(plan.settings.data)), reading.limit or math.inf
        self._is_stopping, self._knows_depth = False, reading.bit_depth is not None
        self._frozen = task.engine.replicate(task.frozen)
        initial = task.engine.initial_state(task.init, self._frozen)
        self._now = self._resumed = workspace.restore(initial)
        answered = (file for file, *_ in workspace.rows(self._now, "predictions"))
        self._arrivals = Arrivals(self._root, answered)
        self._published, self._saved_at = 0, time.monotonic()
        self._saving_took = self._rests_until = 0.0

    def run(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "_is_stopping", True))
        out, limit = self._workspace.out, self._limit
        say(f"Watching {self._root}, with {self._count()} answered. Ctrl-C stops it.")
        while not self._is_stopping and self._now.images < limit:
            started = time.monotonic()
            names = self._arrivals.settled()
            rest = max(_SECONDS_BETWEEN_LOOKS, _REST * (time.monotonic() - started))
            self._answer(names)
            if time.monotonic() >= self._rests_until:
                self._save()
            time.sleep(rest)
        self._save()
        say(f"Stopped after {self._count()}. To go on in {out}, run the command again.")

    def _count(self) -> str:
        return counted(self._now.images, "image")

    def _read(self, name: str) -> np.ndarray | Unreadable | None:
        """Returns None for a file that has changed since it settled."""
        record = Record(name, self._root / name, NO_LABEL)
        pixels = attempt(lambda: self._pipeline.pixels(record, 0), record, True)
        if not self._knows_depth and isinstance(pixels, np.ndarray):
            bits = attempt(lambda: bits_in_use(record.image), record, True)
            if isinstance(bits, int):
                check_bits(bits)
                self._knows_depth = True
        return pixels if self._arrivals.is_unchanged(name) else None

    def _batches(self, names: Sequence[str]) -> Iterator[HostBatch]:
        number = self._now.images
        with closing(map_ahead(self._read, names, ahead=4)) as images:
            for name, pixels in zip(names, images, strict=True):
                if self._is_stopping or number >= self._limit:
                    return
                if isinstance(pixels, Unreadable):
                    self._arrivals.mark_unreadable(*pixels)
                elif pixels is not None:
                    ids, number = np.array([number], np.int32), number + 1
                    self._arrivals.mark_answered(name)
                    yield HostBatch(pixels[None], ids, [name], [NO_LABEL], whole=ids)

    def _answer(self, names: Sequence[str]) -> None:
        task, batches, started = self._task, self._batches(names), time.monotonic()
        for step in task.engine.run(self._frozen, None, self._now.state, batches):
            now, count = self._now, self._now.images + 1
            totals, tables = task.account(now.totals, step, count)
            self._now = now._replace(
                state=step.state,
                totals=totals,
                unsaved=(*now.unsaved, tables),
                seconds=now.seconds + time.monotonic() - started,
                position=count,
                images=count,
                steps=count,
            )
            if time.monotonic() >= max(self._saved_at + _SECONDS_BETWEEN_SAVES, self._rests_until):
                self._save()
            started = time.monotonic()

    def _save(self) -> None:
        """The checkpoint comes first, so that no kill takes back an answer that was published."""
        if self._published == self._now.images:
            return
        started = time.monotonic()
        if self._now.unsaved:
            self._now = self._workspace.save(self._task.job, self._now)
        unreadable = [Unreadable(*each) for each in self._arrivals.unreadable.items()]
        rows = partial(self._workspace.rows, self._now)
        outcome = Outcome(self._now, rows, unreadable, self._resumed.steps)
        _publish(self._task, outcome, self._workspace.out)
        self._published, self._saved_at = self._now.images, time.monotonic()
        # The first save is slow only because it imports libraries, so the shorter of two counts.
        took, self._saving_took = self._saving_took, self._saved_at - started
        self._rests_until = self._saved_at + _REST * min(took, self._saving_took)
        say(f"{self._task.title}: {self._workspace.out} has the answers to {self._count()}")


def _publish(task: Task, outcome: Outcome, out: Path) -> None:
    """Replaces the run's files. A reader finds each file whole, and the result comes last."""
    new, old = (out / UNFINISHED / f"{STAGING_PREFIX}{name}" for name in ("new", "old"))
    new.mkdir()
    task.write(new, outcome)
    result = json.loads((new / RESULT).read_text())
    result["fingerprints"]["data"] = [digest([file for file, *_ in outcome.rows("predictions")])]
    write_json(new / RESULT, result)
    old.mkdir()
    for name in (*RUN.others, RESULT):
        if (out / name).exists() and not (new / name).is_file():  # no folder replaces another
            (out / name).rename(old / name)
        if (new / name).exists():
            (new / name).replace(out / name)
    remove(old)
    remove(new)
