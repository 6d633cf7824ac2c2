"""`attent demo`: corrupt a few photos, adapt, and draw where the model looks."""

import os
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array, Float

from attent_jax.core.contracts import Frozen, Images, Weights
from attent_jax.core.errors import InputError
from attent_jax.core.progress import progress
from attent_jax.core.resize import PAPER_RESIZE
from attent_jax.core.settings import (
    DEFAULT_MODEL,
    ComputeSettings,
    DataSettings,
    MethodSettings,
    group_at,
    setting,
    with_recipe,
)
from attent_jax.data.batches import Segment, Unreadable, load_batches, report_unreadable
from attent_jax.data.classes import display_names
from attent_jax.data.corruptions.catalogue import Corruption, parse_corruption
from attent_jax.data.dataset import NO_LABEL, Dataset, Record
from attent_jax.engine.loop import run_online
from attent_jax.engine.team import everyone
from attent_jax.experiments.attention_figure import Panel, save_attention_figure
from attent_jax.experiments.inputs import OpenedData, open_images, require_attention
from attent_jax.experiments.planning import plan_run
from attent_jax.experiments.source_statistics import needed_arrays, shipped_statistics
from attent_jax.methods.choice import choose_method
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.load import load_checkpoint
from attent_jax.models.sown import SownModel
from attent_jax.models.vit import ViT

Metrics = list[dict[str, np.ndarray]]  # of each step

# Those of scikit-image's bundled photos that are CC0 or in the public domain.
_PHOTOS = ("chelsea", "coffee", "rocket", "astronaut")
_SHOWN = 4
_STEPS, _BATCH_SIZE = 3, 16
# The maps are drawn by the plain model, which has no place for recoloured tokens.
_METHOD = group_at(with_recipe({"recipe": "fast", "recolour": "patches"}), MethodSettings)


@dataclass(frozen=True)
class Demo:
    """Watch a real ViT recover on a few corrupted photos. Needs no data."""

    data: str | None = setting(None, "your own photos, in place of the bundled ones", "DIR")
    corrupt: str = setting("fog:5", "the damage to recover from", "NAME:SEVERITY")


def demo(settings: Demo) -> None:
    corruption = parse_corruption(settings.corrupt)
    reading = DataSettings(limit=_STEPS * _BATCH_SIZE)
    if settings.data is None:
        opened = OpenedData([_bundled_views()], reading, [corruption])
    else:
        opened = open_images(settings.data, reading, [corruption])
    if opened.datasets[0].corruption is not None:
        raise InputError(
            f"--data {settings.data} is corrupted already: the demo needs clean photos"
        )
    if not os.access(".", os.W_OK):
        raise InputError(f"the picture cannot be saved in {Path.cwd()}: go to another folder")
    checkpoint = load_checkpoint(DEFAULT_MODEL)
    stream = opened.segments(checkpoint.config.image_size, PAPER_RESIZE)[0]
    shown = np.arange(_SHOWN) if settings.data is None else stream.order[:_SHOWN]
    # A folder with few photos is passed over several times.
    stream = replace(stream, order=np.resize(stream.order, _STEPS * _BATCH_SIZE))

    corrupted = replace(stream, order=shown)
    clean = replace(corrupted, pipeline=replace(stream.pipeline, corruption=None))
    adapted, steps = _adapt(checkpoint, stream)
    columns = {
        "clean": _look(checkpoint, {}, clean),
        "corrupted": _look(checkpoint, {}, corrupted),
        "adapted": _look(checkpoint, adapted, corrupted),
    }
    path = next(p for n in count(1) if not (p := _picture_path(n)).exists())
    _print_report(columns, corruption, steps)
    save_attention_figure(columns, f"The fast recipe under {corruption}", path)
    print(f"The attention maps are in {path}")


def _picture_path(number: int) -> Path:
    return Path("attent-demo.png" if number == 1 else f"attent-demo-{number}.png")


