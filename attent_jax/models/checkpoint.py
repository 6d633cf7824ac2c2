"""A checkpoint in canonical form, whatever file it came from."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from attent_jax.core.contracts import Weights
from attent_jax.core.errors import InputError
from attent_jax.core.offers import Offer
from attent_jax.core.resize import STRAIGHT_RESIZE, Resize
from attent_jax.core.storage import fingerprint
from attent_jax.models.heads.catalogue import HEADS
from attent_jax.models.heads.linear import BIAS, KERNEL, Linear
from attent_jax.models.resnet import ResNetConfig
from attent_jax.models.text_tower import TextTower
from attent_jax.models.vit.config import ViTConfig
from attent_jax.models.vit.network import weight_shapes
from attent_jax.models.vit.positions import Interpolation
from attent_jax.models.vit.stem import GROUPS, stem_stride

Arrays = dict[str, np.ndarray]
Config = ViTConfig | ResNetConfig

FIX = "download or save it again"
_COPYING_THREADS = 2  # transposing the weights is a large part of a start
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
_BOTTLENECK = re.compile(r"stem/stage_(\d+)_\d+/unit_0/kernel")


@dataclass(frozen=True)
class Checkpoint:
    format: str
    config: Config
    weights: Weights
    # Of the canonical arrays as stored: resizing positions or masking classes leaves it alone.
    fingerprint: str
    class_names: tuple[str, ...] | None = None
    resize: Resize = STRAIGHT_RESIZE  # what its publisher evaluates with
    sincos_positions: bool = False  # computed for each input size, and never interpolated
    problem_type: str | None = None  # as transformers records it
    processor_size: tuple[int, int] | None = None  # the height and width that its processor gives
    has_one_logit: bool = False  # as stored; in `weights` it is the second of two classes
    family: str = "ViT"
    position_interpolation: Interpolation = "corners"  # for another input size
    unused: tuple[str, ...] = ()  # stored parts that are known, and that classifying never reads
    text_tower: TextTower | None = None
    head_fingerprint: str | None = None  # of a head that was made from texts, and is not stored
    statistics_folder: Path | None = None  # where `finetune` has stored some with the model

    @property
    def is_of_the_papers_kinds(self) -> bool:
        return self.family in ("ViT", "ResNet")

    @property
    def offers(self) -> frozenset[Offer]:
        is_trained = np.any(np.asarray(Linear.of(self.weights).kernel))
        return self.config.offers - (set() if is_trained else {Offer.CLASSIFIER})


def unsupported(source: object, what: str) -> InputError:
    return InputError(
        f"{source} has {what}, which is not supported: give a model that docs/models.md lists"
    )


def damaged(source: object, cause: str) -> InputError:
    return InputError(f"{source} is damaged ({cause}): {FIX}")


def shape_of(source: object, arrays: Arrays, name: str, axes: int | None = None) -> tuple[int, ...]:
    """Returns an array's shape, once it is known to be there and to have this many axes."""
    if name not in arrays:
        raise damaged(source, f"{name} is missing")
    if not arrays[name].size or axes not in (None, arrays[name].ndim):
        raise damaged(source, f"{name} has the shape {arrays[name].shape}")
    return arrays[name].shape


def take(source: object, arrays: Arrays, name: str, axes: int | None = None) -> np.ndarray:
    shape_of(source, arrays, name, axes)
    return arrays.pop(name)


def refuse_leftovers(source: object, names: Collection[str]) -> None:
    """Refuses arrays that nothing reads, whose part of the model would be silently missing."""
    if names:
        raise unsupported(source, f"an array named {min(names)!r}")


