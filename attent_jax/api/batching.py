"""Answering in one pass the images that several threads ask about at the same time.

No image waits for company. Those that come during a pass share the next one, which one of their
own threads runs.
"""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from attent_jax.api.programs import Predicted, Programs

_SECONDS_OF_CREDIT = 2.0


def _predicted(programs: Programs, state: Any, images: Sequence[np.ndarray]) -> list[Predicted]:
    parts = jax.device_get(programs.predict(programs.source, state, np.stack(images)))
    # Copies, because a view would keep the device's buffer alive.
    return [
        Predicted(*(None if part is None else part[row].copy() for part in parts))
        for row in range(len(images))
    ]


def predicted_alone(programs: Programs, state: Any, pixels: np.ndarray) -> Predicted:
    return _predicted(programs, state, [pixels])[0]


@dataclass(eq=False)
class _Question:
    programs: Programs
    state: Any
    pixels: np.ndarray
    answer: Any = None  # its row of `Predicted`


class Batcher:
    def __init__(self, pause_after: Callable[[float], float]) -> None:
        """`pause_after` takes the seconds of a pass, and gives those to leave to the learner."""
        self._pause_after, self._changed = pause_after, threading.Condition()
        self._waiting: list[_Question] = []
        self._is_busy, self._resumes_at = False, 0.0

    def answers(
        self, programs: Programs, state: Any, images: Sequence[np.ndarray]
    ) -> list[Predicted]:
        own = [_Question(programs, state, pixels) for pixels in images]

        def are_answered() -> bool:
            return all(question.answer is not None for question in own)

        with self._changed:
            self._waiting += own
        try:
            while self._takes_a_turn(unless=are_answered):
                try:
                    self._run_a_pass()
                finally:
                    with self._changed:
                        self._is_busy = False
                        self._changed.notify_all()
        finally:
            with self._changed:
                self._waiting = [each for each in self._waiting if each not in own]
        return [question.answer for question in own]

    def _takes_a_turn(self, unless: Callable[[], bool]) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: unless() or not self._is_busy)
            if unless():
                return False
            self._is_busy = True
            return True

    def _run_a_pass(self) -> None:
        """Answers the oldest question, with any others that are put to the same weights."""
        time.sleep(max(self._resumes_at - time.perf_counter(), 0))
        with self._changed:
            waiting = [each for each in self._waiting if each.answer is None]
        programs, state = waiting[0].programs, waiting[0].state
        alike = [each for each in waiting if each.programs is programs and each.state is state]
        taken = alike[: max(size for size in programs.pass_sizes if size <= len(alike))]
        started = time.perf_counter()
        rows = _predicted(programs, state, [each.pixels for each in taken])
        ended = time.perf_counter()
        # Earlier gaps between passes count towards the pause, so a light load never waits.
        owed = max(self._resumes_at - started, -_SECONDS_OF_CREDIT) + self._pause_after(
            ended - started
        )
        self._resumes_at = ended + owed
        for question, row in zip(taken, rows, strict=True):
            question.answer = row
