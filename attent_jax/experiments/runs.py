"""One run of one method over one stream: what `adapt` makes one of, and `evaluate` many."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from attent_jax.core.contracts import Frozen
from attent_jax.core.errors import InputError
from attent_jax.core.settings import (
    ComputeSettings,
    CorruptionSettings,
    DataSettings,
    ExecutionSettings,
    HostSettings,
    MethodSettings,
    ModelSettings,
    StreamSettings,
    required,
    setting,
)
from attent_jax.core.storage import write_json
from attent_jax.data.batches import Segment
from attent_jax.data.corruptions.catalogue import Corruption, parse_corrupt_flag
from attent_jax.data.streams import arrange, corruptions_in_turn
from attent_jax.data.twins import CleanFolder, with_twins
from attent_jax.engine.jobs import Job
from attent_jax.engine.loop import Engine
from attent_jax.engine.tasks import Outcome, Task
from attent_jax.engine.team import Team
from attent_jax.experiments import run_folder as files
from attent_jax.experiments.drift_figure import save_drift_figure
from attent_jax.experiments.inputs import (
    OpenedData,
    check_method_suits,
    check_preprocessing,
    fingerprints_of,
    require_attention,
)
from attent_jax.experiments.planning import describe_execution, plan_run
from attent_jax.experiments.scoring import Scorer, entropy_shifts, scores
from attent_jax.experiments.source_statistics import needed_arrays, warn_of_weak_statistics
from attent_jax.methods.catalogue import Conditions
from attent_jax.methods.choice import MethodChoice, choose_method, images_a_step
from attent_jax.methods.reconstruction import with_reconstruction
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.load import with_classes
from attent_jax.stats.statistics import Statistics

log = logging.getLogger(__name__)

CLEAN_HELP = "the photos that ImageNet-C was made from, for --reconstruction"


@dataclass(frozen=True)
class ScoringSettings:
    """Scoring"""

    reconstruction: bool = setting(False, "also compare the attention with the clean image's")
    clean: str | None = setting(None, CLEAN_HELP, "DIR")

    def __post_init__(self) -> None:
        if self.clean is not None and not self.reconstruction:
            raise InputError("--clean is read only for --reconstruction: add that, or leave it out")


@dataclass(frozen=True)
class Adapt:
    """Predict a stream of images while adapting to it."""

    data: str = required("a folder of images, a benchmark, an .npz or tfds:NAME", "DIR")
    out: str = required("a folder for the run: a new one, or one to go on in", "RUN")
    stats: str | None = setting(None, "from `collect`; those of the default model ship", "STATS")
    model: ModelSettings = ModelSettings()
    method: MethodSettings = MethodSettings()
    corruption: CorruptionSettings = CorruptionSettings()
    stream: StreamSettings = StreamSettings()
    reading: DataSettings = DataSettings()
    scoring: ScoringSettings = ScoringSettings()
    compute: ComputeSettings = ComputeSettings()
    execution: ExecutionSettings = ExecutionSettings()
    hosts: HostSettings = HostSettings()

    def __post_init__(self) -> None:
        if self.scoring.reconstruction and self.stream.stream == "mixed":
            raise InputError(
                "--reconstruction is scored a corruption at a time: give another --stream"
            )


def corruptions_of(settings: Adapt) -> list[Corruption]:
    """In the order of the stream."""
    asked = parse_corrupt_flag(settings.corruption.corrupt)
    return corruptions_in_turn(asked, settings.stream.stream)


def conditions(batch_size: int, seed: int, stream: str) -> Conditions:
    return Conditions(batch_size, seed, continual=stream in ("continual", "gradual"))


def method_of(settings: Adapt) -> MethodChoice:
    run = conditions(settings.compute.batch_size, settings.reading.seed, settings.stream.stream)
    return choose_method(settings.method, run)


def result_settings(settings: Adapt) -> dict[str, Any]:
    """Those that can change the result, by the names of their flags, each in one spelling."""
    groups = (settings.model, method_of(settings).settings, settings.corruption, settings.stream)
    flat = {"data": settings.data, "stats": settings.stats}
    for group in (*groups, settings.reading, settings.scoring, settings.compute):
        flat |= asdict(group)
    return flat | {"corrupt": ",".join(map(str, corruptions_of(settings))) or None}


class Inputs(NamedTuple):
    """What a run's paths lead to."""

    checkpoint: Checkpoint
    opened: OpenedData
    statistics: Statistics | None  # checked against the model and the method already
    clean: CleanFolder | None


