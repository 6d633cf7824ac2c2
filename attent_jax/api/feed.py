"""One stream's state, and every change to it. Each is a swap of an immutable snapshot."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from attent_jax.api.programs import Programs, Report
from attent_jax.api.teaching import Recent
from attent_jax.core.errors import first_line
from attent_jax.methods.stages.collapse import COLLAPSE_WARNING
from attent_jax.stored.adapters import Snapshot
from attent_jax.stored.teaching import Taught

log = logging.getLogger(__name__)

_QUEUED_BATCHES = 2
_STEPS_REMEMBERED = 120


@dataclass(frozen=True)
class Status:
    drift: float | None
    adapting: bool
    answered: int
    learnt: int
    dropped: int
    collapses: int
    failures: int
    last_failure: str | None
    labels: int = 0
    accuracy: tuple[float, float, float] | None = None  # in percent, with its 90 % interval


class Lesson(NamedTuple):
    """A batch that has left the queue, with all that its step needs."""

    programs: Programs
    state: Any
    images: tuple[np.ndarray, ...]
    is_frozen: bool


class PastStep(NamedTuple):
    time: float  # in seconds since 1970
    drift: float | None
    adapting: bool
    has_learnt: bool
    recolours: bool


class Feed:
    def __init__(self, name: str, programs: Programs, questions: int = 0) -> None:
        self.name, self.programs, self.lock = name, programs, threading.RLock()
        self.given_name = name  # which may hold a password, and never leaves the process
        self.recent, self.teaching = Recent(questions), threading.Lock()
        self.is_removed = self.was_restored = False
        self._now = Snapshot(programs.first_state)
        self._lesson: Lesson | None = None  # that the learner is at
        self._report: Report | None = None  # of a step that may still be running
        self._starts = self._failures = self._lessons = 0
        self._last_failure: str | None = None
        self._steps: deque[PastStep] = deque(maxlen=_STEPS_REMEMBERED)
        self._reported_at = 0.0
        self._read_save: Callable[[], Snapshot] | None = None

    @property
    def is_frozen(self) -> bool:
        return self._now.frozen

    def now(self) -> Snapshot:
        """Returns the snapshot, with the last step's report taken in."""
        with self.lock:
            if self._report is not None:
                drift, adapting, collapsed, has_learnt, recolours = map(float, self._report)
                if collapsed:
                    log.warning(COLLAPSE_WARNING)
                self._report = None
                self._now = self._now._replace(
                    drift=None if np.isnan(drift) else drift,
                    adapting=bool(adapting),
                    collapses=self._now.collapses + int(collapsed),
                )
                done = map(bool, (adapting, has_learnt, recolours))
                self._steps.append(PastStep(self._reported_at, self._now.drift, *done))
            return self._now

    def steps(self) -> list[PastStep]:
        """Returns the latest steps since this process started."""
        with self.lock:
            self.now()
            return list(self._steps)

    def is_in_a_new_shift(self) -> bool:
        with self.lock:
            is_shifted = (self.now().drift or 0) > 1 and not self.is_frozen
            return is_shifted and bool(self._steps) and self._steps[-1].has_learnt

    def has_a_batch(self) -> bool:
        return len(self._now.waiting) >= self.programs.batch_size

    def to_save(self) -> tuple[Programs, Snapshot]:
        with self.lock:
            self.load()
            now, taken = self.now(), self._lesson.images if self._lesson else ()
            return self.programs, now._replace(waiting=(*taken, *now.waiting)) if taken else now

    def version(self) -> tuple[int, ...]:
        """Returns what differs whenever there is something new to save."""
        with self.lock:
            now = self._now
            return self._starts, now.answered, now.learnt, now.dropped, now.frozen, self._lessons

    def status(self) -> Status:
        with self.lock:
            now, failures = self.now(), (self._failures, self._last_failure)
            counts = (now.answered, now.learnt, now.dropped, now.collapses)
            taught: Any = (len(now.taught.labels), now.taught.accuracy) if now.taught else ()
            return Status(
                now.drift, now.adapting and not self.is_frozen, *counts, *failures, *taught
            )

    def add(self, pixels: np.ndarray) -> None:
        """Queues an answered image. A full queue loses its oldest, which say least about now."""
        with self.lock:
            now = self.now()
            waiting = (*now.waiting, pixels)[-_QUEUED_BATCHES * self.programs.batch_size :]
            dropped = now.dropped + len(now.waiting) + 1 - len(waiting)
            self._now = now._replace(waiting=waiting, answered=now.answered + 1, dropped=dropped)

    def take(self) -> Lesson | None:
        """Returns a batch for a step, if one has gathered."""
        with self.lock:
            now, size = self.now(), self.programs.batch_size
            if not self.has_a_batch():
                return None
            self._now = now._replace(waiting=now.waiting[size:])
            self._lesson = Lesson(self.programs, now.state, now.waiting[:size], self.is_frozen)
            return self._lesson

    def publish(self, lesson: Lesson, state: Any, report: Report) -> None:
        with self.lock:
            if lesson is self._lesson:  # or else a reset, a restore or a freeze has overtaken it
                learnt = self._now.learnt + len(lesson.images) * (not lesson.is_frozen)
                self._now = self._now._replace(state=state, learnt=learnt)
                self._lesson, self._report, self._reported_at = None, report, time.time()

    def give_up(self, lesson: Lesson) -> None:
        with self.lock:
            if lesson is self._lesson:
                dropped = self._now.dropped + len(lesson.images)
                self._now, self._lesson = self._now._replace(dropped=dropped), None

    def report_failure(self, work: str, error: Exception) -> None:
        message = f"{work} failed: {first_line(error)}"
        with self.lock:
            is_new, self._last_failure = message != self._last_failure, message
            self._failures += 1
        if is_new:
            log.error("stream %r goes on from its last good state, as %s", self.name, message)

    def set_taught(self, taught: Taught | None) -> None:
        with self.lock:
            self._now, self._lessons = self._now._replace(taught=taught), self._lessons + 1

    def set_frozen(self, is_frozen: bool) -> None:
        with self.lock:
            if is_frozen == self.is_frozen:
                return
            if self._lesson and not self._lesson.is_frozen:
                self.give_up(self._lesson)
            if not is_frozen:
                self._now = self._now._replace(waiting=())
            self._now = self._now._replace(frozen=is_frozen)

    def go_on_from(self, programs: Programs, snapshot: Snapshot) -> None:
        """Only `set_frozen` ever ends a freeze."""
        with self.teaching, self.lock:
            self.recent.clear()
            snapshot = snapshot._replace(frozen=snapshot.frozen or self.is_frozen)
            self.programs, self._now, self._lesson, self._report = programs, snapshot, None, None
            self._starts, self._read_save = self._starts + 1, None
            self._steps.clear()

    def stand_for(
        self, programs: Programs, figures: Snapshot, read: Callable[[], Snapshot]
    ) -> None:
        """Takes a save's figures, which are enough for a status. `load` reads the rest."""
        self.go_on_from(programs, figures)
        self._read_save = read

    def load(self) -> None:
        with self.lock:
            if self._read_save is not None:
                self._now, self._read_save = self._read_save(), None
