"""`attent finetune`: a source model for new classes, from pretrained weights."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax

from attent_jax.core.contracts import Frozen
from attent_jax.core.errors import InputError, RunError
from attent_jax.core.paths import as_path
from attent_jax.core.resize import STRAIGHT_RESIZE
from attent_jax.core.settings import (
    MAX_BATCH_SIZE,
    DataSettings,
    ExecutionSettings,
    HostSettings,
    ModelSettings,
    Precision,
    check_range,
    required,
    setting,
)
from attent_jax.core.storage import write_json
from attent_jax.data.batches import Companion, Segment
from attent_jax.data.class_files import read_class_names
from attent_jax.data.classes import match_labels
from attent_jax.data.dataset import Dataset
from attent_jax.engine.checkpoints import Tables, Totals
from attent_jax.engine.jobs import Job
from attent_jax.engine.loop import Engine, Step
from attent_jax.engine.tasks import Outcome, Task, carry_out
from attent_jax.engine.team import Team, everyone
from attent_jax.engine.workspace import Layout, Workspace
from attent_jax.experiments.inputs import (
    OpenedData,
    check_preprocessing,
    fingerprints_of,
    open_images,
)
from attent_jax.experiments.planning import describe_execution, hardware_of
from attent_jax.experiments.run_folder import STEPS, write_csv
from attent_jax.methods.training import training
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.config import ViTConfig
from attent_jax.models.fast_vit import FastViT
from attent_jax.models.huggingface_writer import FILES, writable, write_huggingface
from attent_jax.models.load import load_checkpoint
from attent_jax.models.slicing import Slicing, choose_micro_batch

MODEL = Layout("finetuning.json", format_version=1, others=(*FILES, STEPS))
_COLUMNS = ("step", "images", "error", "loss", "grad_norm", "skipped")
_MOST_IMAGES = 2**28  # over all steps, whose order is held in memory
_MOST_CLASSES = 100_000


@dataclass(frozen=True)
class Pretrained(ModelSettings):
    """Model"""

    model: str = setting("google/vit-base-patch16-224-in21k", "the weights to start from", "M")
    classes: str | None = setting(None, "the new model's classes, one a line, in order", "FILE")


@dataclass(frozen=True)
class Recipe:
    """Recipe (the defaults are the paper's)"""

    steps: int | None = setting(None, "default: 1,000, or 2,000 from 100 classes up", "N")
    warmup_steps: int | None = setting(None, "default: a fifth, or a quarter from 100 classes", "N")
    batch_size: int = setting(512, "images a step; the gradient is accumulated to fit", "N")
    lr: float = setting(0.03, "the highest rate, before a cosine decay", "RATE")
    momentum: float = setting(0.9, "SGD's momentum", "M")
    clip_norm: float = setting(1.0, "the gradient's largest norm; 0 for no limit", "NORM")
    precision: Precision = setting("float32", "of the matrix products")

    def __post_init__(self) -> None:
        check_range("--batch-size", self.batch_size, 1, MAX_BATCH_SIZE)
        check_range("--steps", self.steps, 1, _MOST_IMAGES // self.batch_size)
        check_range("--warmup-steps", self.warmup_steps, 0, (self.steps or _MOST_IMAGES) - 1)
        check_range("--lr", self.lr, 0)
        check_range("--momentum", self.momentum, 0, 1)
        check_range("--clip-norm", self.clip_norm, 0)

    def for_classes(self, classes: int) -> "Recipe":
        usual_steps, usual_warmup = (1000, 200) if classes < 100 else (2000, 500)
        steps = self.steps or usual_steps
        warmup = (
            steps * usual_warmup // usual_steps if self.warmup_steps is None else self.warmup_steps
        )
        return replace(self, steps=steps, warmup_steps=warmup)


@dataclass(frozen=True)
class Finetune:
    """Train a pretrained ViT on labelled images, to make a source model."""

    data: str = required("class folders, an .npz with labels or tfds:NAME", "DIR")
    out: str = required("a folder for the model: a new one, or one to go on in", "MODEL")
    model: Pretrained = Pretrained()
    recipe: Recipe = Recipe()
    reading: DataSettings = DataSettings()
    execution: ExecutionSettings = ExecutionSettings()
    hosts: HostSettings = HostSettings()


def finetune(settings: Finetune) -> None:
    opened = open_images(settings.data, settings.reading, training=True)
    if len(opened.datasets) > 1 or not opened.datasets[0].labelled:
        raise InputError(
            f"--data {settings.data} is not one labelled set: give class folders, or --labels"
        )
    names, classes = _new_classes(opened.datasets[0], settings.model.classes)
    to_class = match_labels(opened.datasets[0], names, classes)
    settings = replace(settings, recipe=settings.recipe.for_classes(classes))
    workspace = Workspace(as_path(settings.out), MODEL)
    workspace.check(Job(settings=_job_settings(settings), fingerprints={}))

    pretrained = load_checkpoint(settings.model.model, settings.model.image_size)
    config = replace(writable(pretrained.config, settings.model.model), classes=classes)
    config = replace(config, pre_logits_width=None)  # as Google's fine-tuning drops it
    weights = {name: x for name, x in pretrained.weights.items() if "pre_logits" not in name}
    weights |= {"head/kernel": jnp.zeros((config.width, classes)), "head/bias": jnp.zeros(classes)}
    start = replace(pretrained, config=config, weights=weights, class_names=names)

    [segment] = opened.segments(config.image_size, pretrained.resize)
    label = Companion(lambda record: np.array(to_class(record.label)), np.zeros((), np.int32))
    stream = replace(segment, order=_epochs(segment.order, settings), companion=label)
    team = everyone()
    task = _as_task(settings, start, config, opened, stream, team)
    worked = carry_out(task, workspace, settings.execution.checkpoint_every)
    if team.leads:
        state = "Trained" if worked else "Already finished:"
        print(f"{state} {settings.recipe.steps} steps. Use --model {workspace.out}")


def _new_classes(dataset: Dataset, file: str | None) -> tuple[tuple[str, ...] | None, int]:
    if file is not None:
        names = read_class_names(as_path(file))
    elif dataset.label_names is not None:
        numbered = all(name.isdecimal() for name in dataset.label_names)
        names = tuple(sorted(dataset.label_names, key=int if numbered else str))
    else:
        names = None
    count = (dataset.label_count or 0) if names is None else len(names)
    if not 2 <= count <= _MOST_CLASSES:
        raise InputError(
            f"the data has {count} class(es): give from 2 to {_MOST_CLASSES:,}, or name them with "
            "--classes"
        )
    return names, count


def _epochs(order: np.ndarray, settings: Finetune) -> np.ndarray:
    """Pass after pass, each shuffled anew. A batch may span two, so all are full."""
    images = (settings.recipe.steps or 0) * settings.recipe.batch_size
    passes = np.tile(order, (-(-images // len(order)), 1))
    if settings.reading.shuffle:
        np.random.default_rng(settings.reading.seed).permuted(passes, axis=1, out=passes)
    return passes.ravel()[:images]


def _job_settings(settings: Finetune) -> dict[str, Any]:
    groups = (settings.model, settings.recipe, settings.reading)
    return {"data": settings.data} | {k: x for group in groups for k, x in asdict(group).items()}


def _as_task(
    settings: Finetune,
    start: Checkpoint,
    config: ViTConfig,
    opened: OpenedData,
    stream: Segment,
    team: Team,
) -> Task:
    recipe = settings.recipe
    assert recipe.steps is not None and recipe.warmup_steps is not None
    hardware = hardware_of(team, recipe.batch_size)
    micro_batch = choose_micro_batch(config, *hardware, settings.execution.memory)
    schedule = optax.warmup_cosine_decay_schedule(0, recipe.lr, recipe.warmup_steps, recipe.steps)
    model = FastViT(config, Slicing(micro_batch), recipe.precision)
    method = training(model, micro_batch, schedule, recipe.momentum, recipe.clip_norm)
    job = Job(settings=_job_settings(settings), fingerprints=fingerprints_of(start, opened))
    preprocessing = check_preprocessing(stream)
    to_class = match_labels(stream.dataset, start.class_names, config.classes)

    def account(totals: Totals, step: Step, number: int) -> tuple[Totals, Tables]:
        if not np.isfinite(step.metrics["loss"]):
            raise RunError(f"training diverged at step {number}: start anew with a lower --lr")
        wrong = step.predictions != [to_class(label) for label in step.labels]
        metrics = [step.metrics[name].item() for name in _COLUMNS[3:]]
        return totals, {"steps": [(number, len(wrong), 100 * wrong.mean().item(), *metrics)]}

    def write(folder: Path, outcome: Outcome) -> None:
        is_straight = preprocessing == STRAIGHT_RESIZE.describe(config.image_size)
        resize = STRAIGHT_RESIZE if is_straight else stream.pipeline.resize or STRAIGHT_RESIZE
        weights = method.adapted_weights(frozen, outcome.progress.state)
        write_huggingface(replace(start, weights=weights, resize=resize), folder)
        write_csv(folder / STEPS, _COLUMNS, outcome.rows("steps"))
        record = {
            "format_version": MODEL.format_version,
            "preprocessing": preprocessing,
            **job,
            **describe_execution(team, recipe.precision, outcome),
            "execution": {"memory": settings.execution.memory, "micro_batch": micro_batch},
        }
        write_json(folder / MODEL.mark, record)

    engine, frozen = Engine(method.step, team, recipe.batch_size), Frozen(start.weights, {})
    skip = settings.reading.skip_unreadable
    return Task("finetune", job, engine, method.init, frozen, [stream], skip, account, write)
