"""For a service: objects that answer each image at once, and learn as the images gather."""

import os
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import numpy as np
from jaxtyping import Float, UInt8

from attent_jax.api.feed import Feed, Status
from attent_jax.api.functions import PathLike
from attent_jax.api.images import bits_of, is_one_image, pixels_of
from attent_jax.api.programs import programs_for
from attent_jax.api.service import DEFAULT_STREAM, Service
from attent_jax.assembly.exporting import (
    Exported,
    check_adapted,
    check_exportable,
    target_at,
    write_export,
)
from attent_jax.assembly.images import check_bits
from attent_jax.assembly.taught import lasting_names, with_taught_head
from attent_jax.core.errors import InputError
from attent_jax.core.extras import check_extra
from attent_jax.core.flags import check_range, group_at
from attent_jax.core.paths import as_path
from attent_jax.core.settings import DEFAULT_MODEL, checked_keywords
from attent_jax.models.heads.linear import Linear
from attent_jax.stats.sample import check_sample
from attent_jax.stored.adapters import write_snapshot

_MOST_QUESTIONS = 4096


@dataclass(frozen=True, eq=False)
class Answer:
    index: int
    name: str
    confidence: float
    probabilities: Float[np.ndarray, "*places classes"]
    mask: UInt8[np.ndarray, "height width"] | None = None  # a pixel-wise head's class indices


@dataclass(frozen=True)
class _Serving:
    background: bool = False
    max_streams: int = 64
    autosave: str | None = None
    autosave_every: float = 30.0
    questions: int = 0

    def __post_init__(self) -> None:
        check_range("max_streams", self.max_streams, 0, 100_000)
        check_range("autosave_every", self.autosave_every, 0.01, 86_400)
        check_range("questions", self.questions, 0, _MOST_QUESTIONS)


class _Predictor:
    """What an `Adapter` and each of its streams can do."""

    def __init__(self, service: Service, name: str) -> None:
        self._service, self._own, self._knows_depth = service, service.feed(name), False

    @property
    def _feed(self) -> Feed:
        if self._own.is_removed:
            raise InputError(
                f"the stream {self._own.name!r} was removed: ask `stream` for a new one"
            )
        return self._own

    def predict(self, image: Any) -> Answer:
        """Answers a PIL image, a uint8 RGB array, a path, or a file's bytes."""
        [answer] = self._service.answers(self._feed, [self._pixels(image)])
        (index, confidence), pipeline = answer.likeliest(), self._feed.programs.pipeline
        name, mask = answer.class_names[index], answer.mask(image, pipeline)
        return Answer(index, name, confidence, answer.probabilities, mask)

    def _pixels(self, image: Any) -> np.ndarray:
        pipeline = self._feed.programs.pipeline
        pixels = pixels_of(image, pipeline)
        if not (self._knows_depth or pipeline.bit_depth) and (bits := bits_of(image)):
            check_bits(bits, "bit_depth=")
            self._knows_depth = True
        return pixels

    def teach(self, image: Any, label: str | int) -> None:
        """Learns from one labelled image. It acts on the next answers, and is saved.

        Args:
            image: Whatever `predict` takes, or one of the `questions`.
            label: A class's name or index. Another name makes a new class.

        Example:
            for image in stream.questions(10):
                stream.teach(image, ask_a_person(image))
        """
        # One of the questions has been resized and cropped already.
        is_ours = isinstance(image, np.ndarray) and self._feed.recent.was_asked(image)
        if label is None:
            raise InputError("the label is None: give a class's name or index")
        example = self._service.example(self._feed, image if is_ours else self._pixels(image))
        self._service.teach(self._feed, example, label)

    def questions(self, count: int) -> list[UInt8[np.ndarray, "side side 3"]]:
        """Returns up to `count` recent images that are worth a label, as the model saw them."""
        check_range("the count", count, 1, _MOST_QUESTIONS)
        programs, now = self._feed.to_save()
        return [x.pixels.copy() for x in self._feed.recent.questions(count, programs, now.taught)]

    def predict_each(self, images: Iterable[Any]) -> Iterator[Answer]:
        """Answers each before it asks for the next, so the images may never end."""
        if is_one_image(images):
            raise InputError("`predict_each` takes many images: give a list, or call `predict`")
        return map(self.predict, images)

    @property
    def drift(self) -> float | None:
        """The drift score of the last whole batch: above 1, the input has shifted.

        It is None before the first batch.
        """
        check_sample(self._feed.programs.source.statistics)
        return self._feed.now().drift

    @property
    def collapses(self) -> int:
        """How often the answers have collapsed onto a few classes."""
        return self._feed.now().collapses

    def freeze(self) -> None:
        """Stops learning, also after a restart or a `restore`. The drift score is still kept up."""
        self._service.set_frozen(self._feed, True)

    def unfreeze(self) -> None:
        """Learns again, from the next image on."""
        self._service.set_frozen(self._feed, False)

    def reset(self) -> None:
        """Forgets all that this stream has learnt, its labels and its counts."""
        self._service.reset(self._feed)

    def save(self, path: PathLike) -> None:
        """Writes all that was learnt, and the images that still wait. It replaces an older save."""
        programs, now = self._feed.to_save()
        write_snapshot(as_path(os.fspath(path)), programs.job, self._feed.name, now)

    def restore(self, path: PathLike) -> None:
        """Goes on from a save that was made with the same model and settings."""
        self._service.restore(self._feed, as_path(os.fspath(path)))

    def export(self, path: PathLike, *, shift: Literal["last"] | None = None) -> None:
        """Writes the adapted model, as `attent export` does.

        Under a recipe, `shift="last"` must say that it is to be fixed to the present shift.
        """
        programs, now = self._feed.to_save()
        adapted = programs.method.adapted_weights(programs.source, now.state)
        model, target = programs.checkpoint, target_at(as_path(os.fspath(path)))
        if taught := now.taught:
            names = (
                (*lasting_names(model), *taught.new_names)
                if taught.new_names
                else model.class_names
            )
            head = Linear(taught.kernel, taught.bias).as_weights()  # type: ignore[arg-type]
            adapted, model = (
                adapted | head,
                with_taught_head(model, taught.kernel, taught.bias, names),
            )
        check_exportable(adapted, target)
        reading = (programs.pipeline.resize, programs.source.statistics)
        run = Exported(model, adapted, programs.job.settings, *reading)
        if not taught or now.adapting:  # at rest, a taught head lies on the source's own weights
            check_adapted(run, shift)
        write_export(run, target)

    def warm_up(self) -> None:
        """Compiles all that any stream will run, and changes no state."""
        self._service.warm_up()


