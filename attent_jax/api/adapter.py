"""For a service: one object that answers each image at once, and learns as they gather."""

import copy
import logging
import os
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from attent_jax.api.functions import PathLike, Seeding, on_one_device
from attent_jax.api.images import bits_of, is_one_image, pixels_of
from attent_jax.api.saving import Snapshot, read_snapshot, revision_of_snapshot, write_snapshot
from attent_jax.assembly import statistics as source
from attent_jax.assembly.exporting import check_exportable, write_adapted
from attent_jax.assembly.images import warn_of_few_bits
from attent_jax.assembly.models import model_fingerprints, open_model, subject_of, with_preprocess
from attent_jax.core import settings as flags
from attent_jax.core.contracts import Batch, Frozen, Images, Method, Model, Scalar
from attent_jax.core.errors import InputError
from attent_jax.core.identity import ADAPTER_FIELDS, identity
from attent_jax.core.offers import Offer, check_needs
from attent_jax.core.paths import as_path
from attent_jax.core.revisions import REVISION
from attent_jax.core.rows import Rows
from attent_jax.core.settings import ComputeSettings, MethodSettings, group_at
from attent_jax.core.states import strongly_typed
from attent_jax.data.labels.names import display_names
from attent_jax.data.pipeline import Pipeline, resize_for, small_resize_for
from attent_jax.engine.jobs import Job
from attent_jax.methods.catalogue import Conditions
from attent_jax.methods.choice import choose_method, images_a_step
from attent_jax.methods.wrappers.collapse import COLLAPSE_WARNING
from attent_jax.methods.wrappers.drift import read_drift
from attent_jax.stats.early import SIGNATURE

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Answer:
    index: int
    name: str
    confidence: float
    probabilities: Float[np.ndarray, "classes"]


@dataclass(frozen=True)
class _Reading(Seeding):
    preprocess: flags.Preprocess | None = None
    bit_depth: int | None = None

    def __post_init__(self) -> None:
        flags.DataSettings(seed=self.seed, bit_depth=self.bit_depth)


class _Report(NamedTuple):
    """The figures of a step, which may still be running."""

    drift: Scalar
    collapsed: Array


def _drift(model: Any, frozen: Frozen, images: Images) -> Scalar:
    if SIGNATURE not in frozen.statistics:
        return jnp.float32(jnp.nan)
    return read_drift(model, frozen, Batch.of(images))[0].score


def _learn(
    model: Model, method: Method, frozen: Frozen, state: Any, images: Images, ids: Int[Array, "n"]
) -> tuple[Any, _Report]:
    state, info = method.step(frozen, state, Batch(images, Rows(jnp.ones(len(ids), bool)), ids))
    drift = info.metrics["drift"] if "drift" in info.metrics else _drift(model, frozen, images)
    return state, _Report(drift, info.metrics.get("collapsed", jnp.array(False)))