def job_of(settings: Adapt, inputs: Inputs) -> Job:
    others = {
        "statistics": inputs.statistics and inputs.statistics.fingerprint,
        "method_code": method_of(settings).outside_code or None,
        "clean_photos": inputs.clean and inputs.clean.photos.fingerprint,
    }
    return Job(
        settings=result_settings(settings),
        fingerprints=fingerprints_of(inputs.checkpoint, inputs.opened) | others,
    )


def check_model(settings: Adapt, choice: MethodChoice, checkpoint: Checkpoint) -> None:
    check_method_suits(choice, checkpoint, settings.model.model)
    if not settings.scoring.reconstruction:
        return
    require_attention(checkpoint, settings.model.model, "--reconstruction")
    if "class_tokens" in choice.needs:
        raise InputError("foa's prompts change the attention's shape: leave --reconstruction out")
    if choice.settings.recolour == "tokens":
        raise InputError("--reconstruction runs the plain model: give --recolour patches")


class Stream(NamedTuple):
    segments: Sequence[Segment]
    scorer: Scorer
    preprocessing: str


def open_stream(settings: Adapt, inputs: Inputs) -> Stream:
    """Refuses data that does not suit the model."""
    checkpoint = inputs.checkpoint
    segments = inputs.opened.segments(checkpoint.config.image_size, checkpoint.resize)
    if settings.scoring.reconstruction:
        segments = [with_twins(segment, inputs.clean) for segment in segments]
    arranged = arrange(segments, settings.stream, settings.reading.seed)
    return Stream(arranged, Scorer(arranged, checkpoint), check_preprocessing(segments[0]))


def _explain_small_batches(method: MethodSettings, batch_size: int) -> None:
    batch_size = images_a_step(method, batch_size)
    if method.moments and not method.moment_window and batch_size <= method.moments:
        log.warning(
            "Attent matches %d moments of a batch, which mean nothing for %d image(s): give "
            "--moment-window 64, to match those of recent batches",
            method.moments,
            batch_size,
        )


def as_task(
    settings: Adapt,
    inputs: Inputs,
    team: Team,
    engines: dict[Hashable, Engine],
    *,
    keep_params: bool = True,
) -> Task:
    """`engines` holds what this team has compiled, and gains what is missing."""
    choice, statistics = method_of(settings), inputs.statistics
    _explain_small_batches(choice.settings, settings.compute.batch_size)
    segments, scorer, preprocessing = open_stream(settings, inputs)
    subset = segments[0].dataset.class_subset
    arrays = needed_arrays(statistics, choice.needs, subset)
    if statistics is not None and choice.needs:
        warn_of_weak_statistics(statistics, choice, preprocessing)
    checkpoint = with_classes(inputs.checkpoint, subset) if subset else inputs.checkpoint

    config, compute, memory = checkpoint.config, settings.compute, settings.execution.memory
    plan = plan_run(config, segments, team, compute, memory, choice.settings)
    method = choice.build(plan.model)
    if reconstructs := settings.scoring.reconstruction:
        vit = require_attention(checkpoint, settings.model.model, "--reconstruction")
        method = with_reconstruction(method, vit)
    key = (choice.program, reconstructs, config, plan.batch_size, plan.slicing, compute)
    if key not in engines:
        engines[key] = Engine(method.step, team, plan.batch_size)
    job = job_of(settings, inputs)

    def write(folder: Path, outcome: Outcome) -> None:
        totals = outcome.progress.totals
        files.write_csv(
            folder / files.PREDICTIONS, files.Prediction._fields, outcome.rows("predictions")
        )
        files.write_steps(folder, outcome.rows("steps"))
        if "first_shift" in totals:
            shifts = entropy_shifts(totals)
            files.write_csv(folder / files.ENTROPY_SHIFT, files.EntropyShift._fields, shifts)
        if choice.settings.drift != "off":
            save_drift_figure(outcome.rows("steps"), folder / files.DRIFT_PLOT)
        if keep_params:
            files.save_params(folder, method.adapted_weights(frozen, outcome.progress.state))
        slicing = {"slice_images": plan.slicing.images, "recomputes": plan.slicing.recompute}
        result = {
            "format_version": files.RUN.format_version,
            **scores(totals),
            "segments": [
                _describe(part) | scores(totals, n) for n, part in enumerate(scorer.parts)
            ],
            "class_subset": subset,
            "preprocessing": preprocessing,
            "statistics": statistics and {"images": statistics.images, "note": statistics.note},
            **job,
            **describe_execution(team, compute.precision, outcome),
            "execution": {"memory": memory} | slicing,
        }
        write_json(folder / files.RESULT, result)

    frozen, skip = Frozen(checkpoint.weights, arrays), settings.reading.skip_unreadable
    title = choice.settings.method
    return Task(
        title, job, engines[key], method.init, frozen, segments, skip, scorer.account, write
    )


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
