"""One run of one method over one stream: what `adapt` makes one of, and `evaluate` many."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from attent_jax.assembly.images import describe_preprocessing
from attent_jax.assembly.placement import describe_execution, place_model
from attent_jax.assembly.plan import Plan
from attent_jax.assembly.statistics import needed_arrays, warn_of_weak_statistics
from attent_jax.commands.mask_scoring import MaskScorer, with_sizes
from attent_jax.commands.scoring import Scorer, entropy_shifts, is_sure_by_chance
from attent_jax.core.contracts import Frozen
from attent_jax.core.errors import InputError
from attent_jax.core.settings import Memory
from attent_jax.core.storage import write_json
from attent_jax.data.batches import Segment
from attent_jax.data.streams import arrange
from attent_jax.data.twins import with_twins
from attent_jax.engine.compiling import compiler_options
from attent_jax.engine.device_groups import DeviceGroup
from attent_jax.engine.loop import engine_for
from attent_jax.engine.tasks import Outcome, Task
from attent_jax.methods.reconstruction import with_reconstruction
from attent_jax.methods.recording import with_baseline, with_features, with_probabilities
from attent_jax.methods.stages.recall import shifts_in
from attent_jax.models.heads.catalogue import head_of
from attent_jax.models.heads.linear import Linear
from attent_jax.models.load import with_classes
from attent_jax.reports.choices import count_choices
from attent_jax.reports.figures import save_drift_figure
from attent_jax.stored import runs as files
from attent_jax.stored.features import write_features, write_shifts
from attent_jax.stored.masks import write_masks
from attent_jax.stored.tables import write_csv

log = logging.getLogger(__name__)


class Stream(NamedTuple):
    segments: Sequence[Segment]
    scorer: Scorer
    preprocessing: str


def open_stream(plan: Plan) -> Stream:
    """Arranges the images into the stream, and refuses data that does not suit the model."""
    settings, checkpoint, segments = plan.settings, plan.checkpoint, plan.segments()
    if settings.smooth and segments[0].dataset.moment is None:
        raise InputError(f"--smooth goes by time, and {settings.data} has no video: leave it out")
    if settings.scoring.reconstruction:
        segments = [with_twins(segment, plan.clean_photos) for segment in segments]
    arranged = arrange(segments, settings.stream, settings.reading.seed)
    preprocessing = describe_preprocessing(segments[0])
    if plan.is_pixelwise:
        arranged = list(map(with_sizes, arranged))
        return Stream(arranged, MaskScorer(arranged, checkpoint), preprocessing)
    return Stream(arranged, Scorer(arranged, checkpoint, settings.smooth), preprocessing)


def as_task(
    plan: Plan, group: DeviceGroup, memory: Memory = "auto", keeps_learnt: bool = True
) -> Task:
    """`keeps_learnt` keeps what `export`, `label` and `teach` need. An evaluation needs none."""
    settings, choice, statistics = plan.settings, plan.choice, plan.statistics
    if not choice.gives_probabilities:
        log.warning(
            "ROID's prior correction shrinks the logits, so its confidences are near chance and "
            "are no probabilities; its predictions are as published"
        )
    segments, scorer, preprocessing = open_stream(plan)
    subset = segments[0].dataset.class_subset
    arrays = needed_arrays(statistics, choice.statistics, subset)
    if statistics is not None and choice.statistics:
        warn_of_weak_statistics(statistics, choice)
    checkpoint = with_classes(plan.checkpoint, subset) if subset else plan.checkpoint

    config, compute, head = checkpoint.config, settings.compute, head_of(checkpoint)
    placed = place_model(config, segments, group, compute, memory, choice.settings)
    method = choice.build(placed.model)
    if reconstructs := settings.scoring.reconstruction:
        method = with_reconstruction(method, placed.model)
    if settings.baseline:
        method = with_baseline(method, placed.model)
    if settings.smooth or head.is_pixelwise:
        method = with_probabilities(method, head)
    if keeps_learnt:
        method = with_features(method)
    recorded = (reconstructs, settings.baseline, bool(settings.smooth), keeps_learnt)
    program = (choice.program, recorded, config, placed.slicing, compute)
    options = compiler_options(placed.model, group.local_devices[0])
    engine = engine_for(program, method.step, group, placed.batch_size, head, options)
    job, names = plan.job(), plan.checkpoint.class_names

    def write(folder: Path, outcome: Outcome) -> None:
        totals = outcome.progress.totals
        is_multi_label = head.is_multi_label
        further = ["present"] * is_multi_label + ["time"] * bool(segments[0].dataset.moment)
        predictions = outcome.rows("predictions")
        if head.is_pixelwise:
            pairs = zip(predictions, write_masks(folder, outcome.rows("masks")), strict=True)
            predictions = (files.Prediction(*row)._replace(mask=mask) for row, mask in pairs)
        files.write_predictions(folder, predictions, further + ["mask"] * head.is_pixelwise)
        if settings.baseline:
            (folder / files.BASELINE).mkdir()
            files.write_predictions(folder / files.BASELINE, outcome.rows("baseline"), further)
        files.write_steps(folder, outcome.rows("steps"))
        if "first_shift" in totals:
            shifts = entropy_shifts(totals)
            write_csv(folder / files.ENTROPY_SHIFT, files.EntropyShift._fields, shifts)
        if choice.settings.drift != "off":
            save_drift_figure(outcome.rows("steps"), folder / files.DRIFT_PLOT)
        if keeps_learnt:
            state, width = outcome.progress.state, len(Linear.of(checkpoint.weights).kernel)
            files.save_params(folder, method.adapted_weights(frozen, state))
            write_features(folder, outcome.rows("features"), outcome.progress.images, width)
            write_shifts(folder, shifts_in(state))
        rows = (files.Prediction(*row) for row in outcome.rows("predictions"))
        labels_in_doubt = (
            choice.gives_probabilities and not is_multi_label and is_sure_by_chance(rows)
        )
        slicing = {"slice_images": placed.slicing.images, "recomputes": placed.slicing.recompute}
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
