"""The one thread that learns for all of an `Adapter`'s streams, and gives way to their answers."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import jax
import numpy as np
from jaxlib import xla_client
from threadpoolctl import ThreadpoolController

from attent_jax.api.feed import Feed, Lesson
from attent_jax.api.programs import Programs, Report
from attent_jax.core.contracts import Frozen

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
        self._thread = threading.Thread(target=self._run, name="attent-learner", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._has_work.set()

    def stop(self) -> None:
        """Waits for the step that is running, if any."""
        self._is_stopping = True
        self.wake()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def checked_step(self, lesson: Lesson) -> tuple[Any, Report]:
        """Returns a finished state that is known to answer, on the device that answers."""
        programs = lesson.programs
        if programs not in self._sources:
            self._sources[programs] = self._moved(programs.source, self._device)
        source, before = self._sources[programs], self._moved(lesson.state, self._device)
        with _without_blas_threads(self._libraries) if self._device else nullcontext():
            after, report = jax.block_until_ready(step(lesson._replace(state=before), source))
        if np.isnan(np.asarray(programs.predict(source, after, lesson.images[0][None])[0])).any():
            raise FloatingPointError("its logits were not finite; give a lower lr")
        return jax.block_until_ready(self._moved(after, None)), jax.device_get(report)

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
            for feed in self._feeds():  # a turn for each
                if not self._is_stopping and (lesson := feed.take()):
                    self._teach(feed, lesson)
                    self.wake()

    def _teach(self, feed: Feed, lesson: Lesson) -> None:
        try:
            feed.publish(lesson, *self.checked_step(lesson))
        except Exception as error:  # whatever it is, the service must go on answering
            feed.give_up(lesson)
            feed.report_failure("a learning step", error)
