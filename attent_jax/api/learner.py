"""The one thread that learns for all of an `Adapter`'s streams, and gives way to their answers."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jaxlib import xla_client
from threadpoolctl import ThreadpoolController

from attent_jax.api.feed import Feed, Lesson
from attent_jax.api.programs import Programs, Report
from attent_jax.core.contracts import Frozen

# The least shares of a CPU's time that answers leave to a step, however many of them wait.
_SHARE_IN_A_NEW_SHIFT, _SHARE_OTHERWISE = 1 / 4, 1 / 20
_TURNS_IN_A_NEW_SHIFT = 4  # for each turn of another stream
_LIMITING_BLAS = threading.Lock()


def _give_way() -> None:
    """Lets any other thread that wakes take this one's core at once. Only Linux has that."""
    if sys.platform == "linux":
        with suppress(OSError):  # some sandboxes refuse it
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


@cache
def _patient_cpu() -> jax.Device:
    """Returns the CPU with a thread pool of its own, at a low priority.

    In the usual pool, a step's work would queue in front of an answer's. Threads inherit the
    priority of the one that starts them.
    """
    with ThreadPoolExecutor(1, initializer=_give_way) as starter:
        return starter.submit(xla_client.make_cpu_client).result().local_devices()[0]


def _threaded_libraries() -> ThreadpoolController:
    """Only loaded libraries are found, so this loads the BLAS that JAX calls. That is slow."""
    import scipy.linalg  # noqa: F401

    return ThreadpoolController()


@contextmanager
def _without_blas_threads(libraries: ThreadpoolController) -> Iterator[None]:
    """BLAS's helpers keep the usual priority, and spin while they wait for a thread that gave way.

    The limit is the whole process's, so learners take turns, and each puts back what it found.
    """
    with _LIMITING_BLAS, libraries.limit(limits=1, user_api="blas"):
        yield


def step(lesson: Lesson, source: Frozen) -> tuple[Any, Report]:
    """Starts a step, and does not wait for it."""
    images = np.stack(lesson.images)
    if lesson.is_frozen:
        return lesson.state, lesson.programs.watch(source, images)
    return lesson.programs.learn(source, lesson.state, images)


class Learner:
    def __init__(self, feeds: Callable[[], Sequence[Feed]]) -> None:
        self._feeds, self._has_work, self._is_stopping = feeds, threading.Event(), False
        self._device = _patient_cpu() if jax.default_backend() == "cpu" else None
        self._libraries = _threaded_libraries()
        self._sources: dict[Programs, Frozen] = {}
        self._share = 0.0  # that the present step has a claim to
        self._last_turns: WeakKeyDictionary[Feed, float] = WeakKeyDictionary()
        self._thread = threading.Thread(target=self._run, name="attent-learner", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._has_work.set()

    def pause_after(self, seconds: float) -> float:
        """Returns how long answers must pause after taking this long, for a step to get its share.

        An accelerator needs no pause, because it runs steps and answers in the order they come.
        """
        return seconds * self._share / (1 - self._share) if self._device else 0

    def stop(self) -> None:
        """Waits for the step that is running, if any."""
        self._is_stopping = True
        self.wake()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def checked_step(self, lesson: Lesson) -> tuple[Any, Report]:
        """Returns a finished state that is known to answer, on the device that answers."""
        programs = lesson.programs
        source, before = self._source_of(programs), self._moved(lesson.state, self._device)
        with _without_blas_threads(self._libraries) if self._device else nullcontext():
            after, report = jax.block_until_ready(step(lesson._replace(state=before), source))
        if np.isnan(np.asarray(programs.predict(source, after, lesson.images[0][None])[0])).any():
            raise FloatingPointError("its logits were not finite; give a lower lr")
        return jax.block_until_ready(self._moved(after, None)), jax.device_get(report)

    def _source_of(self, programs: Programs) -> Frozen:
        if programs not in self._sources:
            self._sources[programs] = self._moved(programs.source, self._device)
        return self._sources[programs]

    def _moved(self, arrays: Any, device: jax.Device | None) -> Any:
        """Between two clients of one CPU, this shares the memory and copies nothing."""
        if self._device is None:
            return arrays
        return jax.device_put(jax.tree.map(np.asarray, arrays), device)

    def _run(self) -> None:
        while self._has_work.wait():
            self._has_work.clear()
            if self._is_stopping:
                return
            ready = [feed for feed in self._feeds() if feed.has_a_batch()]
            if ready and (lesson := (feed := max(ready, key=self._claim_of)).take()):
                self._teach(feed, lesson)
                self._last_turns[feed] = time.monotonic()
            if ready:
                self.wake()

    def _claim_of(self, feed: Feed) -> float:
        waited = time.monotonic() - self._last_turns.get(feed, -math.inf)
        return waited * (_TURNS_IN_A_NEW_SHIFT if feed.is_in_a_new_shift() else 1)

    def _starts_a_shift(self, feed: Feed, lesson: Lesson) -> bool:
        """Looks at a resting stream's drift score first, which costs a fraction of a step."""
        programs = lesson.programs
        is_steered = programs.job.settings["drift"] in ("steer", "auto")
        if lesson.is_frozen or feed.now().adapting or not (is_steered and self._device):
            return False
        with _without_blas_threads(self._libraries):
            return (
                float(programs.watch(self._source_of(programs), np.stack(lesson.images)).drift) > 1
            )

    def _teach(self, feed: Feed, lesson: Lesson) -> None:
        try:
            self._share = _SHARE_OTHERWISE
            if feed.is_in_a_new_shift() or self._starts_a_shift(feed, lesson):
                self._share = _SHARE_IN_A_NEW_SHIFT
            feed.publish(lesson, *self.checked_step(lesson))
        except Exception as error:  # whatever it is, the service must go on answering
            feed.give_up(lesson)
            feed.report_failure("a learning step", error)
        finally:
            self._share = 0
