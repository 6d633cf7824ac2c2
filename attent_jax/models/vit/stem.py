"""The ResNet stem of Google's hybrids, with GroupNorm and standardised kernels (BiT's design)."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.settings import Precision
from attent_jax.models.vit.config import ViTConfig
from attent_jax.models.vit.layers import RANDOM
from attent_jax.models.vit.lean_ops import product_precision, storage

Maps = Float[Array, "batch height width channels"]

GROUPS = 32
_EXPANSION = 4  # of a bottleneck


def stem_stride(depths: tuple[int, ...]) -> int:
    return 4 * 2 ** len(depths[1:])


def stem_channels(config: ViTConfig) -> int:
    depths = config.stem_depths
    return config.stem_width * (_EXPANSION * 2 ** len(depths[1:]) if depths else 1)


class Unit(nn.Module):
    """A convolution with a standardised kernel, and the GroupNorm after it."""

    config: ViTConfig
    precision: Precision
    side: int
    outputs: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        kernel = self.param("kernel", RANDOM, (self.side, self.side, x.shape[-1], self.outputs))
        mean, variance = kernel.mean(axis=(0, 1, 2)), kernel.var(axis=(0, 1, 2))
        if self.config.stem_epsilons == "google":
            deviation, norm_epsilon = jnp.sqrt(variance) + 1e-5, 1e-6
        else:
            deviation, norm_epsilon = jnp.sqrt(variance + 1e-8), 1e-5
        kernel = ((kernel - mean) / deviation).astype(storage(self.precision))
        y = jax.lax.conv_general_dilated(
            x.astype(storage(self.precision)),
            kernel,
            (self.stride, self.stride),
            "SAME",
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            precision=product_precision(kernel, self.precision),
        )
        norm = nn.GroupNorm(GROUPS, epsilon=norm_epsilon, use_fast_variance=False, name="norm")
        return norm(y.astype(jnp.float32))


@nn.remat  # its maps are far larger than a Transformer block's tokens
class Bottleneck(nn.Module):
    config: ViTConfig
    precision: Precision
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        unit, outputs = partial(Unit, self.config, self.precision), _EXPANSION * self.width
        y = nn.relu(unit(1, self.width, name="unit_0")(x))
        y = nn.relu(unit(3, self.width, self.stride, name="unit_1")(y))
        if x.shape[-1] != outputs:
            x = unit(1, outputs, self.stride, name="shortcut")(x)
        return nn.relu(x + unit(1, outputs, name="unit_2")(y))


class Stem(nn.Module):
    config: ViTConfig
    precision: Precision

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        config, precision = self.config, self.precision
        x = nn.relu(Unit(config, precision, 7, config.stem_width, 2, name="root")(x))
        x = nn.max_pool(x, (3, 3), (2, 2), "SAME")
        for stage, depth in enumerate(config.stem_depths):
            for index in range(depth):
                width, stride = config.stem_width * 2**stage, 2 if stage and not index else 1
                x = Bottleneck(config, precision, width, stride, name=f"stage_{stage}_{index}")(x)
        return x
