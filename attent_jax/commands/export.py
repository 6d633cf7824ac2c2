"""`attent export`: a run's adapted model, for any stack."""

from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from attent_jax.assembly.exporting import Run, check_exportable, is_onnx, write_adapted
from attent_jax.assembly.images import check_preprocessing, open_images
from attent_jax.assembly.models import open_model
from attent_jax.assembly.placement import place_model
from attent_jax.commands.options import Export
from attent_jax.commands.reopening import FinishedRun
from attent_jax.core.contracts import Weights
from attent_jax.core.errors import RunError
from attent_jax.core.extras import check_extra
from attent_jax.core.paths import as_path, local_copy
from attent_jax.core.progress import progress, say
from attent_jax.core.resize import STRAIGHT_RESIZE, Resize
from attent_jax.core.settings import ComputeSettings, DataSettings, ModelSettings
from attent_jax.data.batches import Segment, Unreadable, load_batches, report_unreadable
from attent_jax.data.pipeline import resize_for
from attent_jax.engine.device_groups import DeviceGroup
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.load import with_classes
from attent_jax.stored.runs import load_params

_CHECKED_IMAGES, _BATCH_SIZE = 256, 8
_TOLERANCE = 1e-2  # of a logit; rounding gives a hundredth of this

ToLogits = Callable[[np.ndarray], np.ndarray]


def export(settings: Export) -> None:
    run = FinishedRun(settings.run, {"model": settings.model, "classes": settings.classes})
    adapted, out, subset = (
        load_params(run.folder),
        as_path(settings.out),
        run.result["class_subset"],
    )
    check_exportable(adapted, out)
    images = None if settings.check is None else _images_to_check(settings.check, run, out)
    checkpoint = with_classes(run.checkpoint, subset) if subset else run.checkpoint
    ended = Run(adapted, run.result["settings"], _resize_of(run))
    write_adapted(checkpoint, ended, out, settings.shift)
    say(
        "An export is fixed to the shift that the run ended under. It adapts no further, and on "
        "other images, clean ones too, it can be worse than the source model."
        + " --check DATA counts the answers that it changes."
        * (images is None),
        f"The adapted model is in {out}",
    )
    if images is not None:
        _check(out, checkpoint, adapted, images)


def _resize_of(run: FinishedRun) -> Resize | None:
    """The paper's protocol squashes small images, and crops photos."""
    if run.result["preprocessing"] == STRAIGHT_RESIZE.describe(run.checkpoint.config.image_size):
        return STRAIGHT_RESIZE
    return resize_for(run.settings.reading.preprocess or "checkpoint", run.checkpoint.resize)


def _images_to_check(data: str, run: FinishedRun, out: Path) -> Segment:
    if is_onnx(out):
        check_extra("onnx", "--check of an .onnx file", "onnxruntime")
    own = run.settings.reading
    reading = DataSettings(
        accept=own.accept,
        preprocess=own.preprocess,
        exif=own.exif,
        bit_depth=own.bit_depth,
        limit=_CHECKED_IMAGES,
    )
    opened = open_images(data, reading).as_a_sample()
    check_preprocessing(images := opened.segments_for(run.checkpoint)[0])
    return images


def _in_jax(checkpoint: Checkpoint, images: Segment) -> Callable[[Weights], ToLogits]:
    group = DeviceGroup((jax.local_devices()[0],))
    model = place_model(checkpoint.config, [images], group, ComputeSettings(_BATCH_SIZE)).model
    logits = jax.jit(lambda weights, pixels: model(weights, pixels).logits)
    return lambda adapted: lambda pixels: np.asarray(logits(checkpoint.weights | adapted, pixels))


def _as_written(out: Path, images: Segment) -> tuple[str, ToLogits]:
    if not is_onnx(out):
        return "Read back", _in_jax(open_model(ModelSettings(str(out))), images)({})
    import onnxruntime  # an extra

    session = onnxruntime.InferenceSession(local_copy(out), providers=["CPUExecutionProvider"])
    return "In onnxruntime", lambda pixels: session.run(None, {"pixels": pixels})[0]


def _check(out: Path, checkpoint: Checkpoint, adapted: Weights, images: Segment) -> None:
    (where, written), with_weights = _as_written(out, images), _in_jax(checkpoint, images)
    models, found = (written, with_weights(adapted), with_weights({})), []
    skipped: list[Unreadable] = []
    with progress("checking", len(images.order)) as advance:
        for batch in load_batches([images], _BATCH_SIZE, skip_unreadable=True):
            skipped += batch.unreadable.values()
            if len(batch.images):
                found.append([model(batch.images) for model in models])
            advance(len(batch.whole))
    report_unreadable(skipped, len(found))
    logits, of_run, of_source = map(np.concatenate, zip(*found, strict=True))
    gap, answers = np.abs(logits - of_run).max(), logits.argmax(axis=1)
    if not gap <= _TOLERANCE:
        raise RunError(f"{out} differs from the run's model by {gap:.1e} in a logit: do not use it")
    say(
        f"{where}, its logits are within {gap:.1e} of the run's model, and it gives the same "
        f"answer to {np.sum(answers == of_run.argmax(axis=1))} of {len(answers)} images.",
        f"It changes {np.sum(answers != of_source.argmax(axis=1))} of the source model's "
        f"{len(answers)} answers.",
    )
