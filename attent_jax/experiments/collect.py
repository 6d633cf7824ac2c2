"""`attent collect`: source statistics in one streaming pass."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from attent_jax.core.contracts import Frozen
from attent_jax.core.errors import InputError, unknown_name
from attent_jax.core.paths import as_path
from attent_jax.core.settings import (
    RECIPES,
    ComputeSettings,
    DataSettings,
    ExecutionSettings,
    HostSettings,
    MethodSettings,
    ModelSettings,
    group_at,
    required,
    setting,
)
from attent_jax.data.batches import Segment
from attent_jax.data.classes import match_labels
from attent_jax.engine.checkpoints import Tables, Totals
from attent_jax.engine.jobs import Job
from attent_jax.engine.loop import Engine, Step
from attent_jax.engine.tasks import Outcome, Task, carry_out
from attent_jax.engine.team import Team, everyone
from attent_jax.engine.workspace import Layout, Workspace
from attent_jax.experiments.inputs import (
    OpenedData,
    check_preprocessing,
    classifies_its_class_token,
    fingerprints_of,
    identity_of,
    open_images,
    open_model,
    require_attention,
    require_class_token,
    require_head,
    require_stages,
)
from attent_jax.experiments.planning import plan_run
from attent_jax.methods.choice import choose_method
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.config import ViTConfig
from attent_jax.models.parameters import layer_norms
from attent_jax.stats import statistics as stored
from attent_jax.stats.early import EARLY, has_stages
from attent_jax.stats.fisher import FISHER, FISHER_IMAGES
from attent_jax.stats.measure import STATISTICS, Labels, add_batch, measuring_step
from attent_jax.stats.merging import Entry

log = logging.getLogger(__name__)

_ALL = (*STATISTICS, *EARLY, FISHER)
STATS = Layout(stored.MANIFEST, stored.FORMAT_VERSION, others=(stored.ARRAYS,))


@dataclass(frozen=True)
class Collect:
    """Measure a model's statistics on the data that it was trained on."""

    data: str = required("clean images like the training set's; only CFA needs labels", "DIR")
    out: str = required("a folder for the statistics: a new one, or one to go on in", "STATS")
    for_: str | None = setting(
        None,
        "only what these need, as in attent,cfa or fast or drift; `all` adds EATA's",
        "METHODS",
    )
    note: str = setting("", "a remark to store with them", "TEXT")
    model: ModelSettings = ModelSettings()
    reading: DataSettings = DataSettings()
    compute: ComputeSettings = ComputeSettings()
    execution: ExecutionSettings = ExecutionSettings()
    hosts: HostSettings = HostSettings()


def collect(settings: Collect) -> None:
    workspace = Workspace(as_path(settings.out), STATS)
    workspace.check(Job(settings=_job_settings(settings), fingerprints={}))
    opened = open_images(settings.data, settings.reading)
    team = everyone()
    task = collecting(settings, open_model(settings.model), opened, team)
    worked = carry_out(task, workspace, settings.execution.checkpoint_every)
    if team.leads:
        statistics = stored.load_statistics(workspace.out)
        measured = "Measured" if worked else "Already finished:"
        print(
            f"{measured} {', '.join(statistics.entries)} on {statistics.images} images. The "
            f"statistics are in {workspace.out}"
        )


def _job_settings(settings: Collect) -> dict[str, object]:
    """Statistics travel, so no paths. Batches merge exactly, so their size may change."""
    reading = {name: x for name, x in asdict(settings.reading).items() if name != "labels"}
    asked = None if settings.for_ is None else sorted(_needed_by(settings.for_))
    job = reading | {"precision": settings.compute.precision, "note": settings.note}
    # The Fisher information is of a batch's gradient, and so does depend on its size.
    batch_size = settings.compute.batch_size if FISHER in (asked or ()) else None
    return job | {"for": asked and ",".join(asked), "batch_size": batch_size}


