"""What `attent serve` does with an `Adapter`, apart from HTTP: answers with ids, and labels."""

import io
import os
import secrets
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np
from PIL import Image

from attent_jax.api.adapter import Adapter
from attent_jax.api.feed import Feed
from attent_jax.api.images import bits_of, pixels_of
from attent_jax.api.service import DEFAULT_STREAM, Answered
from attent_jax.api.teaching import Example, digest_of, head_in_force
from attent_jax.assembly.images import check_bits
from attent_jax.core.errors import InputError
from attent_jax.data.labels.new_classes import CANNOT_TELL, NEW, spellings
from attent_jax.models.heads.catalogue import head_of
from attent_jax.reports import streams as words
from attent_jax.stored.masks import as_png_text

ANSWERS_KEPT = 10_000  # whose ids can be labelled

_DECODING_AT_ONCE = min(os.cpu_count() or 1, 4)  # a large photo takes hundreds of megabytes
_STREAMS_SHOWN, _QUESTIONS, _KEYS = 60, 10, 9
_SECONDS_UNTIL_STALE = 600  # of a round of questions


class UnknownError(InputError):
    """What was asked for is not there."""


@dataclass(frozen=True)
class Reply:
    id: str
    name: str
    index: int
    confidence: float
    drift: float | None
    adapting: bool
    logits: list[float] | None
    mask: str | None  # a pixel-wise head's answer, in place of the logits: a PNG in base64


class _Past(NamedTuple):
    """An answer that may still get a label. Its pixels last only while its stream keeps them."""

    feed: "weakref.ref[Feed]"
    example: Example
    pixels: "weakref.ref[np.ndarray]"


class _Round(NamedTuple):
    """The images that the page asks about, by their digests."""

    began: float
    images: dict[str, tuple[np.ndarray, Example]]
    unclear: set[str]  # those that the user could not tell


class Served:
    def __init__(self, adapter: Adapter) -> None:
        self._service, self.collector = adapter._service, adapter.collector
        self.save_each = self._service.save_each
        self._own = self._service.feed(DEFAULT_STREAM)
        self.gives_masks = head_of(self._own.programs.checkpoint).is_pixelwise
        self._lock, self._asking = threading.Lock(), threading.RLock()
        self._decoding, self._knows_depth = threading.Semaphore(_DECODING_AT_ONCE), False
        self._past: OrderedDict[str, _Past] = OrderedDict()
        self._rounds: weakref.WeakKeyDictionary[Feed, _Round] = weakref.WeakKeyDictionary()

    def predict(self, stream: str, images: Any, are_resized: bool = False) -> list[Reply]:
        """Takes files or RGB arrays. They are all read first, so that a bad one changes nothing."""
        known = self._service.find(stream)
        with self._decoding:
            pixels = [self._pixels(image, known or self._own, are_resized) for image in images]
        feed = self._service.feed(stream)
        answers = self._service.answers(feed, pixels)
        return [self._reply(feed, *each) for each in zip(images, pixels, answers, strict=True)]

    def _pixels(self, image: bytes | np.ndarray, feed: Feed, is_resized: bool) -> np.ndarray:
        pipeline = feed.programs.pipeline
        if is_resized:
            if np.shape(image) != pipeline.shape:
                raise InputError(
                    f"`pixels` must have the shape {pipeline.shape}: resize them, or name the "
                    "input `image`"
                )
            return np.array(image)
        pixels = pixels_of(image, pipeline)
        if not (self._knows_depth or pipeline.bit_depth) and (bits := bits_of(image)):
            check_bits(bits, "the server --bit-depth ")
            self._knows_depth = True
        return np.array(pixels)  # a view would keep the whole request alive

    def _reply(self, feed: Feed, image: Any, pixels: np.ndarray, answer: Answered) -> Reply:
        (index, confidence), status, id_ = answer.likeliest(), feed.status(), secrets.token_hex(12)
        example = Example(digest_of(pixels), answer.features)
        with self._lock:
            self._past[id_] = _Past(weakref.ref(feed), example, weakref.ref(pixels))
            if len(self._past) > ANSWERS_KEPT:
                self._past.popitem(last=False)
        mask = answer.mask(image, feed.programs.pipeline)
        whole: Any = (answer.logits.tolist(), None) if mask is None else (None, as_png_text(mask))
        chosen = (answer.class_names[index], index, confidence)
        return Reply(id_, *chosen, status.drift, status.adapting, *whole)

    def label(self, id_: str, label: str | int) -> dict[str, Any]:
        """Returns once the label is on the disk."""
        past = self._past.get(id_)
        if past is None or (feed := past.feed()) is None or feed.is_removed:
            raise UnknownError(
                f"that id is not among the last {ANSWERS_KEPT:,} answers since the server started: "
                "send the image again, and label its new id"
            )
        # The stream may have adapted since, and the label should suit its features of today.
        pixels = past.pixels()
        example = past.example if pixels is None else self._service.example(feed, pixels)
        self._service.teach(feed, example, label)
        status = feed.status()
        stated = dict(zip(("accuracy", "low", "high"), status.accuracy or [None] * 3, strict=True))
        return {"stream": feed.name, "labels": status.labels} | stated

    def _existing(self, stream: str) -> Feed:
        if self._service.find(stream) is None:
            raise UnknownError("there is no such stream: /streams lists them")
        return self._service.feed(stream)

    def change(self, stream: str, change: str) -> None:
        """Each change is on the disk when this returns."""
        feed = self._existing(stream)
        if change in ("freeze", "unfreeze"):
            self._service.set_frozen(feed, change == "freeze")
        else:
            self._rounds.pop(feed, None)
            (self._service.reset if change == "reset" else self._service.remove)(feed)

    def overview(self, like: str) -> dict[str, Any]:
        """Describes the first streams whose names hold this text. It loads none of them."""
        used = [
            x
            for x in self._service.feeds()
            if x is not self._own or x.status().answered or x.is_frozen
        ]
        found = [feed for feed in used if like.casefold() in feed.name.casefold()]
        found.sort(key=lambda feed: feed.name.casefold())
        return {"total": len(used), "streams": list(map(_described, found[:_STREAMS_SHOWN]))}

    def questions(self, stream: str, anew: bool = False) -> dict[str, Any]:
        """Returns the state of the labelling widget, which `web/static/labelling.js` describes."""
        feed = self._existing(stream)
        with self._asking:
            asked = self._rounds.get(feed)
            if asked is None or (anew and _is_over(asked, feed)):
                asked = self._rounds[feed] = self._new_round(
                    feed, asked.unclear if asked else set()
                )
            return _as_widget_state(asked, feed)

    def _new_round(self, feed: Feed, unclear: set[str]) -> _Round:
        programs, now = feed.to_save()
        chosen = feed.recent.questions(_QUESTIONS, programs, now.taught, but=unclear)
        images = {
            digest_of(x.pixels): (x.pixels, Example(digest_of(x.pixels), x.features))
            for x in chosen
        }
        return _Round(time.monotonic(), images, unclear)

    def _asked(self, stream: str, digest: str) -> tuple[Feed, _Round]:
        asked = self._rounds.get(feed := self._existing(stream))
        if asked is None or digest not in asked.images:
            raise UnknownError("that image is no longer asked about: load the page again")
        return feed, asked

    def picture(self, stream: str, digest: str) -> bytes:
        pixels, _ = self._asked(stream, digest)[1].images[digest]
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
        return file.getvalue()

    def relabel(self, stream: str, digest: str, label: str, was: str, is_new: bool) -> bool:
        """Gives, replaces or takes back a label. It returns False if the label `was` another."""
        with self._asking:
            feed, asked = self._asked(stream, digest)
            if _label_of(digest, asked, feed, _class_labels(feed)) != was:
                return False
            is_unclear = label == CANNOT_TELL and not is_new
            given = None if is_unclear or not label else NEW * is_new + label
            self._service.teach(feed, self._service.example(feed, asked.images[digest][0]), given)
            (asked.unclear.add if is_unclear else asked.unclear.discard)(digest)
            return True


