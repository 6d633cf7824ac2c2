"""One run of one method over one stream: what `adapt` makes one of, and `evaluate` many."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from attent_jax.assembly.images import (
    OpenedData,
    check_preprocessing,
    describe_preprocessing,
    sample_sizes,
)
from attent_jax.assembly.models import job_for
from attent_jax.assembly.planning import describe_execution, plan_run
from attent_jax.assembly.statistics import needed_arrays, resizing_conflict, warn_of_weak_statistics
from attent_jax.commands.options import Adapt
from attent_jax.commands.scoring import Scorer, entropy_shifts, is_sure_by_chance
from attent_jax.core.contracts import Frozen
from attent_jax.core.errors import InputError
from attent_jax.core.identity import RUN_FIELDS, identity
from attent_jax.core.offers import Offer, check_needs
from attent_jax.core.storage import write_json
from attent_jax.data.batches import Segment
from attent_jax.data.corruptions.catalogue import Corruption, parse_corrupt_flag
from attent_jax.data.streams import arrange, corruptions_in_turn
from attent_jax.data.twins import CleanFolder, with_twins
from attent_jax.engine.device_groups import DeviceGroup
from attent_jax.engine.loop import engine_for
from attent_jax.engine.tasks import Outcome, Task
from attent_jax.methods.catalogue import Conditions, Subject
from attent_jax.methods.choice import MethodChoice, choose_method
from attent_jax.methods.reconstruction import with_reconstruction
from attent_jax.methods.recording import with_baseline, with_probabilities
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.heads.catalogue import head_of
from attent_jax.models.load import with_classes
from attent_jax.reports.choices import count_choices
from attent_jax.reports.figures import save_drift_figure
from attent_jax.stats.statistics import Statistics
from attent_jax.stored import runs as files
from attent_jax.stored.earlier_releases import correction_since_first_release
from attent_jax.stored.jobs import Job
from attent_jax.stored.tables import write_csv

log = logging.getLogger(__name__)


def corruptions_of(settings: Adapt) -> list[Corruption]:
    """Returns the corruptions in the order of the stream."""
    asked = parse_corrupt_flag(settings.corruption.corrupt)
    return corruptions_in_turn(asked, settings.stream.stream)


def conditions(batch_size: int, seed: int, stream: str, **others: Any) -> Conditions:
    return Conditions(batch_size, seed, continual=stream in ("continual", "gradual"), **others)


def method_of(settings: Adapt, subject: Callable[[], Subject] = Subject) -> MethodChoice:
    """Returns the method. Once its settings are those of a choice, they need no `subject`."""
    given = (settings.compute.batch_size, settings.reading.seed, settings.stream.stream)
    run = conditions(*given, subject=subject)
    return choose_method(settings.method, run)


def result_settings(settings: Adapt) -> dict[str, Any]:
    """Returns the settings that can change the result, by their flags, each in one spelling."""
    groups = (settings.model, method_of(settings).settings, settings.corruption, settings.stream)
    flat: dict[str, Any] = {"data": settings.data, "stats": settings.stats}
    flat |= identity(RUN_FIELDS, *groups, settings.reading, settings.scoring, settings.compute)
    flat |= {name: x for name in ("baseline", "smooth") if (x := getattr(settings, name))}
    return flat | {"corrupt": ",".join(map(str, corruptions_of(settings))) or None}


class Inputs(NamedTuple):
    """What a run's paths lead to."""

    checkpoint: Checkpoint
    opened: OpenedData
    statistics: Statistics | None  # checked against the model and the method already
    clean: CleanFolder | None


def job_of(settings: Adapt, inputs: Inputs) -> Job:
    choice = method_of(settings)
    others = {
        "statistics": inputs.statistics and inputs.statistics.fingerprint_for(choice.statistics),
        "method_code": choice.outside_code or None,
        "clean_photos": inputs.clean and inputs.clean.photos.fingerprint,
    }

    def correction(steps: Iterable[Mapping[str, Any]]) -> str | None:
        first = opened.segments_for(checkpoint)[0]
        method = choice.settings.method
        return correction_since_first_release(method, steps, first, sample_sizes(first), checkpoint)

    checkpoint, opened = inputs.checkpoint, inputs.opened
    job = job_for(checkpoint, result_settings(settings), opened.fingerprints | others)
    return job._replace(correction=correction)


def check_images(settings: Adapt, inputs: Inputs, is_begun: bool) -> None:
    """Work that has begun keeps its statistics, whatever resizing they were measured after."""
    first = inputs.opened.segments_for(inputs.checkpoint)[0]
    resizing = (settings.reading.preprocess, first.pipeline, check_preprocessing(first))
    statistics = inputs.statistics if method_of(settings).statistics and not is_begun else None
    if statistics and (refusal := resizing_conflict(statistics, *resizing)):
        raise refusal


def check_model(settings: Adapt, choice: MethodChoice, checkpoint: Checkpoint) -> None:
    scored = {Offer.ATTENTION: "--reconstruction"} if settings.scoring.reconstruction else {}
    check_needs({**scored, **choice.needs}, checkpoint, f"--model {settings.model.model}")
    if scored and Offer.PROMPTS in choice.needs:
        raise InputError("foa's prompts change the attention's shape: leave --reconstruction out")


class Stream(NamedTuple):
    segments: Sequence[Segment]
    scorer: Scorer
    preprocessing: str


