"""`attent export`: a model, or a run's adapted model, for any stack."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import jax
import numpy as np

from attent_jax.assembly import statistics as source
from attent_jax.assembly.exporting import (
    Exported,
    Target,
    check_adapted,
    check_exportable,
    target_at,
    write_export,
)
from attent_jax.assembly.images import OpenedData, check_preprocessing, for_head, open_images
from attent_jax.assembly.models import open_model
from attent_jax.assembly.placement import place_model
from attent_jax.commands.options import Export, ModelToExport
from attent_jax.commands.reopening import FinishedRun
from attent_jax.core.contracts import Weights
from attent_jax.core.errors import InputError, RunError
from attent_jax.core.extras import check_extra
from attent_jax.core.flags import flag_of, group_at
from attent_jax.core.offers import Offer, check_needs
from attent_jax.core.paths import as_path, local_copy
from attent_jax.core.progress import progress, say
from attent_jax.core.settings import ComputeSettings, DataSettings, ModelSettings
from attent_jax.core.storage import UNFINISHED
from attent_jax.data.batches import Segment, Unreadable, load_batches, report_unreadable
from attent_jax.data.pipeline import Pipeline, resize_for
from attent_jax.engine.device_groups import DeviceGroup
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.load import looks_like_model, with_classes
from attent_jax.models.vit.config import ViTConfig
from attent_jax.stats.early import SIGNATURE
from attent_jax.stats.sample import check_sample
from attent_jax.stored.runs import RESULT, load_params

log = logging.getLogger(__name__)

_CHECKED_IMAGES, _BATCH_SIZE = 256, 8
_TOLERANCE = 1e-2  # of a logit; rounding gives a hundredth of this

ToLogits = Callable[[np.ndarray], np.ndarray]


def export(settings: Export) -> None:
    folder = as_path(settings.run)
    is_run = any((folder / name).exists() for name in (RESULT, UNFINISHED))
    if not is_run and not looks_like_model(settings.run):
        raise InputError(
            f"{folder} holds no finished run and is no model: give the --out of `adapt`, or what "
            "--model takes"
        )
    target = target_at(as_path(settings.out), settings.format)
    if settings.stats and not target.is_a_graph:
        raise InputError("--stats are read only for the drift score in ONNX: leave them out")
    if settings.check and target.is_a_graph:
        check_extra("onnx", "--check of an ONNX graph", "onnxruntime")
    exported, data = (_of_run if is_run else _of_model)(settings, target)
    if images := data and data.segments_for(exported.source)[0]:
        check_preprocessing(images)
    write_export(exported, target)
    if is_run:
        say(
            "An export is fixed to the shift that the run ended under. It adapts no further, and "
            "on other images, clean ones too, it can be worse than the source model."
            + " --check DATA counts the answers that it changes."
            * (images is None)
        )
    say(f"The {'adapted ' * is_run}model is in {target.out}")
    if images:
        _check(target, exported, images)


def _of_run(settings: Export, target: Target) -> tuple[Exported, OpenedData | None]:
    given = asdict(settings.given)
    moved = {name: given.pop(name) for name in ("model", "classes")}
    if flag := next((name for name, x in given.items() if x != getattr(ModelToExport, name)), None):
        raise InputError(f"a run has its own {flag_of(flag)}: leave that out")
    run = FinishedRun(settings.run, moved)
    adapted, subset = load_params(run.folder), run.result["class_subset"]
    check_exportable(adapted, target)
    data = _data_to_check(settings.check, run.settings.reading)
    checkpoint = with_classes(run.checkpoint, subset) if subset else run.checkpoint
    exported = Exported(checkpoint, adapted, run.result["settings"], run.resize, {})
    check_adapted(exported, settings.shift)
    stats, preprocess = settings.stats or run.settings.stats, run.settings.reading.preprocess
    return _with_drift(exported, settings, target, stats, preprocess), data


def _of_model(settings: Export, target: Target) -> tuple[Exported, OpenedData | None]:
    if settings.given.model or settings.shift:
        flag = "--shift" if settings.shift else "--model"
        raise InputError(f"{flag} is for a run, and {settings.run} is a model: leave it out")
    preprocess = settings.given.preprocess or "checkpoint"
    data = _data_to_check(settings.check, DataSettings(preprocess=preprocess))
    checkpoint = open_model(group_at(asdict(settings.given), ModelSettings, model=settings.run))
    if not isinstance(checkpoint.config, ViTConfig):
        raise InputError(f"{settings.run} is a ResNet, and only a ViT can be exported: give one")
    check_needs({Offer.CLASSIFIER: "export"}, checkpoint, settings.run)
    resize = for_head(
        Pipeline(0, resize_for(preprocess, checkpoint.resize), True), checkpoint
    ).resize
    exported = Exported(checkpoint, {}, {"model": settings.run}, resize, {})
    return _with_drift(exported, settings, target, settings.stats, preprocess), data


def _with_drift(
    exported: Exported, settings: Export, target: Target, stats: str | None, preprocess: str | None
) -> Exported:
    """Adds the statistics to a graph. Only those that the user has named must be fit for it."""
    if settings.no_drift or not target.is_a_graph:
        return exported
    try:
        return exported._replace(statistics=_drift_statistics(exported, stats, preprocess))
    except InputError as refusal:
        if settings.stats:
            raise
        log.warning(f"the graph will have no drift output, because {refusal}")
        return exported


def _drift_statistics(exported: Exported, path: str | None, preprocess: str | None) -> Any:
    checkpoint, resize = exported.source, exported.resize
    check_needs({Offer.STAGES: "the drift score"}, checkpoint)
    statistics = source.fitting_statistics(checkpoint, source.read_statistics(path), path, resize)
    if statistics is None:
        raise InputError("the model has no statistics: run `attent collect`, and give --stats")
    check_sample(statistics.arrays())
    pipeline = for_head(Pipeline(side := checkpoint.config.image_size, resize, True), checkpoint)
    resizing = resize.describe(side, pipeline.width) if resize else "none"
    if conflict := source.resizing_conflict(statistics, preprocess, pipeline, resizing):
        raise InputError(conflict)
    return source.needed_arrays(statistics, frozenset({SIGNATURE}))


def _data_to_check(data: str | None, own: DataSettings) -> OpenedData | None:
    kept = {name: getattr(own, name) for name in ("accept", "preprocess", "exif", "bit_depth")}
    reading = DataSettings(**kept, limit=_CHECKED_IMAGES)
    return None if data is None else open_images(data, reading).as_a_sample()


def _in_jax(checkpoint: Checkpoint, images: Segment) -> Callable[[Weights], ToLogits]:
    group = DeviceGroup((jax.local_devices()[0],))
    model = place_model(checkpoint.config, [images], group, ComputeSettings(_BATCH_SIZE)).model
    logits = jax.jit(lambda weights, pixels: model(weights, pixels).logits)
    return lambda adapted: lambda pixels: np.asarray(logits(checkpoint.weights | adapted, pixels))


def _as_written(target: Target, images: Segment) -> tuple[str, ToLogits]:
    if not target.is_a_graph:
        return "Read back", _in_jax(open_model(ModelSettings(str(target.out))), images)({})
    import onnxruntime  # an extra

    from attent_jax.models.formats.triton import ONNX_FILE

    file = local_copy(target.out / ONNX_FILE if target.format == "triton" else target.out)
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    return "In onnxruntime", lambda pixels: session.run(["logits"], {"pixels": pixels})[0]


def _check(target: Target, exported: Exported, images: Segment) -> None:
    (where, written), with_weights = _as_written(target, images), _in_jax(exported.source, images)
    models = [written, with_weights(exported.adapted), *[with_weights({})] * bool(exported.adapted)]
    found = []
    skipped: list[Unreadable] = []
    with progress("checking", len(images.order)) as advance:
        for batch in load_batches([images], _BATCH_SIZE, skip_unreadable=True):
            skipped += batch.unreadable.values()
            if len(batch.images):
                found.append([model(batch.images) for model in models])
            advance(len(batch.whole))
    report_unreadable(skipped, len(found))
    logits, ours, *of_source = map(np.concatenate, zip(*found, strict=True))
    gap, answers = np.abs(logits - ours).max(), logits.argmax(axis=-1)
    original = "the run's model" if exported.adapted else "the model"
    answered = "images" if answers.ndim == 1 else "patches"
    if not gap <= _TOLERANCE:
        raise RunError(
            f"{target.out} differs from {original} by {gap:.1e} in a logit: do not use it"
        )
    say(
        f"{where}, its logits are within {gap:.1e} of {original}, and it gives the same answer to "
        f"{np.sum(answers == ours.argmax(axis=-1))} of {answers.size} {answered}."
    )
    for unadapted in of_source:
        changed = np.sum(answers != unadapted.argmax(axis=-1))
        say(f"It changes {changed} of the source model's {answers.size} answers.")