def _class_labels(feed: Feed) -> list[str]:
    checkpoint, taught = feed.programs.checkpoint, feed.now().taught
    own = spellings(checkpoint.class_names, checkpoint.config.classes)
    return [*own, *(taught.new_names if taught else ())]


def _label_of(digest: str, asked: _Round, feed: Feed, classes: Sequence[str]) -> str:
    if (taught := feed.now().taught) and digest in taught.labels:
        return classes[taught.labels[digest]]
    return CANNOT_TELL if digest in asked.unclear else ""


def _is_over(asked: _Round, feed: Feed) -> bool:
    classes, is_stale = _class_labels(feed), time.monotonic() > asked.began + _SECONDS_UNTIL_STALE
    return is_stale or all(_label_of(digest, asked, feed, classes) for digest in asked.images)


def _as_widget_state(asked: _Round, feed: Feed) -> dict[str, Any]:
    with feed.lock:
        classes, (kernel, bias) = (
            _class_labels(feed),
            head_in_force(feed.programs, feed.now().taught),
        )
        labels = {digest: _label_of(digest, asked, feed, classes) for digest in asked.images}
    images, examples = [], dict[str, list[str]]()
    for number, (digest, (_, example)) in enumerate(asked.images.items(), 1):
        picture, label = f"pictures/{digest}?{urlencode({'stream': feed.name})}", labels[digest]
        likeliest = np.argsort(-(example.features @ kernel + bias))[:_KEYS].tolist()
        shown = {"file": f"image {number}", "picture": picture, "small": picture, "shown": label}
        images.append({"id": digest, "label": label, "likeliest": likeliest} | shown)
        if label not in ("", CANNOT_TELL):
            examples.setdefault(label, []).append(picture)
    status = feed.status()
    described = {"classes": classes, "images": images, "examples": examples}
    return described | {
        "cannotTell": CANNOT_TELL,
        "accuracy": words.on_accuracy(status.labels, status.accuracy),
    }


def _described(feed: Feed) -> dict[str, Any]:
    status, steps, size = feed.status(), feed.steps(), feed.programs.batch_size
    last = steps[-1] if steps else None
    doing = words.Doing(
        feed.is_frozen,
        status.adapting,
        bool(last and last.has_learnt),
        bool(last and last.recolours),
        status.drift,
        status.learnt > 0,
        size,
    )
    takes_labels = not head_of(feed.programs.checkpoint).is_pixelwise
    return {
        "name": feed.name,
        "takesLabels": takes_labels,
        "frozen": feed.is_frozen,
        "steps": [step[:3] for step in steps if step.drift is not None],
        "doing": words.on_doing(doing),
        "drift": words.on_drift(status.drift, size),
        "accuracy": words.on_accuracy(status.labels, status.accuracy) * takes_labels,
        "counts": words.on_counts(status.answered, status.dropped, status.collapses),
        "failure": words.on_failure(status.failures, status.last_failure),
    }