def open_stream(settings: Adapt, inputs: Inputs) -> Stream:
    """Arranges the images into the stream, and refuses data that does not suit the model."""
    checkpoint = inputs.checkpoint
    segments = inputs.opened.segments_for(checkpoint)
    if settings.smooth and segments[0].dataset.moment is None:
        raise InputError(f"--smooth goes by time, and {settings.data} has no video: leave it out")
    if settings.scoring.reconstruction:
        segments = [with_twins(segment, inputs.clean) for segment in segments]
    arranged = arrange(segments, settings.stream, settings.reading.seed)
    return Stream(
        arranged, Scorer(arranged, checkpoint, settings.smooth), describe_preprocessing(segments[0])
    )


def as_task(settings: Adapt, inputs: Inputs, group: DeviceGroup, keep_params: bool = True) -> Task:
    choice, statistics = method_of(settings), inputs.statistics
    if not choice.gives_probabilities:
        log.warning(
            "ROID's prior correction shrinks the logits, so its confidences are near chance and "
            "are no probabilities; its predictions are as published"
        )
    segments, scorer, preprocessing = open_stream(settings, inputs)
    subset = segments[0].dataset.class_subset
    arrays = needed_arrays(statistics, choice.statistics, subset)
    if statistics is not None and choice.statistics:
        warn_of_weak_statistics(statistics, choice)
    checkpoint = with_classes(inputs.checkpoint, subset) if subset else inputs.checkpoint

    config, compute, memory = checkpoint.config, settings.compute, settings.execution.memory
    plan = plan_run(config, segments, group, compute, memory, choice.settings)
    method = choice.build(plan.model)
    if reconstructs := settings.scoring.reconstruction:
        method = with_reconstruction(method, plan.model)
    if settings.baseline:
        method = with_baseline(method, plan.model)
    if settings.smooth:
        method = with_probabilities(method, head_of(checkpoint))
    recorded = (reconstructs, settings.baseline, bool(settings.smooth))
    program = (choice.program, recorded, config, plan.slicing, compute)
    engine = engine_for(program, method.step, group, plan.batch_size, head_of(checkpoint))
    job, names = job_of(settings, inputs), inputs.checkpoint.class_names

    def write(folder: Path, outcome: Outcome) -> None:
        totals = outcome.progress.totals
        is_multi_label = head_of(checkpoint).is_multi_label
        further = ["present"] * is_multi_label + ["time"] * bool(segments[0].dataset.moment)
        files.write_predictions(folder, outcome.rows("predictions"), further)
        if settings.baseline:
            (folder / files.BASELINE).mkdir()
            files.write_predictions(folder / files.BASELINE, outcome.rows("baseline"), further)
        files.write_steps(folder, outcome.rows("steps"))
        if "first_shift" in totals:
            shifts = entropy_shifts(totals)
            write_csv(folder / files.ENTROPY_SHIFT, files.EntropyShift._fields, shifts)
        if choice.settings.drift != "off":
            save_drift_figure(outcome.rows("steps"), folder / files.DRIFT_PLOT)
        if keep_params:
            files.save_params(folder, method.adapted_weights(frozen, outcome.progress.state))
        rows = (files.Prediction(*row) for row in outcome.rows("predictions"))
        labels_in_doubt = (
            choice.gives_probabilities and not is_multi_label and is_sure_by_chance(rows)
        )
        slicing = {"slice_images": plan.slicing.images, "recomputes": plan.slicing.recompute}
        result = {
            "format_version": files.RUN.format_version,
            **scorer.scores(totals),
            "segments": [
                _describe(part) | scorer.scores(totals, n) for n, part in enumerate(scorer.parts)
            ],
            "labels_in_doubt": labels_in_doubt,
            "confidence_is_probability": choice.gives_probabilities,
            "head": config.head,
            "class_subset": subset,
            **({"zero_shot_classes": names} if checkpoint.head_fingerprint else {}),
            "preprocessing": preprocessing,
            "statistics": statistics and {"images": statistics.images, "note": statistics.note},
            **job.as_json(),
            "working_folder": str(Path.cwd()),
            **describe_execution(group, compute.precision, outcome),
            "execution": {"memory": memory} | slicing,
        }
        if choice.settings.drift == "auto":
            resets = [n for n, part in enumerate(scorer.parts) if part.reset]
            result["choices"] = count_choices(outcome.rows("steps"), resets)
        write_json(folder / files.RESULT, result)

    frozen, skip = Frozen(checkpoint.weights, arrays), settings.reading.skip_unreadable
    title = "auto" if choice.settings.recipe == "auto" else choice.settings.method
    return Task(title, job, engine, method.init, frozen, segments, skip, scorer.account, write)


def _describe(segment: Segment) -> dict[str, Any]:
    dataset, applied = segment.dataset, segment.pipeline.corruption
    corruption = applied or dataset.corruption
    made_frost = applied is not None and applied.name == "frost" and not segment.pipeline.frost
    return {
        "layout": dataset.layout,
        "reset": segment.reset,
        "corruption": corruption and str(corruption),
        "origin": "regenerated" if applied else dataset.origin or "uncorrupted",
        "made_frost": made_frost or dataset.made_frost,
        "exif_applied": segment.pipeline.apply_exif,
        "image_size": segment.pipeline.size,
    }