def collecting(settings: Collect, checkpoint: Checkpoint, opened: OpenedData, team: Team) -> Task:
    if corruption := opened.datasets[0].corruption:
        log.warning(
            "%s is corrupted (%s), and a source is usually clean", settings.data, corruption
        )
    segments = opened.segments(checkpoint.config.image_size, checkpoint.resize)
    asked = None if settings.for_ is None else _needed_by(settings.for_)
    names, to_classes = measurable(asked, checkpoint, segments, settings.model.model)
    if names == {FISHER}:
        segments = [replace(part, order=part.order[:FISHER_IMAGES]) for part in segments]
    preprocessing = check_preprocessing(segments[0])
    plan = plan_run(checkpoint.config, segments, team, settings.compute, settings.execution.memory)
    job = Job(settings=_job_settings(settings), fingerprints=fingerprints_of(checkpoint, opened))

    def entries_in(totals: Totals) -> dict[str, Entry]:
        return {
            name: Entry(int(totals[f"{name} images"]), totals[name])
            for name in sorted(names & set(totals))
        }

    def account(totals: Totals, step: Step, number: int) -> tuple[Totals, Tables]:
        if not all(np.isfinite(values).all() for values in step.metrics.values()):
            raise InputError(f"--model {settings.model.model} overflows: check its weights")
        indices = list(map(to_classes[step.batch.segment], step.labels)) if to_classes else []
        labels = Labels(indices, checkpoint.config.classes, step.mask)
        entries = add_batch(entries_in(totals), step.metrics, len(step.ids), labels)
        counts = {f"{name} images": np.array(entry.images) for name, entry in entries.items()}
        return {name: entry.values for name, entry in entries.items()} | counts, {}

    def write(folder: Path, outcome: Outcome) -> None:
        entries, identity = entries_in(outcome.progress.totals), identity_of(checkpoint)
        model, note = settings.model.model, settings.note
        stored.save_statistics(
            stored.Statistics(entries, identity, model, preprocessing, note), folder, job
        )

    engine = Engine(measuring_step(plan.model, names, layer_norms), team, plan.batch_size)
    frozen, skip = Frozen(checkpoint.weights, {}), settings.reading.skip_unreadable
    return Task("collect", job, engine, lambda frozen: 0.0, frozen, segments, skip, account, write)


def _settings_named(name: str) -> MethodSettings:
    """Of a method, a recipe, or the drift score."""
    word = name.strip().lower()
    if word == "drift":
        return MethodSettings("source", drift="record")
    return group_at(RECIPES[word], MethodSettings) if word in RECIPES else MethodSettings(name)


def _needed_by(methods: str) -> set[str]:
    if methods.strip().lower() == "all":
        return set(_ALL)
    choices = [choose_method(_settings_named(name)) for name in methods.split(",")]
    needs = {name for choice in choices for name in choice.needs}
    if not needs:
        raise InputError(f"--for {methods} needs no statistics: run `attent adapt` without them")
    if unknown := needs - set(_ALL):
        raise unknown_name("statistic", min(unknown), _ALL)
    return needs


def measurable(
    asked: set[str] | None, checkpoint: Checkpoint, segments: Sequence[Segment], model: str
) -> tuple[set[str], list[Callable[[int], int]]]:
    """The statistics to measure and, if the class means are among them, each segment's classes.

    What cannot be measured is an error if it was asked for, and is otherwise left out.
    """
    names, of_classes = asked or set(_ALL) - {FISHER}, {"prediction_entropy", "class_means", FISHER}
    if asked and asked & of_classes:
        require_head(checkpoint, model)
    if asked and "attention_entropy" in asked:
        require_attention(checkpoint, model, "Attent")
    if asked and "class_tokens" in asked:
        require_class_token(checkpoint, model)
    if asked and asked & set(EARLY):
        require_stages(checkpoint, "recolouring, like the drift score,")
    if not has_stages(checkpoint.config):
        names = names - set(EARLY)
    if not isinstance(checkpoint.config, ViTConfig):
        names = names - {"attention_entropy"}
    if not classifies_its_class_token(checkpoint):
        names = names - {"class_tokens"}
    if not checkpoint.has_head:
        return names - of_classes, []
    if "class_means" not in names:
        return names, []
    try:
        if not all(segment.dataset.labelled for segment in segments):
            raise InputError("the class means need labels: give class folders, or --labels")
        own = (checkpoint.class_names, checkpoint.config.classes)
        return names, [match_labels(segment.dataset, *own) for segment in segments]
    except InputError as error:
        if asked:
            raise
        print(f"Leaving out what only CFA uses, because {error}")
        return names - {"class_means"}, []
