"""For JAX users: the parts of a method, to run under your own `jit`, `scan` or `pmap`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict

from attent_jax.api.shapes import check_is_a_batch, checked_batch, checked_images
from attent_jax.assembly.models import open_model
from attent_jax.assembly.placement import hardware_of
from attent_jax.assembly.statistics import fitting_statistics, read_statistics
from attent_jax.core import settings as flags
from attent_jax.core.contracts import (
    Batch,
    Frozen,
    Images,
    Method,
    Model,
    StepInfo,
    Weights,
)
from attent_jax.core.errors import InputError
from attent_jax.core.flags import group_at
from attent_jax.core.offers import Offer, check_needs, offers_of
from attent_jax.core.settings import ComputeSettings, MethodSettings
from attent_jax.core.states import strongly_typed
from attent_jax.engine.device_groups import DeviceGroup
from attent_jax.methods.catalogue import Conditions, Subject, is_narrow
from attent_jax.methods.choice import MethodChoice, choose_method
from attent_jax.methods.stages.gather import Gather
from attent_jax.models.build import build_model
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.heads.catalogue import head_of
from attent_jax.models.parameters import layer_norms
from attent_jax.models.resnet import ResNetConfig
from attent_jax.models.sown import SownModel
from attent_jax.stats.measure import Labels, add_batch, measuring_step
from attent_jax.stats.merging import Entry

PathLike = str | os.PathLike[str]


def load(
    model: PathLike = flags.DEFAULT_MODEL,
    *,
    stats: PathLike | None = None,
    image_size: int | None = None,
    precision: flags.Precision = "float32",
    images_a_device: int = 64,
    classes: PathLike | None = None,
    prompt: str | Sequence[str] | None = None,
    assume: str | None = None,
    trust_classes: bool = False,
) -> tuple[Model, Frozen]:
    """Returns a model, and its weights and source statistics. It takes RGB from 0 to 255.

    Args:
        model: A Hugging Face name or a checkpoint's path, as for `--model`.
        stats: The `--out` of `attent collect`. Those of the default model ship, and a model from
            `attent finetune` has its own.
        image_size: The input's side, if it is not the checkpoint's.
        precision: That of the matrix products.
        images_a_device: Plans the memory of a step, and changes no result.
        classes, prompt: For CLIP and SigLIP, as for `--classes` and `--prompt`.
        assume, trust_classes: They settle a doubt about the model, as the flags of these names do.

    Example:
        model, frozen = load("my-vit.npz", stats="my-stats")
    """
    given = {"image_size": image_size, "precision": precision, "batch_size": images_a_device}
    named: dict[str, Any] = {"model": model, "classes": classes, "prompt": prompt}
    named |= {"assume": assume, "trust_classes": trust_classes}
    values = flags.checked_keywords(given | named, flags.ModelSettings, ComputeSettings)
    checkpoint = open_model(group_at(values, flags.ModelSettings))
    check_needs({Offer.CLASSIFIER: "load"}, checkpoint, f"--model {values['model']}")
    path = None if stats is None else os.fspath(stats)
    statistics = fitting_statistics(checkpoint, read_statistics(path), path)
    arrays = {} if statistics is None else statistics.arrays()
    frozen = Frozen(checkpoint.weights, jax.tree.map(jnp.asarray, arrays))
    return on_one_device(checkpoint, group_at(values, ComputeSettings)), frozen


def on_one_device(
    checkpoint: Checkpoint, compute: ComputeSettings, all_weights: bool = False
) -> Model:
    hardware = hardware_of(DeviceGroup((jax.local_devices()[0],)), compute.batch_size)
    return build_model(checkpoint.config, hardware, "auto", compute.precision, all_weights)[0]


def from_flax(
    module: nn.Module, params: Mapping[str, Any], **call_options: Any
) -> tuple[Model, Frozen]:
    """Returns a model and its weights, from a Flax ViT of your own.

    Args:
        module: It returns logits, or logits and features, and sows "attention_weights" as Flax's
            attention does with `sow_weights=True`.
        params: Its `variables["params"]`, which are flattened to paths such as "a/b".
        **call_options: These go to each call of the module.

    Example:
        model, frozen = from_flax(MyViT(), params, train=False)
    """
    if set(params) == {"params"}:
        params = params["params"]
    return SownModel(module, call_options), Frozen(flatten_dict(params, sep="/"), {})


@dataclass(frozen=True)
class Seeding:
    seed: int = 0  # of a method's random draws

    def __post_init__(self) -> None:
        flags.DataSettings(seed=self.seed)


def _choice(model: Model, settings: Mapping[str, Any]) -> MethodChoice:
    settings = {**settings, "pixelwise": head_of(model).is_pixelwise}
    values = flags.checked_keywords(settings, MethodSettings, ComputeSettings, Seeding)
    if "precision" in values:
        raise InputError("precision belongs to the model: give it to `load`")
    if settings.get("gather") and "batch_size" not in values:
        raise InputError("gather needs the size of your batches: give batch_size")
    size, seed = group_at(values, ComputeSettings).batch_size, group_at(values, Seeding).seed
    config = getattr(model, "config", None)
    subject = Subject(is_resnet=isinstance(config, ResNetConfig), is_narrow=is_narrow(config))
    batches_vary = settings.get("batch_size") is None and Offer.STAGES in offers_of(model)
    run = Conditions(size, seed, subject=lambda: subject, batches_vary=batches_vary)
    choice = choose_method(group_at(values, MethodSettings), run)
    check_needs(choice.needs, model)
    return choice


def make_method(model: Model, method: str | None = None, **settings: Any) -> Method:
    """Returns a method's pure `init`, `step` and `predict`.

    Args:
        model: From `load` or `from_flax`.
        method: As for `--method`. The default is the recipe's, or "attent+tent".
        **settings: The method's flags. `batch_size`, over all devices, is read by `gather` and by
            rates that scale with it. `seed` fixes the random draws.

    Example:
        method = make_method(model, "tent", lr=0.01)
        state, info = method.step(frozen, method.init(frozen), Batch.of(images))
    """
    choice = _choice(model, settings | {"method": method})
    built = choice.build(model)
    gathers = any(isinstance(stage, Gather) for stage in choice.stages)

    def init(frozen: Frozen) -> Any:
        if missing := sorted(choice.statistics - frozen.statistics.keys()):
            raise InputError(
                f"{choice.settings.method} needs the source's {' and '.join(missing)}: call "
                "`measure` on clean images, or give `load` the stats of `attent collect`"
            )
        return strongly_typed(built.init(frozen))

    def step(frozen: Frozen, state: Any, batch: Batch) -> tuple[Any, StepInfo]:
        batch = checked_batch(model, batch)
        size = len(batch.rows.gather(batch.rows.mask))
        if not gathers and (too_few := choice.too_few(size)):
            raise InputError(f"{too_few}, and this batch has {size}: give batch_size and gather=16")
        return built.step(frozen, state, batch)

    def answer(frozen: Frozen, state: Any, images: Images) -> StepInfo:
        assert built.answer is not None
        return built.answer(frozen, state, checked_images(model, images))

    return Method.answering(init, step, answer, built.adapted_weights)


def measure(
    model: Model,
    frozen: Frozen,
    batches: Iterable[Images],
    method: str | None = None,
    **settings: Any,
) -> Frozen:
    """Returns `frozen` with the source statistics that a method needs.

    Args:
        model, frozen: From `load` or `from_flax`.
        batches: Batches of clean images, like those that the model was trained on.
        method, **settings: As for `make_method`.

    Example:
        frozen = measure(model, frozen, clean_batches, "attent+tent")
    """
    needs = _choice(model, settings | {"method": method}).to_measure
    if "class_means" in needs:
        raise InputError("cfa's class means need labels: run `attent collect`, and `load` them")
    step = jax.jit(measuring_step(model, needs, layer_norms))
    entries: dict[str, Entry] = {}
    seen = jnp.zeros(())
    for images in batches:
        check_is_a_batch(images)
        seen, info = step(frozen, seen, Batch.of(checked_images(model, images)))
        entries = add_batch(entries, jax.device_get(info.metrics), len(images), Labels())
    if not seen:
        raise InputError("`measure` was given no images: give batches of clean ones")
    measured: Weights = {name: jnp.asarray(x.values, jnp.float32) for name, x in entries.items()}
    return frozen._replace(statistics=frozen.statistics | measured)
