"""Fine-tuning every weight, as the paper's source models had."""

from collections import namedtuple
from dataclasses import replace
from pathlib import Path

import numpy as np
import optax

from attent_jax.assembly.placement import hardware_of
from attent_jax.commands.options import Finetune
from attent_jax.commands.training.model_folder import Start, write_model
from attent_jax.core.contracts import Frozen
from attent_jax.core.errors import RunError
from attent_jax.data.batches import Target
from attent_jax.engine.loop import Engine, Step
from attent_jax.engine.tasks import Outcome, Task
from attent_jax.methods.training import training
from attent_jax.models.slicing import Slicing, choose_micro_batch
from attent_jax.models.vit.config import ViTConfig
from attent_jax.models.vit.network import ViT
from attent_jax.models.vit.sliced import SlicedViT
from attent_jax.stored.checkpoints import Tables
from attent_jax.stored.runs import STEPS
from attent_jax.stored.states import Totals
from attent_jax.stored.tables import write_csv

_Row = namedtuple("_Row", ("step", "images", "error", "loss", "grad_norm", "skipped"))


def _epochs(order: np.ndarray, settings: Finetune) -> np.ndarray:
    """Returns pass after pass, each shuffled anew. A batch may span two, so all are full."""
    images = (settings.training.steps or 0) * settings.training.batch_size
    passes = np.tile(order, (-(-images // len(order)), 1))
    if settings.reading.shuffle:
        np.random.default_rng(settings.reading.seed).permuted(passes, axis=1, out=passes)
    return passes.ravel()[:images]


def as_task(start: Start) -> Task:
    settings, config, to_class = start.settings, start.checkpoint.config, start.to_class
    plan, memory = settings.training, settings.execution.memory
    assert plan.steps is not None and plan.warmup_steps is not None
    assert isinstance(config, ViTConfig)
    label = Target(lambda record: np.array(to_class(record.label)), np.zeros((), np.int32))
    stream = replace(start.segment, order=_epochs(start.segment.order, settings), target=label)
    micro_batch = choose_micro_batch(config, *hardware_of(start.group, plan.batch_size), memory)
    schedule = optax.warmup_cosine_decay_schedule(0, plan.lr, plan.warmup_steps, plan.steps)
    model = SlicedViT(ViT(config, precision=plan.precision), Slicing(micro_batch))
    method = training(model, micro_batch, schedule, plan.momentum, plan.clip_norm)

    def account(totals: Totals, step: Step, number: int) -> tuple[Totals, Tables]:
        if not np.isfinite(step.metrics["loss"]):
            raise RunError(f"training diverged at step {number}: start anew with a lower --lr")
        wrong = step.predictions != [to_class(label) for label in step.labels]
        metrics = [step.metrics[name].item() for name in _Row._fields[3:]]
        return totals, {"steps": [_Row(number, len(wrong), 100 * wrong.mean().item(), *metrics)]}

    def write(folder: Path, outcome: Outcome) -> None:
        weights = method.adapted_weights(frozen, outcome.progress.state)
        write_csv(folder / STEPS, _Row._fields, outcome.rows("steps"))
        execution = {"memory": memory, "micro_batch": micro_batch}
        write_model(start, weights, outcome, folder, execution=execution)

    engine = Engine(method.step, start.group, plan.batch_size)
    frozen, skip = Frozen(start.checkpoint.weights, {}), settings.reading.skip_unreadable
    return Task("finetune", start.job, engine, method.init, frozen, [stream], skip, account, write)
