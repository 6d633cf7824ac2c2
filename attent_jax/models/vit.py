"""The plain Vision Transformer (Dosovitskiy et al. 2021), which sows its attention weights.

This is the definition. `fast_vit` computes the same thing and is tested against it.
"""

from functools import partial
from typing import Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.contracts import Images
from attent_jax.models.config import ViTConfig

# An accelerator's default is TF32 or bfloat16, even for float32 arrays.
FLOAT32 = jax.lax.Precision.HIGHEST
Dense = partial(nn.Dense, precision=FLOAT32)


class Normalisation(Protocol):
    @property
    def pixel_mean(self) -> tuple[float, ...]: ...
    @property
    def pixel_std(self) -> tuple[float, ...]: ...


def normalise_pixels(config: Normalisation, images: Images) -> Float[Array, "batch height width 3"]:
    scaled = images.astype(jnp.float32) / 255
    return (scaled - jnp.array(config.pixel_mean)) / jnp.array(config.pixel_std)


def _layer_norm(config: ViTConfig, name: str) -> nn.LayerNorm:
    return nn.LayerNorm(config.norm_epsilon, use_fast_variance=False, name=name)


class Block(nn.Module):
    config: ViTConfig

    @nn.compact
    def __call__(self, x: Float[Array, "batch tokens width"]) -> Float[Array, "batch tokens width"]:
        config = self.config
        attend = nn.MultiHeadDotProductAttention(config.heads, precision=FLOAT32, name="attention")
        x += attend(_layer_norm(config, "attention_norm")(x), sow_weights=True)
        hidden = Dense(config.mlp_width, name="mlp_in")(_layer_norm(config, "mlp_norm")(x))
        hidden = nn.gelu(hidden, approximate=config.gelu == "tanh")
        return x + Dense(config.width, name="mlp_out")(hidden)


class ViT(nn.Module):
    config: ViTConfig

    @nn.compact
    def __call__(
        self, images: Images
    ) -> tuple[Float[Array, "batch classes"], Float[Array, "batch width"]]:
        """The logits, and the features that enter the classifier."""
        config = self.config
        patch = (config.patch_size, config.patch_size)
        embed = nn.Conv(config.width, patch, patch, "VALID", precision=FLOAT32, name="embedding")
        x = embed(normalise_pixels(config, images)).reshape(len(images), -1, config.width)
        if config.class_token:
            cls = self.param("cls", nn.initializers.zeros, (config.width,))
            x = jnp.concatenate([jnp.tile(cls, (len(x), 1, 1)), x], axis=1)
        x += self.param("positions", nn.initializers.normal(0.02), x.shape[1:])

        for index in range(config.depth):
            x = Block(config, name=f"block_{index}")(x)

        final_norm = _layer_norm(config, "final_norm")
        patches = x[:, int(config.class_token) :]
        if config.pooling == "token":
            features = final_norm(x[:, 0])
        elif config.pooling == "mean":
            features = final_norm(patches).mean(axis=1)
        else:
            features = final_norm(patches.mean(axis=1))
        if config.pre_logits_width:
            features = jnp.tanh(Dense(config.pre_logits_width, name="pre_logits")(features))
        return Dense(config.classes, name="head")(features), features
