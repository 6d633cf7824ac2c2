"""The parts of an `Adapter` that its threads share."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from attent_jax.api.autosave import Autosave
from attent_jax.api.feed import Feed, Lesson
from attent_jax.api.learner import Learner, step
from attent_jax.api.programs import Programs
from attent_jax.api.stream_names import public_name
from attent_jax.api.teaching import Question, class_of, with_label
from attent_jax.core.errors import InputError
from attent_jax.core.settings import Preprocess
from attent_jax.stored.adapters import Snapshot, preprocess_of_snapshot, read_snapshot

DEFAULT_STREAM = "default"
_LONGEST_NAME = 200


class Answered(NamedTuple):
    probabilities: np.ndarray
    class_names: tuple[str, ...]  # with any that were taught


class Service:
    def __init__(
        self,
        programs: Callable[[Preprocess | None], Programs],
        max_streams: int,
        questions: int = 0,
    ) -> None:
        """`programs` takes the resizing that a save began with, or None for a new stream."""
        self._programs, self._max_streams, self._questions = programs, max_streams, questions
        self._feeds = {DEFAULT_STREAM: Feed(DEFAULT_STREAM, self._programs(None), questions)}
        self._lock = threading.Lock()
        self._learner: Learner | None = None
        self._autosave: Autosave | None = None

    def learn_in_background(self) -> None:
        self._learner = Learner(self.feeds)

    def keep_saved(self, folder: Path, seconds: float) -> None:
        self._autosave = Autosave(folder, seconds, self.feeds)
        for name, file in self._autosave.found().items():
            self.restore(feed := self._new_feed(public_name(name)), file)
            self._autosave.secure(feed, file)
        self._autosave.start()

    def close(self) -> None:
        for worker in (self._learner, self._autosave):
            if worker is not None:
                worker.stop()

    def feeds(self) -> list[Feed]:
        return list(self._feeds.values())

    def feed(self, name: str) -> Feed:
        if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME):
            raise InputError(
                f"that cannot name a stream: give a text of 1 to {_LONGEST_NAME} characters"
            )
        feed = self._feeds.get(public := public_name(name)) or self._new_feed(public)
        if name != public:
            feed.given_name = name
        return feed

    def _new_feed(self, name: str) -> Feed:
        with self._lock:
            if name not in self._feeds and len(self._feeds) > self._max_streams:
                raise InputError(
                    f"there are {self._max_streams} named streams already, and no room for "
                    f"{name!r}: remove one, or give a higher max_streams"
                )
            return self._feeds.setdefault(name, Feed(name, self._programs(None), self._questions))

    def remove(self, feed: Feed) -> None:
        if feed.name == DEFAULT_STREAM:
            raise InputError("the Adapter's own stream cannot be removed: `reset` it")
        with self._lock:
            if not feed.is_removed:
                feed.is_removed = True
                if self._autosave is not None:
                    self._autosave.forget(feed)
                del self._feeds[feed.name]
        self.reset(feed)  # so that a handle that someone keeps holds no state

    def reset(self, feed: Feed) -> None:
        feed.go_on_from(feed.programs, Snapshot(feed.programs.first_state))

    def restore(self, feed: Feed, file: Path) -> None:
        programs = self._programs(preprocess_of_snapshot(file))
        feed.go_on_from(programs, read_snapshot(file, programs.job, programs.first_state))
        feed.was_restored = True

    def set_frozen(self, feed: Feed, is_frozen: bool) -> None:
        """Saves at once, so that no restart finds the stream as it was before."""
        feed.set_frozen(is_frozen)
        self._save_now(feed)

    def teach(self, feed: Feed, pixels: np.ndarray, label: object) -> None:
        """The stream goes on answering meanwhile. With autosave, the label is on the disk after."""
        with feed.teaching:
            with feed.lock:
                programs, now = feed.programs, feed.now()
            understood = class_of(label, programs, now.taught)
            features = programs.predict(programs.source, now.state, pixels[None])[1]
            if features is None or not np.isfinite(features).all():
                raise InputError("the method gives no finite features to teach from: use another")
            example, recent = Question(pixels, np.array(features)), feed.recent.features(now.taught)
            feed.set_taught(with_label(now.taught, example, understood, programs, recent))
        self._save_now(feed)

    def _save_now(self, feed: Feed) -> None:
        if self._autosave is not None and self._autosave.is_running:
            self._autosave.save(feed)

    def answer(self, feed: Feed, pixels: np.ndarray) -> Answered:
        """Answers the image, and queues it to be learnt from."""
        if feed.programs.conflict and not feed.was_restored:
            raise InputError(feed.programs.conflict)
        if self._learner is None:
            with feed.lock:  # calls take turns, so that the answers are those of `adapt`
                answered = _predict(feed, pixels)
                while lesson := feed.take():
                    _start_a_step(feed, lesson)
        else:
            answered = _predict(feed, pixels)
            self._learner.wake()
        return answered

    def warm_up(self) -> None:
        conflict = self._programs(None).conflict
        if conflict and not any(feed.was_restored for feed in self.feeds()):
            raise InputError(conflict)
        for programs in {feed.programs for feed in self.feeds()} | {self._programs(None)}:
            side, source, state = programs.pipeline.size, programs.source, programs.first_state
            shape = (programs.batch_size, side, side, 3)
            images = tuple(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
            jax.block_until_ready(programs.predict(source, state, images[0][None]))
            for is_frozen in (True, False):
                lesson = Lesson(programs, state, images, is_frozen)
                if self._learner is None:
                    jax.block_until_ready(step(lesson, source))
                else:
                    self._learner.checked_step(lesson)


def _predict(feed: Feed, pixels: np.ndarray) -> Answered:
    with feed.lock:
        programs, now = feed.programs, feed.now()
    probabilities, features = jax.device_get(
        programs.predict(programs.source, now.state, pixels[None])
    )
    feed.add(pixels)
    # A copy, because a view would keep the device's buffer alive.
    feed.recent.add(pixels, None if features is None else features.copy())
    if (taught := now.taught) is None:
        return Answered(probabilities, programs.class_names)
    names = programs.class_names + taught.new_names
    return Answered(softmax(features @ taught.kernel + taught.bias), names)


def _start_a_step(feed: Feed, lesson: Lesson) -> None:
    """JAX runs it while the caller goes on. Only the next answer waits for it."""
    try:
        feed.publish(lesson, *step(lesson, lesson.programs.source))
    finally:
        feed.give_up(lesson)  # does nothing once it is published
