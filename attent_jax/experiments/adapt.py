"""`attent adapt`: one pass over a stream, predicting each batch and then learning from it."""

import logging
import platform
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from attent_jax import __version__
from attent_jax.core.contracts import Frozen
from attent_jax.core.settings import (
    ComputeSettings,
    CorruptionSettings,
    DataSettings,
    ExecutionSettings,
    MethodSettings,
    ModelSettings,
    required,
    setting,
)
from attent_jax.core.storage import check_unused, fingerprint, local_path, staged, write_json
from attent_jax.data.batches import Segment
from attent_jax.data.corruptions.catalogue import parse_corruption
from attent_jax.engine.devices import matmul_precision
from attent_jax.experiments.inputs import (
    OpenedData,
    check_preprocessing,
    open_images,
    open_model,
    require_head,
)
from attent_jax.experiments.run_folder import (
    FORMAT_VERSION,
    RESULT,
    Prediction,
    StepRow,
    csv_table,
    outcome,
    save_params,
)
from attent_jax.experiments.running import Plan, Tally, plan_run, run_plan
from attent_jax.experiments.scoring import Scorer
from attent_jax.experiments.source_statistics import (
    choose_statistics,
    needed_arrays,
    warn_of_weak_statistics,
)
from attent_jax.methods.catalogue import MethodChoice, choose_method
from attent_jax.models.load import with_classes
from attent_jax.stats.statistics import Statistics, load_statistics

log = logging.getLogger(__name__)

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")


@dataclass(frozen=True)
class Adapt:
    """Predict a stream of images while adapting to it."""

    data: str = required("a folder of images, a benchmark, an .npz or tfds:NAME", "DIR")
    out: str = required("a new folder for the run", "RUN")
    stats: str | None = setting(None, "from `collect`; those of the default model ship", "STATS")
    model: ModelSettings = ModelSettings()
    method: MethodSettings = MethodSettings()
    corruption: CorruptionSettings = CorruptionSettings()
    reading: DataSettings = DataSettings()
    compute: ComputeSettings = ComputeSettings()
    execution: ExecutionSettings = ExecutionSettings()


def adapt(settings: Adapt) -> None:
    choice = choose_method(settings.method)
    corrupt, frost = settings.corruption.corrupt, settings.corruption.frost
    corruption = None if corrupt is None else parse_corruption(corrupt)
    out = local_path(settings.out)
    check_unused(out)
    opened = open_images(settings.data, settings.reading, corruption, frost)
    statistics = None if settings.stats is None else load_statistics(local_path(settings.stats))
    with staged(out, last=RESULT) as folder:
        result = _run(replace(settings, method=choice.settings), choice, opened, statistics, folder)
        write_json(folder / RESULT, result)

    if result["skipped_steps"] or result["unanswered"]:
        log.warning(
            "%d steps were skipped and %d images have no answer, because values were not finite: "
            "try a lower --lr",
            result["skipped_steps"],
            result["unanswered"],
        )
    if len(result["segments"]) > 1:
        for segment in result["segments"]:
            print(f"{segment['corruption']}: {outcome(segment)}")
    print(f"{choice.settings.method}: {outcome(result)}. The run is in {out}")


def _run(
    settings: Adapt,
    choice: MethodChoice,
    opened: OpenedData,
    statistics: Statistics | None,
    folder: Path,
) -> dict[str, Any]:
    checkpoint = open_model(settings.model)
    require_head(checkpoint, settings.model.model)
    statistics = choose_statistics(statistics, settings.stats, checkpoint, choice)
    segments = opened.segments(checkpoint.config.image_size, checkpoint.resize)
    scorer = Scorer(segments, checkpoint)
    subset = segments[0].dataset.class_subset
    arrays = needed_arrays(statistics, choice.needs, subset)
    preprocessing = check_preprocessing(segments[0])
    if statistics is not None and choice.needs:
        warn_of_weak_statistics(statistics, choice.needs, preprocessing)
    if subset:
        checkpoint = with_classes(checkpoint, subset)

    all_weights = choice.settings.params == "all"
    plan = plan_run(checkpoint.config, segments, settings.compute, settings.execution, all_weights)
    method, frozen, tally = choice.build(plan.model), Frozen(checkpoint.weights, arrays), Tally()
    with (
        csv_table(folder / "predictions.csv", Prediction._fields) as append_predictions,
        csv_table(folder / "steps.csv", StepRow._fields) as append_steps,
    ):
        for step in run_plan(
            choice.settings.method,
            plan,
            method.init,
            method.step,
            frozen,
            tally,
            skip_unreadable=settings.reading.skip_unreadable,
        ):
            predictions, row = scorer.score(step)
            append_predictions(predictions)
            append_steps([row])
    save_params(folder, method.adapted_weights(step.state))

    return {
        "format_version": FORMAT_VERSION,
        "images": tally.images,
        "error": scorer.error(),
        "skipped_steps": scorer.skipped_steps,
        "unanswered": scorer.unanswered,
        "unreadable": [image._asdict() for image in tally.unreadable],
        "segments": [_describe(segment, scorer, number) for number, segment in enumerate(segments)],
        "preprocessing": preprocessing,
        "settings": _result_settings(settings) | {"image_size": checkpoint.config.image_size},
        "statistics": statistics and {"images": statistics.images, "note": statistics.note},
        "fingerprints": {
            "weights": checkpoint.fingerprint,
            "statistics": statistics and fingerprint(statistics.arrays()),
            "data": [segment.dataset.fingerprint for segment in segments],
        },
        **_describe_execution(settings, plan, tally),
    }


def _result_settings(settings: Adapt) -> dict[str, Any]:
    """Those that can change the result, by the names of their flags."""
    flat = {"data": settings.data, "stats": settings.stats}
    groups = (
        settings.model,
        settings.method,
        settings.corruption,
        settings.reading,
        settings.compute,
    )
    return flat | {name: value for group in groups for name, value in asdict(group).items()}


def _describe(segment: Segment, scorer: Scorer, number: int) -> dict[str, Any]:
    dataset, applied = segment.dataset, segment.pipeline.corruption
    corruption = applied or dataset.corruption
    made_frost = applied is not None and applied.name == "frost" and not segment.pipeline.frost
    return {
        "layout": dataset.layout,
        "corruption": corruption and str(corruption),
        "origin": "regenerated" if applied else dataset.origin or "uncorrupted",
        "made_frost": made_frost or dataset.made_frost,
        "exif_applied": segment.pipeline.apply_exif,
        "images": scorer.images[number],
        "error": scorer.error(number),
    }


def _describe_execution(settings: Adapt, plan: Plan, tally: Tally) -> dict[str, Any]:
    device = plan.devices[0]
    return {
        "device_count": len(plan.devices),
        "process_count": jax.process_count(),
        "device_kind": device.device_kind,
        "matmul_precision": matmul_precision(device.platform, settings.compute.precision),
        "execution": asdict(settings.execution)
        | {"slice_images": plan.slicing.images, "recomputes": plan.slicing.recompute},
        "seconds": round(tally.seconds, 3),
        "images_per_second": round(tally.images / tally.seconds, 3),
        "versions": {"attent-jax": __version__, "python": platform.python_version()}
        | {library: version(library) for library in _LIBRARIES},
    }
