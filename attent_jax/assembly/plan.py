"""`resolve(settings)`: the one way from settings to something that runs.

`adapt`, `drift`, a baseline, each cell of an evaluation and the `Adapter` all start from a plan.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from attent_jax.assembly import statistics as source
from attent_jax.assembly.images import (
    OpenedData,
    check_preprocessing,
    for_head,
    pipeline_for,
    sample_sizes,
)
from attent_jax.assembly.library import Library, corruptions_of
from attent_jax.assembly.models import job_for, subject_of
from attent_jax.core.errors import InputError
from attent_jax.core.identity import ADAPTER_FIELDS, RUN_FIELDS, identity
from attent_jax.core.offers import Offer, check_needs
from attent_jax.core.run_settings import RunSettings
from attent_jax.core.settings import MAX_IMAGE_SIZE
from attent_jax.data.batches import Segment
from attent_jax.data.pipeline import Pipeline
from attent_jax.data.twins import CleanFolder
from attent_jax.methods.catalogue import Conditions, Subject
from attent_jax.methods.choice import MethodChoice, choose_method, images_a_step
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.heads.catalogue import head_of
from attent_jax.stats.statistics import Statistics
from attent_jax.stored.earlier_releases import correction_since_first_release
from attent_jax.stored.jobs import Job


def resolve(settings: RunSettings, library: Library | None = None) -> "Plan":
    """Returns the plan of a run. Plans that share a `library` share their models and data.

    Example:
        plan = resolve(RunSettings(data="photos", method=MethodSettings("tent")))
        print(plan.choice.settings.lr, plan.checkpoint.family, plan.images.datasets[0].size)
    """
    return Plan(settings, library or Library())


def conditions_of(batch_size: int, seed: int, stream: str, subject: Any) -> Conditions:
    return Conditions(batch_size, seed, stream in ("continual", "gradual"), subject)


@dataclass(frozen=True, eq=False)
class Plan:
    """Each part is worked out once, when it is first asked for, so a mistake is found early."""

    settings: RunSettings
    library: Library

    @cached_property
    def choice(self) -> MethodChoice:
        given = self.settings
        run = (given.compute.batch_size, given.reading.seed, given.stream.stream)
        return choose_method(given.method, conditions_of(*run, self.subject))

    @cached_property
    def images(self) -> OpenedData:
        opened = self.library.images(self.settings)
        opened = opened.without_classes() if self.settings.method.pixelwise else opened
        return opened.in_time_order() if self.settings.keeps_time_order else opened

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return self.library.model(self.settings)

    @property
    def is_pixelwise(self) -> bool:
        """Whether the model's head is. Settings say so only once the model is known."""
        return head_of(self.checkpoint).is_pixelwise

    @property
    def clean_photos(self) -> CleanFolder | None:
        clean = self.settings.scoring.clean
        return None if clean is None else self.library.clean_photos(clean)

    @cached_property
    def pipeline(self) -> Pipeline:
        """What is done to an image, its corruption aside."""
        dataset = self.images.datasets[0] if self._has_data else None
        size, own = self.checkpoint.config.image_size, self.checkpoint.resize
        pipeline = pipeline_for(self.settings.reading, size, own, "checkpoint", dataset)
        return for_head(pipeline, self.checkpoint)

    @cached_property
    def statistics(self) -> Statistics | None:
        """They fit the model, and have all that the method reads."""
        given = self.library.statistics(path := self.settings.stats)
        checkpoint, resize = self.checkpoint, self.pipeline.resize
        return source.choose_statistics(given, path, checkpoint, self.choice, resize)

    @property
    def _has_data(self) -> bool:
        return self.settings.data is not None

    def subject(self) -> Subject:
        return subject_of(self.checkpoint, self.images.datasets[0] if self._has_data else None)

    def segments(self) -> list[Segment]:
        """Returns one for each corruption, before they are arranged into a stream."""
        return self.images.segments_for(self.checkpoint)

    @cached_property
    def stored_settings(self) -> dict[str, Any]:
        """The settings that can change the result, by their flags, each in one spelling."""
        given = self.settings
        shared = (given.model, self.choice.settings, given.compute)
        if not self._has_data:
            return identity(ADAPTER_FIELDS, *shared, given.reading)
        of_data = (given.corruption, given.stream, self.images.settings, given.scoring)
        flat = {"data": given.data, "stats": given.stats} | identity(RUN_FIELDS, *shared, *of_data)
        flat |= {name: x for name in ("baseline", "smooth", "watch") if (x := getattr(given, name))}
        return flat | {"corrupt": ",".join(map(str, corruptions_of(given))) or None}

    def job(self, with_statistics: bool = True) -> Job:
        """Returns what stored work must match. An evaluation asks before it has collected."""
        choice, clean = self.choice, self.clean_photos
        # An Adapter goes on under any statistics that its method does not read.
        statistics = with_statistics and (self._has_data or choice.statistics) and self.statistics
        others: dict[str, Any] = {
            "statistics": statistics.fingerprint_for(choice.statistics) if statistics else None,
            "method_code": choice.outside_code or None,
        }
        if self._has_data:
            others |= {"masks": None} if self.settings.method.pixelwise else {}
            others |= self.images.fingerprints | {
                "clean_photos": clean and clean.photos.fingerprint
            }
        job = job_for(self.checkpoint, self.stored_settings, others)
        return job._replace(correction=self._correction)

    def _correction(self, steps: Iterable[Mapping[str, Any]]) -> str | None:
        first, method = self.segments()[0], self.choice.settings.method
        sizes = sample_sizes(first)
        return correction_since_first_release(method, steps, first, sizes, self.checkpoint)

    def check_batch_size(self) -> None:
        """Refuses Attent on batches too small to have its moments, unless that was asked for."""
        filled, is_asked_for = self.choice.settings, self.settings.method.moment_window is not None
        images = images_a_step(filled, self.settings.compute.batch_size)
        if filled.moments and images <= filled.moments and not (is_asked_for or self.is_pixelwise):
            raise InputError(
                f"Attent matches {filled.moments} moments of a batch, which mean nothing at a "
                f"batch size of {images}: give --moment-window 64 to match those of recent "
                "batches, or --moment-window 0 for the paper's loss"
            )

    def check_model(self) -> None:
        """Refuses a model that lacks something which the method needs."""
        self._check_head()
        needs, reconstructs = dict(self.choice.needs), self.settings.scoring.reconstruction
        if reconstructs:
            needs.setdefault(Offer.ATTENTION, "--reconstruction")
        if self.choice.settings.params and not self._has_data:
            needs[Offer.SEPARATE_IMAGES] = "Adapter"
        check_needs(needs, self.checkpoint, f"--model {self.settings.model.model}")
        if reconstructs and Offer.PROMPTS in needs:
            raise InputError(
                "foa's prompts change the attention's shape: leave --reconstruction out"
            )

    def _check_head(self) -> None:
        given, model = self.settings, f"--model {self.settings.model.model}"
        if self.is_pixelwise and not given.method.pixelwise:
            raise InputError(
                f"{model} has a pixel-wise head, which `evaluate` and --watch do not take: use a "
                "plain `attent adapt` with a new --out"
            )
        if self._has_data and self.images.datasets[0].masks and not self.is_pixelwise:
            raise InputError(
                f"{given.data} has masks, and {model} gives one answer for each image: fit a "
                "pixel-wise head with `attent finetune --head-only`, or give the images alone"
            )
        flags = {"baseline": given.baseline, "smooth": given.smooth} | vars(given.scoring)
        if self.is_pixelwise and (flag := next(filter(flags.get, flags), None)):
            raise InputError(
                f"--{flag} is not for a pixel-wise head: leave it out"
                + ", as `attent score` runs the unadapted model" * (flag == "baseline")
            )

    def check_images(self, with_statistics: bool = True) -> None:
        """Refuses images that would be misread, or resized otherwise than the statistics' were."""
        resizing = check_preprocessing(self.segments()[0])
        reads_statistics = with_statistics and self.choice.statistics
        if reads_statistics and (conflict := self.resizing_conflict(self.statistics, resizing)):
            raise InputError(conflict)

    def resizing_conflict(self, statistics: Statistics | None, resizing: str = "") -> str | None:
        """Without a description of the `resizing`, the images are taken to be photos."""
        resizing = resizing or self.pipeline.describe((MAX_IMAGE_SIZE, MAX_IMAGE_SIZE))
        preprocess = self.settings.reading.preprocess or "checkpoint"
        if statistics is None:
            return None
        return source.resizing_conflict(statistics, preprocess, self.pipeline, resizing)
