"""Teaching a stream from single labels, and finding the recent images that are worth one."""

import hashlib
import threading
from collections import deque
from collections.abc import Collection
from numbers import Integral
from typing import NamedTuple

import numpy as np

from attent_jax.api.programs import Programs
from attent_jax.assembly.taught import check_teachable, no_sample
from attent_jax.core.errors import InputError
from attent_jax.data.labels.names import fold
from attent_jax.data.labels.new_classes import NEW, spellings, understand
from attent_jax.models.heads.catalogue import head_of
from attent_jax.models.heads.linear import Linear
from attent_jax.stored.teaching import Taught
from attent_jax.teaching.choosing import choose
from attent_jax.teaching.fitting import Fitter
from attent_jax.teaching.lesson import FEWEST_LABELS, Evidence, learn
from attent_jax.teaching.seen import Features, Labels, Seen

MOST_LABELS = 1000  # of one stream
_RECENT_IMAGES = 256  # whose features stand for the stream


def digest_of(pixels: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:24]


class Question(NamedTuple):
    pixels: np.ndarray
    features: np.ndarray


class Example(NamedTuple):
    """All that teaching needs of an image."""

    digest: str
    features: np.ndarray


def head_in_force(programs: Programs, taught: Taught | None) -> tuple[np.ndarray, np.ndarray]:
    head = (taught.kernel, taught.bias) if taught else Linear.of(programs.checkpoint.weights)
    return np.asarray(head[0]), np.asarray(head[1])


class Recent:
    """A stream's latest images: their features, and as many of their pixels as the user allows."""

    def __init__(self, questions: int) -> None:
        self._features: deque[np.ndarray] = deque(maxlen=_RECENT_IMAGES)
        self._questions: deque[Question] = deque(maxlen=questions)
        self._asked: deque[str] = deque(maxlen=4 * questions)  # by their digests
        self._lock = threading.Lock()

    def add(self, pixels: np.ndarray, features: np.ndarray | None) -> None:
        if features is not None and np.isfinite(features).all():
            with self._lock:
                self._features.append(features)
                self._questions.append(Question(pixels, features))

    def clear(self) -> None:
        with self._lock:
            self._features.clear()
            self._questions.clear()

    def features(self, taught: Taught | None) -> list[np.ndarray]:
        """Just after a restart, those that were saved with the labels make up the number."""
        with self._lock:
            rows = [*(taught.others if taught else ()), *self._features]
        return list({row.tobytes(): row for row in rows}.values())[-_RECENT_IMAGES:]

    def was_asked(self, pixels: np.ndarray) -> bool:
        with self._lock:
            return digest_of(pixels) in self._asked

    def questions(
        self, count: int, programs: Programs, taught: Taught | None, but: Collection[str] = ()
    ) -> list[Question]:
        if head_of(programs.checkpoint).is_pixelwise:
            check_teachable(programs.checkpoint, "")
        if not self._questions.maxlen:
            raise InputError("no images are kept for `questions`: give Adapter(questions=256)")
        with self._lock:
            stored = list(self._questions)
        labelled = {*(taught.labels if taught else ()), *but}
        fresh = {digest: x for x in stored if (digest := digest_of(x.pixels)) not in labelled}
        if not fresh:
            return []
        head = head_in_force(programs, taught)
        rows = [*(x.features for x in fresh.values()), *(taught.features if taught else ())]
        places = choose(Seen.under(rows, *head), range(len(fresh), len(rows)), count)
        chosen = [list(fresh)[place] for place in places]
        with self._lock:
            self._asked.extend(digest for digest in chosen if digest not in self._asked)
        return [fresh[digest] for digest in chosen]


def class_of(
    label: object, programs: Programs, taught: Taught | None
) -> tuple[int, tuple[str, ...]]:
    """Returns a label's class, and the names of all the stream's new classes."""
    checkpoint, new_names = programs.checkpoint, taught.new_names if taught else ()
    check_teachable(checkpoint, "use `attent finetune`")
    if programs.sample is None:
        raise no_sample("stats=")
    names, count = checkpoint.class_names, checkpoint.config.classes
    if isinstance(label, Integral) and not isinstance(label, bool):
        if not 0 <= int(label) < (total := count + len(new_names)):
            raise InputError(f"the label {label} is no class: give 0 to {total - 1}, or a name")
        return int(label), new_names
    if not isinstance(label, str):
        raise InputError(f"the label {label!r} is of the wrong kind: give a class's name or index")
    if (text := label.strip()).isdecimal() and text not in (*(names or ()), *new_names):
        return class_of(int(text), programs, taught)
    if fold(text) in (folded := list(map(fold, new_names))):
        return count + folded.index(fold(text)), new_names
    earlier = [spellings(names, count)[0], *(NEW + name for name in new_names)]
    found = understand([*earlier, text], names, count)
    if text not in found.classes:
        raise InputError(f"the label {label!r} names no class: leave such an image untaught")
    return found.classes[text], found.new_names


def with_label(
    taught: Taught | None,
    example: Example,
    label: tuple[int, tuple[str, ...]],
    programs: Programs,
    recent: list[np.ndarray],
) -> Taught:
    """Fits the source's head anew to all the labels. An image's latest label counts."""
    labels = dict(taught.labels if taught else {})
    features = dict(zip(labels, taught.features if taught else (), strict=True))
    digest, new_names = example.digest, label[1]
    labels[digest], features[digest] = label[0], example.features
    if len(labels) > MOST_LABELS:
        raise InputError(f"a stream takes {MOST_LABELS:,} labels: train with `attent finetune`")
    return _fitted(labels, features, new_names, programs, recent)


def without_label(
    taught: Taught | None, digest: str, programs: Programs, recent: list[np.ndarray]
) -> Taught | None:
    if taught is None or digest not in taught.labels:
        return taught
    labels, features = dict(taught.labels), dict(zip(taught.labels, taught.features, strict=True))
    del labels[digest], features[digest]
    return _fitted(labels, features, taught.new_names, programs, recent) if labels else None


def _fitted(
    labels: dict[str, int],
    features: dict[str, np.ndarray],
    new_names: tuple[str, ...],
    programs: Programs,
    recent: list[np.ndarray],
) -> Taught:
    known = {each.tobytes() for each in features.values()}
    others = [each for each in recent if each.tobytes() not in known]
    head = [np.asarray(part) for part in Linear.of(programs.checkpoint.weights)]
    # A new class goes with its last label, so that a slip can be taken back.
    count = len(head[1])
    in_use = sorted({label for label in labels.values() if label >= count})
    labels = {x: n if n < count else count + in_use.index(n) for x, n in labels.items()}
    new_names = tuple(new_names[label - count] for label in in_use)
    pool, source = (
        Seen.under([*features.values(), *others], *head),
        Seen.under(programs.sample, *head),
    )
    given = Labels.among(pool, range(len(labels)), list(labels.values()))
    classes, accuracy = len(head[1]) + len(new_names), None
    if len(labels) < FEWEST_LABELS:  # too few to judge the fit by
        change, _ = Fitter(pool, source, classes).fit_closely(given)
    else:
        change, _, after = learn(Evidence(pool, pool.logits.argmax(axis=1), given, source, classes))
        accuracy = (100 * after.accuracy.value, 100 * after.accuracy.low, 100 * after.accuracy.high)
    split: list[Features] = np.split(pool.features, [len(labels)])
    return Taught(labels, new_names, accuracy, split[0], split[1], *change.head(*head))
