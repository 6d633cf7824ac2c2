"""For JAX users: the parts of a method, to run under your own `jit`, `scan` or `pmap`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict

from attent_jax.core.contracts import Batch, Frozen, Images, Method, Model, Weights
from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path
from attent_jax.core.settings import (
    DEFAULT_MODEL,
    ComputeSettings,
    DataSettings,
    MethodSettings,
    ModelSettings,
    Precision,
    checked_keywords,
    group_at,
)
from attent_jax.core.trees import strongly_typed
from attent_jax.engine.team import Team
from attent_jax.experiments.inputs import open_model, require_head
from attent_jax.experiments.planning import hardware_of
from attent_jax.experiments.source_statistics import (
    check_identity,
    fits_shipped_statistics,
    shipped_statistics,
)
from attent_jax.methods.catalogue import Conditions
from attent_jax.methods.choice import MethodChoice, choose_method, staged_vit
from attent_jax.models.build import build_model
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.fast_vit import FastViT
from attent_jax.models.parameters import layer_norms
from attent_jax.models.sown import SownModel
from attent_jax.stats.measure import Labels, add_batch, measuring_step
from attent_jax.stats.merging import Entry
from attent_jax.stats.statistics import Statistics, load_statistics

PathLike = str | os.PathLike[str]

# These read the classifier, the embedding or raw pixels, which only this project's layout names.
_NEED_OUR_LAYOUT = {"eta", "eata", "roid", "t3a", "neo", "foa"}


def load(
    model: PathLike = DEFAULT_MODEL,
    *,
    stats: PathLike | None = None,
    image_size: int | None = None,
    precision: Precision = "float32",
    images_a_device: int = 64,
) -> tuple[Model, Frozen]:
    """Any `--model`, with its weights and source statistics. It takes RGB from 0 to 255.

    `images_a_device` plans the memory of a step, and changes no result.
    """
    given = {"image_size": image_size, "precision": precision, "batch_size": images_a_device}
    values = checked_keywords(given | {"model": model}, ModelSettings, ComputeSettings)
    checkpoint = open_model(group_at(values, ModelSettings))
    require_head(checkpoint, values["model"])
    statistics = statistics_of(checkpoint, stats)
    arrays = {} if statistics is None else statistics.arrays()
    frozen = Frozen(checkpoint.weights, jax.tree.map(jnp.asarray, arrays))
    return on_one_device(checkpoint, group_at(values, ComputeSettings)), frozen


def statistics_of(checkpoint: Checkpoint, stats: PathLike | None) -> Statistics | None:
    if stats is None:
        return shipped_statistics(checkpoint) if fits_shipped_statistics(checkpoint) else None
    statistics = load_statistics(as_path(os.fspath(stats)))
    check_identity(statistics, f"--stats {stats}", checkpoint)
    return statistics


def on_one_device(
    checkpoint: Checkpoint, compute: ComputeSettings, all_weights: bool = False
) -> Model:
    hardware = hardware_of(Team((jax.local_devices()[0],)), compute.batch_size)
    return build_model(checkpoint.config, hardware, "auto", compute.precision, all_weights)[0]


def from_flax(
    module: nn.Module, params: Mapping[str, Any], **call_options: Any
) -> tuple[Model, Frozen]:
    """Your own ViT and its `variables["params"]`, which are flattened to paths such as "a/b".

    It returns logits, or logits and features, and sows "attention_weights" as Flax's attention does
    with `sow_weights=True`. `call_options`, such as `train=False`, go to each call.
    """
    if set(params) == {"params"}:
        params = params["params"]
    return SownModel(module, call_options), Frozen(flatten_dict(params, sep="/"), {})


@dataclass(frozen=True)
class Seeding:
    seed: int = 0  # of a method's random draws

    def __post_init__(self) -> None:
        DataSettings(seed=self.seed)


def _choice(model: Model, settings: Mapping[str, Any]) -> MethodChoice:
    values = checked_keywords(settings, MethodSettings, ComputeSettings, Seeding)
    if "precision" in values:
        raise InputError("precision belongs to the model: give it to `load`")
    if settings.get("gather") and "batch_size" not in values:
        raise InputError("gather needs the size of your batches: give batch_size")
    run = Conditions(group_at(values, ComputeSettings).batch_size, group_at(values, Seeding).seed)
    choice = choose_method(group_at(values, MethodSettings), run)
    for part in choice.staged_parts:
        staged_vit(model, part)
    if choice.reads_entropy and not isinstance(model, FastViT | SownModel):
        raise InputError(f"{choice.settings.method} reads attention: give a ViT, or use tent")
    if isinstance(model, SownModel):
        if refused := _NEED_OUR_LAYOUT & set(choice.settings.method.split("+")):
            raise InputError(f"{min(refused)} needs a model from `load`: choose another method")
        if choice.settings.params in ("early", "cls"):
            raise InputError('your own model\'s blocks cannot be told apart: give params="ln"')
    return choice


def make_method(model: Model, method: str | None = None, **settings: Any) -> Method:
    """Pure `init`, `step` and `predict`. The settings are the method's flags, such as `lr=0.01`.

    `batch_size`, over all devices, is read by `gather` and by rates that scale with it. `seed`
    fixes the random draws.
    """
    choice = _choice(model, settings | {"method": method})
    built = choice.build(model)

    def init(frozen: Frozen) -> Any:
        if missing := sorted(choice.needs - frozen.statistics.keys()):
            raise InputError(
                f"{choice.settings.method} needs the source's {' and '.join(missing)}: call "
                "`measure` on clean images, or give `load` the stats of `attent collect`"
            )
        return strongly_typed(built.init(frozen))

    return built._replace(init=init)


def measure(
    model: Model,
    frozen: Frozen,
    batches: Iterable[Images],
    method: str | None = None,
    **settings: Any,
) -> Frozen:
    """`frozen`, with the statistics that this method needs, from batches of clean images."""
    needs = _choice(model, settings | {"method": method}).needs
    if "class_means" in needs:
        raise InputError("cfa's class means need labels: run `attent collect`, and `load` them")
    step = jax.jit(measuring_step(model, needs, layer_norms))
    entries: dict[str, Entry] = {}
    seen = jnp.zeros(())
    for images in batches:
        if jnp.ndim(images) != 4:
            raise InputError(f"a batch has the shape {jnp.shape(images)}: give a list of batches")
        seen, info = step(frozen, seen, Batch.of(images))
        entries = add_batch(entries, jax.device_get(info.metrics), len(images), Labels())
    if not seen:
        raise InputError("`measure` was given no images: give batches of clean ones")
    measured: Weights = {name: jnp.asarray(x.values, jnp.float32) for name, x in entries.items()}
    return frozen._replace(statistics=frozen.statistics | measured)
