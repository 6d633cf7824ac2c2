"""ResNet (He et al. 2016), with the stride on the 3×3 convolution, as the paper's baseline."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.contracts import Images, Model, Outputs, Weights
from attent_jax.core.identity import RESNET_FIELDS
from attent_jax.core.offers import Offer
from attent_jax.core.quantities import normalise_pixels
from attent_jax.core.rows import Rows
from attent_jax.core.settings import Precision
from attent_jax.models.heads.catalogue import HEADS, SOFTMAX
from attent_jax.models.heads.linear import BIAS, KERNEL, Linear
from attent_jax.models.slicing import Slicing, map_slices
from attent_jax.models.vit.lean_ops import product_precision, storage

Maps = Float[Array, "batch height width channels"]


@dataclass(frozen=True)
class ResNetConfig:
    """The defaults are those of ResNet-50."""

    STORED: ClassVar = RESNET_FIELDS

    image_size: int = 224
    stem_width: int = 64
    depths: tuple[int, ...] = (3, 4, 6, 3)
    widths: tuple[int, ...] = (256, 512, 1024, 2048)
    bottlenecks: tuple[int, ...] | None = (64, 128, 256, 512)  # None for two 3×3 convolutions
    classes: int = 1000
    norm_epsilon: float = 1e-5
    pixel_mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    pixel_std: tuple[float, ...] = (0.229, 0.224, 0.225)
    head: str = SOFTMAX.name

    @property
    def input_shape(self) -> tuple[int, int]:
        return self.image_size, self.image_size

    @property
    def offers(self) -> frozenset[Offer]:
        always = {Offer.CLASSIFIER, Offer.LINEAR_HEAD, Offer.NUMBERED_BLOCKS}
        return frozenset(always if HEADS[self.head].is_multi_label else always | {Offer.SOFTMAX})


class Unit(NamedTuple):
    """A convolution with no bias, and the BatchNorm after it."""

    name: str
    side: int
    inputs: int
    outputs: int
    stride: int = 1


class Block(NamedTuple):
    units: tuple[Unit, ...]
    shortcut: Unit | None


def _stem(config: ResNetConfig) -> Unit:
    return Unit("stem", 7, 3, config.stem_width, 2)


def _blocks(config: ResNetConfig) -> Iterator[Block]:
    inputs = config.stem_width
    for stage, (depth, width) in enumerate(zip(config.depths, config.widths, strict=True)):
        for index in range(depth):
            name, stride = f"stage_{stage}/block_{index}", 2 if stage and not index else 1
            if config.bottlenecks:
                inner = config.bottlenecks[stage]
                layers = [(1, inputs, inner, 1), (3, inner, inner, stride), (1, inner, width, 1)]
            else:
                layers = [(3, inputs, width, stride), (3, width, width, 1)]
            units = tuple(Unit(f"{name}/unit_{n}", *layer) for n, layer in enumerate(layers))
            shortcut = Unit(f"{name}/shortcut", 1, inputs, width, stride)
            yield Block(units, shortcut if stride > 1 or inputs != width else None)
            inputs = width


def resnet_shapes(config: ResNetConfig) -> dict[str, tuple[int, ...]]:
    """Returns the canonical layout, which every reader produces and fingerprints are taken of."""
    shapes = {KERNEL: (config.widths[-1], config.classes), BIAS: (config.classes,)}
    in_blocks = [unit for block in _blocks(config) for unit in (*block.units, block.shortcut)]
    for unit in filter(None, [_stem(config), *in_blocks]):
        shapes[f"{unit.name}/kernel"] = (unit.side, unit.side, unit.inputs, unit.outputs)
        for leaf in ("scale", "bias", "mean", "variance"):
            shapes[f"{unit.name}/norm/{leaf}"] = (unit.outputs,)
    return shapes


def resnet_model(config: ResNetConfig, slicing: Slicing, precision: Precision = "float32") -> Model:
    def run(weights: Weights, images: Images, rows: Rows | None) -> Outputs:
        def apply(unit: Unit, x: Maps) -> Maps:
            kernel = weights[f"{unit.name}/kernel"].astype(storage(precision))
            x = _convolve(x, kernel, unit.stride, precision)
            return _batch_norm(weights, f"{unit.name}/norm", x, rows, config.norm_epsilon)

        def stem(x: Maps) -> Maps:
            x = jax.nn.relu(apply(_stem(config), x))
            return nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))

        def residual(block: Block, x: Maps) -> Maps:
            y = apply(block.units[0], x)
            for unit in block.units[1:]:
                y = apply(unit, jax.nn.relu(y))
            return jax.nn.relu(y + (apply(block.shortcut, x) if block.shortcut else x))

        x = normalise_pixels(config, images)
        parts: list[Callable[[Maps], Maps]] = [partial(residual, b) for b in _blocks(config)]
        for part in [stem, *parts]:
            x = (jax.checkpoint(part) if slicing.recompute else part)(x)
        features = x.mean(axis=(1, 2))
        return Outputs(Linear.of(weights).logits(features), features)

    def model(weights: Weights, images: Images, *, rows: Rows | None = None, **_: bool) -> Outputs:
        if rows is not None:  # the images of a batch depend on each other, and cannot be sliced
            return run(weights, images, rows)
        return map_slices(lambda part: run(weights, part, None), images, slicing)

    model.offers, model.config = config.offers, config  # type: ignore[attr-defined]
    return model


def _convolve(
    x: Maps, kernel: Float[Array, "side side inputs outputs"], stride: int, asked: Precision
) -> Maps:
    x, precision, margin = (
        x.astype(kernel.dtype),
        product_precision(kernel, asked),
        len(kernel) // 2,
    )
    if not margin:  # a CPU multiplies matrices faster than it convolves
        y = jnp.dot(x[:, ::stride, ::stride], kernel[0, 0], precision=precision)
    else:
        layout = ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(
            x, kernel, (stride,) * 2, [(margin,) * 2] * 2, None, None, layout, precision=precision
        )
    return y.astype(jnp.float32)


def _batch_norm(weights: Weights, name: str, x: Maps, rows: Rows | None, epsilon: float) -> Maps:
    """Normalises over `rows`. Flax's layer is wrong where devices hold unequal shares."""
    if rows is None:
        mean, variance = weights[f"{name}/mean"], weights[f"{name}/variance"]
    else:
        mean = rows.mean(x.mean(axis=(1, 2)))
        variance = rows.mean(jnp.square(x - mean).mean(axis=(1, 2)))
        # Padding is not among the rows that are normalised, and could grow without bound.
        x = jnp.where(rows.mask[:, None, None, None], x, mean)
    scale = weights[f"{name}/scale"] * jax.lax.rsqrt(variance + epsilon)
    return (x - mean) * scale + weights[f"{name}/bias"]