def assemble(
    source: object, format: str, arrays: Arrays, settings: Mapping[str, Any], **details: Any
) -> Checkpoint:
    """Returns a checked ViT, from arrays under canonical names.

    The architecture comes from their shapes, and `settings` gives the rest of the `ViTConfig`.
    """
    shape = partial(shape_of, source, arrays)
    if "stem/root/kernel" not in arrays:  # a hybrid standardises that kernel, which would undo this
        take_colour(source, arrays, "embedding/kernel", settings)
    side, _, channels, width = shape("embedding/kernel", 4)
    found: dict[str, Any] = {"patch_size": side, "width": width}
    if "stem/root/kernel" in arrays:
        *_, channels, stem_width = shape("stem/root/kernel", 4)
        if stem_width % GROUPS:
            raise unsupported(source, f"a stem of {stem_width} channels")
        stages = Counter(x[1] for name in arrays if (x := _BOTTLENECK.fullmatch(name)))
        depths = tuple(stages[stage] for stage in sorted(stages, key=int))
        found |= {"stem_width": stem_width, "stem_depths": depths}
        found["patch_size"] *= stem_stride(depths)
    if channels != 3:
        raise unsupported(source, f"{channels} input channels")
    if width % (heads := shape("block_0/attention/query/kernel", 3)[1]):
        raise damaged(source, f"{heads} heads do not divide its width of {width}")

    def length(name: str, axes: int = 1) -> int | None:
        return shape(name, axes)[0] if name in arrays else None

    config = ViTConfig(
        depth=sum(name.endswith("/attention_norm/scale") for name in arrays),
        heads=heads,
        mlp_width=shape("block_0/mlp_in/bias", 1)[0],
        classes=shape(BIAS, 1)[0] if KERNEL in arrays else 1,
        class_token="cls" in arrays,
        pre_logits_width=length("pre_logits/bias"),
        registers=length("registers", 2) or 0,
        layer_scale="block_0/attention_gain" in arrays,
        swiglu="block_0/mlp_gate/kernel" in arrays,
        norm_before_blocks="stem_norm/scale" in arrays,
        projection_width=length("projection/bias"),
        **found | dict(settings),
    )
    if not config.rotary_base:
        config = _sized_by_positions(source, config, shape("positions", 2)[0])
    elif not min(config.grid) or width // heads % 4:
        raise damaged(source, "rotary positions do not fit its input size or its heads")
    if "token" in config.pooling and config.extra_tokens < 1 + (config.pooling == "two_tokens"):
        raise damaged(source, "a token that it classifies is missing")
    if KERNEL not in arrays:  # enough to collect statistics with
        empty = {KERNEL: np.zeros((config.feature_width, 1)), BIAS: np.zeros(1)}
        arrays, details = arrays | empty, details | {"class_names": None}
    return checked(source, format, config, arrays, weight_shapes(config), **details)


def take_colour(source: object, arrays: Arrays, first: str, settings: Mapping[str, Any]) -> None:
    """Widens a `first` kernel of one channel to three, so that it sees Pillow's grey."""
    if shape_of(source, arrays, first, 4)[2] == 1:
        if any(len(set(settings.get(name, ()))) > 1 for name in ("pixel_mean", "pixel_std")):
            raise InputError(
                f"{source} has one input channel and a normalisation of three: give the one that "
                "it was trained with, as in --assume 'mean=0.5 std=0.5'"
            )
        if jnp.issubdtype(arrays[first].dtype, jnp.floating):
            arrays[first] = arrays[first].astype(np.float32) * _LUMA


def _sized_by_positions(source: object, config: ViTConfig, positions: int) -> ViTConfig:
    patches = positions - config.extra_tokens
    if config.image_width:  # its positions' shape is checked with the other arrays'
        return config
    if not is_square(patches):
        raise unsupported(source, f"{patches} patch positions that do not form a square")
    return replace(config, image_size=math.isqrt(patches) * config.patch_size)


def is_square(count: int) -> bool:
    return count > 0 and math.isqrt(count) ** 2 == count


def checked(
    source: object,
    format: str,
    config: Config,
    arrays: Arrays,
    shapes: Mapping[str, tuple[int, ...]],
    **details: Any,
) -> Checkpoint:
    if config.head not in HEADS:
        raise unsupported(source, f"the head {config.head!r}")
    if not (all(deviation > 0 for deviation in config.pixel_std) and config.norm_epsilon > 0):
        raise damaged(source, "its pixel deviation and LayerNorm epsilon must be positive")
    names = details.get("class_names")
    if names is not None and len(names) != config.classes:
        raise damaged(source, f"it names {len(names)} classes and predicts {config.classes}")
    weights = checked_weights(source, arrays, shapes)
    return Checkpoint(format, config, weights, fingerprint(weights), **details)


def checked_weights(
    source: object, arrays: Arrays, shapes: Mapping[str, tuple[int, ...]]
) -> Weights:
    """Returns the arrays in float32, once they are known to be finite and to have these shapes."""
    refuse_leftovers(source, arrays.keys() - shapes.keys())

    def converted(name: str, shape: tuple[int, ...]) -> Array:
        if (found := shape_of(source, arrays, name)) != shape:
            raise damaged(source, f"{name} has shape {found} where {shape} belongs")
        stored = arrays[name]
        if not jnp.issubdtype(stored.dtype, jnp.floating):
            raise unsupported(source, f"quantised weights ({name} is {stored.dtype})")
        values = np.ascontiguousarray(stored, dtype=np.float32)
        if not np.isfinite(values).all():
            raise damaged(source, f"{name} holds NaN or infinity")
        return jnp.asarray(values)

    with ThreadPoolExecutor(_COPYING_THREADS) as pool:
        return dict(zip(shapes, pool.map(converted, shapes, shapes.values()), strict=True))