class Adapter:
    """A model that adapts to the images that it is shown. Any thread may call any method.

    Args:
        model: A Hugging Face name or a checkpoint's path, as for `--model`.
        stats: The `--out` of `attent collect`. Those of the default model ship, and a model from
            `attent finetune` has its own.
        **settings: The flags of `attent adapt` for the model, the method and computing, and
            `preprocess`, `bit_depth` and `seed`.

    Example:
        print(Adapter(recipe="fast").predict("photo.jpg").name)
    """

    _now: Snapshot
    _report: _Report | None

    def __init__(
        self,
        model: PathLike = flags.DEFAULT_MODEL,
        *,
        stats: PathLike | None = None,
        **settings: Any,
    ) -> None:
        self._given, self._lock = (model, stats, settings), threading.RLock()
        self._frozen = self._knows_depth = False
        self._assemble(model, stats, settings, REVISION)
        self.reset()

    def _assemble(
        self, model: PathLike, stats: PathLike | None, settings: dict[str, Any], revision: int
    ) -> None:
        groups = (flags.ModelSettings, MethodSettings, ComputeSettings, _Reading)
        values = flags.checked_keywords(settings | {"model": model}, *groups)
        named, reading = group_at(values, flags.ModelSettings), group_at(values, _Reading)
        size = group_at(values, ComputeSettings).batch_size
        size = images_a_step(group_at(values, MethodSettings), size)  # this object gathers
        compute = group_at(values, ComputeSettings, batch_size=size)
        opened = cache(lambda: open_model(named, revision))
        run = Conditions(size, reading.seed, False, lambda: subject_of(opened()), revision)
        choice = choose_method(group_at(values, MethodSettings), run)

        self._checkpoint = checkpoint = opened()
        alone = {Offer.SEPARATE_IMAGES: "Adapter"} if choice.settings.params else {}
        check_needs({**choice.needs, **alone}, checkpoint, f"--model {named.model}")
        path = None if stats is None else os.fspath(stats)
        given = source.read_statistics(path)
        statistics = source.choose_statistics(given, path, checkpoint, choice)
        statistics = statistics or source.fitting_statistics(checkpoint)  # for the drift score
        side = checkpoint.config.image_size
        preprocess = reading.preprocess or checkpoint.preprocess
        resize = resize_for(preprocess, checkpoint.resize)
        small = small_resize_for(preprocess, checkpoint.resize, revision)
        self._pipeline = Pipeline(
            side, resize, True, bit_depth=reading.bit_depth, small_resize=small
        )
        needs = choice.statistics
        if statistics is not None:
            needs |= {SIGNATURE} & statistics.entries.keys()
            resizing = self._pipeline.describe((side, side))
            source.warn_of_weak_statistics(statistics, choice._replace(statistics=needs), resizing)
        arrays = source.needed_arrays(statistics, needs)
        self._source = jax.device_put(Frozen(checkpoint.weights, arrays))
        self._names = display_names(checkpoint.class_names, checkpoint.config.classes)

        network = on_one_device(checkpoint, compute, choice.settings.params == "all")
        self._method = method = choice.build(network)
        # Each takes one shape only, and so compiles once.
        self._init = jax.jit(lambda frozen: strongly_typed(method.init(frozen)))
        head = checkpoint.config.head
        self._predict = jax.jit(lambda *inputs: head.probabilities(method.predict(*inputs))[0])
        self._learn = jax.jit(partial(_learn, network, method))
        self._drift = jax.jit(partial(_drift, network))

        chosen = identity(ADAPTER_FIELDS, named, choice.settings, compute, reading)
        read = statistics if choice.statistics else None
        self._job = Job(
            settings=with_preprocess(chosen, checkpoint),
            fingerprints=model_fingerprints(checkpoint)
            | {"statistics": read and read.fingerprint_for(choice.statistics)}
            | {"method_code": choice.outside_code or None},
            revision=revision,
        )
        self._size = size

    def predict(self, image: Any) -> Answer:
        """Answers a PIL image, a uint8 RGB array, a path, or a file's bytes."""
        pixels = pixels_of(image, self._pipeline)
        if not (self._knows_depth or self._pipeline.bit_depth) and (bits := bits_of(image)):
            self._knows_depth = True
            warn_of_few_bits(bits, "bit_depth=")
        with self._lock:
            p = np.asarray(self._predict(self._source, self._now.state, pixels[None]))
            now = self._settled()
            self._now = now._replace(waiting=(*now.waiting, pixels))
            if len(self._now.waiting) == self._size:
                self._take_a_step()
        if np.isnan(p).any():  # the argmax would be class 0
            raise FloatingPointError("the logits are not finite: `reset`, and give a lower lr")
        index = int(p.argmax())
        return Answer(index, self._names[index], float(p[index]), p)

    def predict_each(self, images: Iterable[Any]) -> Iterator[Answer]:
        """Answers each before it asks for the next, so the images may never end."""
        if is_one_image(images):
            raise InputError("`predict_each` takes many images: give a list, or call `predict`")
        return map(self.predict, images)

    @property
    def drift(self) -> float | None:
        """The drift score of the last whole batch: above 1, the input has shifted.

        None before the first, and for a batch of fewer than four different scenes.
        """
        if SIGNATURE not in self._source.statistics:
            raise InputError("the drift score needs stats: run `attent collect --for drift`")
        with self._lock:
            return self._settled().drift

    @property
    def collapses(self) -> int:
        """How often the answers have collapsed onto a few classes."""
        with self._lock:
            return self._settled().collapses

    def freeze(self) -> None:
        """Stops learning. The drift score is still kept up."""
        with self._lock:
            self._frozen = True

    def unfreeze(self) -> None:
        """Learns again, from the next image on."""
        with self._lock:
            if self._frozen:
                self._now, self._frozen = self._now._replace(waiting=()), False

    def reset(self) -> None:
        """Forgets all that was learnt."""
        with self._lock:
            self._now, self._report = Snapshot(self._init(self._source)), None

    def save(self, path: PathLike) -> None:
        """Writes all that was learnt, and the images that still wait. It replaces an older save."""
        with self._lock:
            now = self._settled()
        write_snapshot(as_path(os.fspath(path)), self._job, now)

    def restore(self, path: PathLike) -> None:
        """Goes on from a save that was made with the same model and settings."""
        file, then = as_path(os.fspath(path)), copy.copy(self)  # a refusal changes nothing
        if (revision := revision_of_snapshot(file)) != self._job["revision"]:
            then._assemble(*self._given, revision)
        then._now, then._report = read_snapshot(file, then._job, then._init(then._source)), None
        with self._lock:
            vars(self).update(vars(then), _frozen=self._frozen)

    def export(self, path: PathLike) -> None:
        """Writes the adapted model as plain weights, as `attent export` does."""
        with self._lock:
            adapted = self._method.adapted_weights(self._source, self._now.state)
        check_exportable(adapted, out := as_path(os.fspath(path)))
        write_adapted(self._checkpoint, adapted, self._job["settings"], out)

    def _take_a_step(self) -> None:
        """Starts a step, which JAX runs in the background. Only the next answer waits for it."""
        now = self._now
        images, self._now = np.stack(now.waiting), now._replace(waiting=())
        if self._frozen:
            self._report = _Report(self._drift(self._source, images), jnp.array(False))
            return
        ids = np.arange(self._size, dtype=np.int32)
        state, self._report = self._learn(self._source, now.state, images, ids)
        self._now = self._now._replace(state=state)

    def _settled(self) -> Snapshot:
        """Returns the snapshot, with the last step's report taken in."""
        if self._report is not None:
            drift, collapsed = map(float, self._report)
            if collapsed:
                log.warning(COLLAPSE_WARNING)
            self._report = None
            self._now = self._now._replace(
                drift=None if np.isnan(drift) else drift,
                collapses=self._now.collapses + int(collapsed),
            )
        return self._now
