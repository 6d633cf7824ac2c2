"""A checkpoint in canonical form, whatever file it came from."""

import math
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from attent_jax.core.contracts import Weights
from attent_jax.core.errors import InputError
from attent_jax.core.resize import STRAIGHT_RESIZE, Resize
from attent_jax.core.storage import fingerprint
from attent_jax.models.config import ViTConfig, weight_shapes
from attent_jax.models.resnet import ResNetConfig

Arrays = dict[str, np.ndarray]
Config = ViTConfig | ResNetConfig

_COPYING_THREADS = 2  # transposing the weights is a large part of a start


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

    @property
    def has_head(self) -> bool:
        return bool(np.any(np.asarray(self.weights["head/kernel"])))


def unsupported(source: object, what: str) -> InputError:
    return InputError(f"{source} has {what}, which is not supported: give a plain ViT or ResNet")


def refuse_parts(source: object, names: Collection[str], parts: Mapping[str, str]) -> None:
    """`parts` describes what is not supported, by a fragment of its arrays' names."""
    for fragment, description in parts.items():
        if any(fragment in name for name in names):
            raise unsupported(source, description)


def refuse_leftovers(source: object, names: Collection[str]) -> None:
    """An array that nothing reads belongs to a part of the model that would be silently missing."""
    if names:
        raise unsupported(source, f"an array named {min(names)!r}")


def assemble(
    source: object, format: str, arrays: Arrays, settings: Mapping[str, Any], **details: Any
) -> Checkpoint:
    """A checked checkpoint, from arrays under canonical names.

    The architecture comes from their shapes, and `settings` gives the rest of the `ViTConfig`.
    """
    patch, _, channels, width = arrays["embedding/kernel"].shape
    if channels != 3:
        raise unsupported(source, f"{channels} input channels")
    features = len(arrays["pre_logits/bias"]) if "pre_logits/bias" in arrays else None
    if "head/kernel" not in arrays:  # enough to collect statistics with; `has_head` is false
        empty = {"head/kernel": np.zeros((features or width, 1)), "head/bias": np.zeros(1)}
        arrays, details = arrays | empty, details | {"class_names": None}
    patches = len(arrays["positions"]) - ("cls" in arrays)
    if math.isqrt(patches) ** 2 != patches:
        raise unsupported(source, f"{patches} patch positions that do not form a square")

    config = ViTConfig(
        image_size=math.isqrt(patches) * patch,
        patch_size=patch,
        width=width,
        depth=sum(name.endswith("/attention_norm/scale") for name in arrays),
        heads=arrays["block_0/attention/query/kernel"].shape[1],
        mlp_width=len(arrays["block_0/mlp_in/bias"]),
        classes=len(arrays["head/bias"]),
        class_token="cls" in arrays,
        pre_logits_width=features,
        **settings,
    )
    return checked(source, format, config, arrays, weight_shapes(config), **details)


def checked(
    source: object,
    format: str,
    config: Config,
    arrays: Arrays,
    shapes: Mapping[str, tuple[int, ...]],
    **details: Any,
) -> Checkpoint:
    def damaged(cause: str) -> InputError:
        return InputError(f"{source} is damaged ({cause}): download or save it again")

    if not (all(deviation > 0 for deviation in config.pixel_std) and config.norm_epsilon > 0):
        raise damaged("its pixel deviation and LayerNorm epsilon must be positive")
    names = details.get("class_names")
    if names is not None and len(names) != config.classes:
        raise damaged(f"it names {len(names)} classes and predicts {config.classes}")

    def converted(name: str, shape: tuple[int, ...]) -> Array:
        stored = arrays[name]
        if stored.shape != shape:
            raise damaged(f"{name} has shape {stored.shape} where {shape} belongs")
        if not jnp.issubdtype(stored.dtype, jnp.floating):
            raise unsupported(source, f"quantised weights ({name} is {stored.dtype})")
        values = np.ascontiguousarray(stored, dtype=np.float32)
        if not np.isfinite(values).all():
            raise damaged(f"{name} holds NaN or infinity")
        return jnp.asarray(values)

    with ThreadPoolExecutor(_COPYING_THREADS) as pool:
        weights = dict(zip(shapes, pool.map(converted, shapes, shapes.values()), strict=True))
    return Checkpoint(format, config, weights, fingerprint(weights), **details)