def _bundled_views() -> Dataset:
    """The photos themselves, then seeded crops and mirror images of them."""
    import skimage.data  # slow to import

    photos = [getattr(skimage.data, name)() for name in _PHOTOS]

    def record(index: int) -> Record:
        name, photo = _PHOTOS[index % len(photos)], photos[index % len(photos)]
        if index >= len(photos):
            rng = np.random.default_rng(index)
            side = int(min(photo.shape[:2]) * rng.uniform(0.6, 1))
            top, left = rng.integers(np.array(photo.shape[:2]) - side + 1)
            photo = photo[top : top + side, left : left + side][:, :: rng.choice([1, -1])]
        return Record(name, photo, NO_LABEL)

    return Dataset("bundled photos", _STEPS * _BATCH_SIZE, record, listing="")


def _adapt(checkpoint: Checkpoint, stream: Segment) -> tuple[Weights, Metrics]:
    team, choice = everyone(), choose_method(_METHOD)
    plan = plan_run(checkpoint.config, [stream], team, ComputeSettings(_BATCH_SIZE))
    method = choice.build(plan.model)
    frozen = Frozen(checkpoint.weights, needed_arrays(shipped_statistics(checkpoint), choice.needs))
    batches = load_batches([stream], _BATCH_SIZE, skip_unreadable=True)
    unreadable: dict[int, Unreadable] = {}
    images, steps = 0, []
    with progress("adapting", len(stream.order)) as advance:
        for last in run_online(
            method.init, method.step, frozen, batches, _BATCH_SIZE, team.devices
        ):
            unreadable.update(last.batch.unreadable)
            images += len(last.ids)
            steps.append(last.metrics)
            advance(len(last.batch.whole))
    report_unreadable(list(unreadable.values()), images)
    return jax.device_get(method.adapted_weights(frozen, last.state)), steps


def _look(checkpoint: Checkpoint, adapted: Weights, segment: Segment) -> list[Panel]:
    config = require_attention(checkpoint, DEFAULT_MODEL, "the demo")
    names = display_names(checkpoint.class_names, config.classes)
    panels = []
    for batch in load_batches([segment], 1, skip_unreadable=True):
        if batch.unreadable:
            continue
        probabilities, attention = jax.device_get(
            _predict_and_attend(ViT(config), checkpoint.weights | adapted, batch.images)
        )
        name = names[probabilities.argmax()].partition(",")[0]
        heat = attention[1:].reshape(config.grid, config.grid)
        panels.append(Panel(batch.names[0], batch.images[0], heat, name, probabilities.max()))
    return panels


@partial(jax.jit, static_argnums=0)
def _predict_and_attend(
    module: ViT, weights: Weights, image: Images
) -> tuple[Float[Array, "classes"], Float[Array, "tokens"]]:
    """Also gives the class token's attention, averaged over layers and heads."""
    outputs, attention = SownModel(module).with_attention(weights, image)
    return jax.nn.softmax(outputs.logits[0]), attention[0, :, :, 0].mean(axis=(0, 1))


def _print_report(columns: dict[str, list[Panel]], corruption: Corruption, steps: Metrics) -> None:
    print(f"\n{'photo':24}" + "".join(f"{title:28}" for title in columns).rstrip())
    for row in zip(*columns.values(), strict=True):
        print(f"{row[0].file[-22:]:24}" + "".join(f"{p.caption:27} " for p in row).rstrip())
    clean, before, after = ([panel.prediction for panel in panels] for panels in columns.values())
    agree_before, agree_after = (sum(map(str.__eq__, clean, other)) for other in (before, after))
    scores = [step["drift"] for step in steps if not np.isnan(step["drift"])]
    drift = f"{np.median(scores):.1f}" if scores else "unknown, for want of four different scenes"
    adapting, varied = (sum(step[name] for step in steps) for name in ("adapting", "varied"))
    print(
        f"\nUnder {corruption} the drift score is {drift}. Above 1, the recipe adapts.\n"
        f"It recoloured {adapting} of {len(steps)} batches. {varied} showed enough classes to take "
        "a gradient step on.\n"
        f"{agree_before} of {len(clean)} answers match the clean photo's before adapting, and "
        f"{agree_after} after.\n"
        "So few scenes are an illustration, not a measurement: the model adapted on these same\n"
        "scenes. Use `attent adapt --recipe fast` to measure."
    )