class Adapter(_Predictor):
    """A model that adapts to the images that it is shown. Any thread may call any method.

    Args:
        model: A Hugging Face name or a checkpoint's path, as for `--model`.
        stats: The `--out` of `attent collect`. Those of the default model ship, and a model from
            `attent finetune` has its own.
        background: Learn in a thread, so that no answer waits for a step. Images are dropped
            when it falls behind, and so the answers depend on timing.
        max_streams: How many named streams there may be.
        autosave: A folder that keeps every stream's state, and that a restart goes on from.
        autosave_every: The seconds between those saves.
        questions: How many recent images each stream keeps in memory for `questions`.
        **settings: The flags of `attent adapt` for the model, the method and computing, and
            `preprocess`, `bit_depth` and `seed`. Without a `method`, the recipe is `auto`.

    Example:
        print(Adapter().predict("photo.jpg").name)
    """

    def __init__(
        self,
        model: PathLike = DEFAULT_MODEL,
        *,
        stats: PathLike | None = None,
        background: bool = _Serving.background,
        max_streams: int = _Serving.max_streams,
        autosave: PathLike | None = None,
        autosave_every: float = _Serving.autosave_every,
        questions: int = _Serving.questions,
        **settings: Any,
    ) -> None:
        given: Any = (background, max_streams, autosave, autosave_every, questions)
        named = dict(zip(asdict(_Serving()), given, strict=True))
        serving = group_at(checked_keywords(named, _Serving), _Serving)
        folder = None if serving.autosave is None else as_path(serving.autosave)
        service = Service(
            programs_for(model, stats, settings), serving.max_streams, serving.questions
        )
        super().__init__(service, DEFAULT_STREAM)
        # The threads know only the service, so an Adapter that is let go of ends them.
        self._close = weakref.finalize(self, service.close)
        try:
            if folder is not None:
                service.keep_saved(folder, serving.autosave_every)
            if serving.background:
                service.learn_in_background()
        except BaseException:
            self.close()
            raise

    def stream(self, name: str) -> "Stream":
        """Returns the stream of this name, which is new if there is none. It has its own state."""
        return Stream(self, name)

    @property
    def status(self) -> dict[str, Status]:
        """Of each stream, by its name. The Adapter's own is "default"."""
        return {feed.given_name: feed.status() for feed in self._service.feeds()}

    def collector(self) -> Any:
        """Returns `status` as metrics, for `prometheus_client.REGISTRY.register`."""
        check_extra("prometheus", "`collector`", "prometheus_client")
        from attent_jax.api.metrics import StatusCollector

        return StatusCollector(lambda: {feed.name: feed.status() for feed in self._service.feeds()})

    def close(self) -> None:
        """Ends background learning, after its present step, and autosave, after a last save.

        Raises:
            OSError: If that save failed. The Adapter still has its state, which `save` can write.
        """
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Stream(_Predictor):
    """One camera's share of an `Adapter`."""

    def __init__(self, adapter: Adapter, name: str) -> None:
        super().__init__(adapter._service, name)
        self._adapter = adapter  # which must not be let go of while this is in use

    @property
    def status(self) -> Status:
        return self._feed.status()

    def remove(self) -> None:
        """Frees the stream's state and its place, and deletes its autosave."""
        self._service.remove(self._own)
