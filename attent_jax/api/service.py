"""The parts of an `Adapter` that its threads share."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from attent_jax.api.autosave import Autosave
from attent_jax.api.batching import Batcher, predicted_alone
from attent_jax.api.feed import Feed, Lesson
from attent_jax.api.images import size_of_image
from attent_jax.api.learner import Learner, step
from attent_jax.api.programs import Predicted, Programs
from attent_jax.api.stream_names import public_name
from attent_jax.api.teaching import Example, class_of, digest_of, with_label, without_label
from attent_jax.core.errors import InputError
from attent_jax.core.settings import Preprocess
from attent_jax.data.masks import Mask
from attent_jax.data.pipeline import Pipeline
from attent_jax.models.heads.pixels import mask_from
from attent_jax.stored.adapters import (
    Snapshot,
    figures_of_snapshot,
    preprocess_of_snapshot,
    read_snapshot,
)
from attent_jax.stored.teaching import Taught

DEFAULT_STREAM = "default"
_LONGEST_NAME = 200


class TooManyStreamsError(InputError):
    pass


class Answered(NamedTuple):
    probabilities: np.ndarray
    logits: np.ndarray
    features: np.ndarray
    class_names: tuple[str, ...]  # with any that were taught

    def likeliest(self) -> tuple[int, float]:
        """Returns a class and its confidence. For a frame, they are as in predictions.csv."""
        if np.isnan(self.probabilities).any():  # the argmax would be class 0
            raise FloatingPointError("the logits are not finite: `reset`, and give a lower lr")
        each = self.probabilities.reshape(-1, self.probabilities.shape[-1])
        return int(np.bincount(each.argmax(axis=1)).argmax()), float(each.max(axis=1).mean())

    def mask(self, image: Any, pipeline: Pipeline) -> Mask | None:
        """Returns a pixel-wise answer, at the size of the image that it was for."""
        if self.probabilities.ndim == 1:
            return None
        return mask_from(self.probabilities, size_of_image(image, pipeline))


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
        self._batcher: Batcher | None = None

    def learn_in_background(self) -> None:
        self._learner = Learner(self.feeds)
        self._batcher = Batcher(self._learner.pause_after)

    def keep_saved(self, folder: Path, seconds: float) -> None:
        self._autosave = Autosave(folder, seconds, self.feeds)
        for file, header in self._autosave.found().items():
            feed = self._new_feed(public_name(header["stream"]))
            programs = self._programs(header["settings"]["preprocess"])
            figures = figures_of_snapshot(file, header, programs.job, programs.first_state)
            read = partial(read_snapshot, file, programs.job, programs.first_state)
            feed.stand_for(programs, figures, read)
            feed.was_restored = True
            self._autosave.secure(feed, file)
        self._feeds[DEFAULT_STREAM].load()  # the Adapter holds it already, and never asks for it
        self._autosave.start()

    def save_each(self) -> None:
        if self._autosave is not None:
            self._autosave.save_each()

    def close(self) -> None:
        for worker in (self._learner, self._autosave):
            if worker is not None:
                worker.stop()

    def feeds(self) -> list[Feed]:
        return list(self._feeds.values())

    def find(self, name: str) -> Feed | None:
        """Returns the stream if there is one. Its save may still be unread."""
        if isinstance(name, str) and (feed := self._feeds.get(name)):  # its hash may make it long
            return feed
        if not (isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME):
            raise InputError(
                f"that cannot name a stream: give a text of 1 to {_LONGEST_NAME} characters"
            )
        return self._feeds.get(public_name(name))

    def feed(self, name: str) -> Feed:
        feed = self.find(name) or self._new_feed(public_name(name))
        if name != feed.name:
            feed.given_name = name
        feed.load()
        return feed

    def _new_feed(self, name: str) -> Feed:
        with self._lock:
            if name not in self._feeds and len(self._feeds) > self._max_streams:
                raise TooManyStreamsError(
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
        self._save_now(feed)

    def restore(self, feed: Feed, file: Path) -> None:
        programs = self._programs(preprocess_of_snapshot(file))
        feed.go_on_from(programs, read_snapshot(file, programs.job, programs.first_state))
        feed.was_restored = True

    def set_frozen(self, feed: Feed, is_frozen: bool) -> None:
        """Saves at once, so that no restart finds the stream as it was before."""
        feed.set_frozen(is_frozen)
        self._save_now(feed)

    def example(self, feed: Feed, pixels: np.ndarray) -> Example:
        """Returns the image with the features that the stream gives it now."""
        with feed.lock:
            programs, state = feed.programs, feed.now().state
        return Example(digest_of(pixels), predicted_alone(programs, state, pixels).features)

    def teach(self, feed: Feed, example: Example, label: object) -> None:
        """The stream goes on answering meanwhile. With autosave, the label is on the disk after.

        None takes the image's label back.
        """
        with feed.teaching:
            with feed.lock:
                programs, taught = feed.programs, feed.now().taught
            recent = feed.recent.features(taught)
            if label is None:
                feed.set_taught(without_label(taught, example.digest, programs, recent))
            else:
                understood = class_of(label, programs, taught)
                if example.features is None or not np.isfinite(example.features).all():
                    raise InputError(
                        "the method gives no finite features to teach from: use another"
                    )
                feed.set_taught(with_label(taught, example, understood, programs, recent))
        self._save_now(feed)

    def _save_now(self, feed: Feed) -> None:
        if self._autosave is not None and self._autosave.is_running:
            self._autosave.save(feed)

    def answers(self, feed: Feed, images: Sequence[np.ndarray]) -> list[Answered]:
        """Answers the images, and queues them to be learnt from."""
        if feed.programs.conflict and not feed.was_restored:
            raise InputError(feed.programs.conflict)
        if self._learner is None:
            with feed.lock:  # calls take turns, so that the answers are those of `adapt`
                return [self._answer_and_learn(feed, pixels) for pixels in images]
        answers = self._answers(feed, images)
        if feed.has_a_batch():
            self._learner.wake()
        return answers

    def _answers(self, feed: Feed, images: Sequence[np.ndarray]) -> list[Answered]:
        with feed.lock:
            programs, now = feed.programs, feed.now()
        if self._batcher is None:
            rows = [predicted_alone(programs, now.state, pixels) for pixels in images]
        else:
            rows = self._batcher.answers(programs, programs.answering(now.state), images)
        for pixels, row in zip(images, rows, strict=True):
            feed.add(pixels)
            feed.recent.add(pixels, row.features)
        return [_as_taught(row, programs.class_names, now.taught) for row in rows]

    def _answer_and_learn(self, feed: Feed, pixels: np.ndarray) -> Answered:
        [answer] = self._answers(feed, [pixels])
        while lesson := feed.take():
            _start_a_step(feed, lesson)
        return answer

    def warm_up(self) -> None:
        conflict = self._programs(None).conflict
        if conflict and not any(feed.was_restored for feed in self.feeds()):
            raise InputError(conflict)
        for programs in {feed.programs for feed in self.feeds()} | {self._programs(None)}:
            source, state = programs.source, programs.first_state
            shape = (programs.batch_size, *programs.pipeline.shape)
            images = tuple(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
            for size in programs.pass_sizes if self._learner else [1]:
                jax.block_until_ready(programs.predict(source, state, np.stack(images[:1] * size)))
            for is_frozen in (True, False):
                lesson = Lesson(programs, state, images, is_frozen)
                if self._learner is None:
                    jax.block_until_ready(step(lesson, source))
                else:
                    self._learner.checked_step(lesson)


def _as_taught(row: Predicted, names: tuple[str, ...], taught: Taught | None) -> Answered:
    if taught is None:
        return Answered(*row, names)
    logits = row.features @ taught.kernel + taught.bias
    return Answered(softmax(logits), logits, row.features, names + taught.new_names)


def _start_a_step(feed: Feed, lesson: Lesson) -> None:
    """JAX runs it while the caller goes on. Only the next answer waits for it."""
    try:
        feed.publish(lesson, *step(lesson, lesson.programs.source))
    finally:
        feed.give_up(lesson)  # does nothing once it is published
