"""A Transformer's layers, from a linear map up to a whole block."""

import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from attent_jax.core.settings import Precision
from attent_jax.models.vit.attention import ENTROPY, WEIGHTS, LeanAttention
from attent_jax.models.vit.config import ViTConfig
from attent_jax.models.vit.lean_ops import Heads, affine, gelu, standardise
from attent_jax.models.vit.positions import rotary_angles

Tokens = Float[Array, "batch tokens width"]

CLASS_TOKENS = "class_tokens"  # sown: the first token, as each block and the head normalise it
RANDOM, ZEROS, ONES = nn.initializers.normal(0.02), nn.initializers.zeros, nn.initializers.ones


class Dense(nn.Module):
    """Maps the last axis. Its kernel keeps the shape that Google's checkpoints give it."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    precision: Precision = "float32"

    @nn.compact
    def __call__(self, x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows outputs"]:
        kernel = self.param("kernel", RANDOM, self.inputs + self.outputs)
        return affine(x, kernel, self.param("bias", ZEROS, self.outputs), self.precision)


class LayerNorm(nn.Module):
    epsilon: float

    @nn.compact
    def __call__(self, x: Float[Array, "*rows width"]) -> Float[Array, "*rows width"]:
        scale = self.param("scale", ONES, x.shape[-1:])
        return standardise(x, self.epsilon) * scale + self.param("bias", ZEROS, x.shape[-1:])


class Attention(nn.Module):
    config: ViTConfig
    operation: type[nn.Module]
    precision: Precision

    @nn.compact
    def __call__(self, asking: Tokens, x: Tokens, kept: int) -> Float[Array, "batch kept width"]:
        """Returns the result for the first `kept` of `asking`. What is sown is of all of them."""
        config = self.config
        width, by_head = (config.width,), (config.heads, config.width // config.heads)

        def project(name: str, tokens: Tokens) -> Heads:
            projected = Dense(width, by_head, self.precision, name=name)(tokens)
            return projected.reshape(*tokens.shape[:2], *by_head).swapaxes(1, 2)

        sows = self.is_mutable_collection(ENTROPY) or self.is_mutable_collection(WEIGHTS)
        query = project("query", asking if sows else asking[:, :kept]) / math.sqrt(by_head[1])
        key = project("key", x)
        if config.rotary_base:
            query, key = _rotated(query, config), _rotated(key, config)
        mixed = self.operation(self.precision)(query, key, project("value", x))[:, :, :kept]
        joined = mixed.swapaxes(1, 2).reshape(len(x), kept, -1)
        return Dense(by_head, width, self.precision, name="out")(joined)


def _rotated(x: Heads, config: ViTConfig) -> Heads:
    """Turns the patches' queries or keys by their place. Other tokens have none, and stay."""
    tokens, depth = x.shape[-2:]
    assert config.rotary_base is not None
    angles = rotary_angles(config.grid, depth, config.rotary_base)
    angles = np.pad(angles, [(config.extra_tokens, tokens), (0, 0)])[:tokens]
    cos, sin = (jnp.asarray(wave(angles), x.dtype) for wave in (np.cos, np.sin))
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def _mlp(x: Tokens, config: ViTConfig, precision: Precision) -> Tokens:
    """Applies a LayerNorm and the MLP, whose weights belong to the module that calls this."""
    width, hidden = (config.width,), (config.mlp_width,)
    x = LayerNorm(config.norm_epsilon, name="mlp_norm")(x)
    y = Dense(width, hidden, precision, name="mlp_in")(x)
    if config.swiglu:
        y *= nn.silu(Dense(width, hidden, precision, name="mlp_gate")(x))
    else:
        y = gelu(y, config.gelu)
    return Dense(hidden, width, precision, name="mlp_out")(y)


@nn.jit  # so that the blocks share one trace, which shortens every start
class Block(nn.Module):
    config: ViTConfig
    attention: type[nn.Module]
    precision: Precision
    kept: int | None = None  # if only so many tokens' outputs are read, the others are left out

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        config, precision = self.config, self.precision

        def scaled(name: str, y: Tokens) -> Tokens:
            return y * self.param(name, ONES, (config.width,)) if config.layer_scale else y

        y = LayerNorm(config.norm_epsilon, name="attention_norm")(x)
        self.sow(CLASS_TOKENS, "normalised", y[:, 0])
        x = x[:, : self.kept]
        attend = Attention(config, self.attention, precision, name="attention")
        x += scaled("attention_gain", attend(y, y, x.shape[1]))
        return x + scaled("mlp_gain", _mlp(x, config, precision))


class AttentionPool(nn.Module):
    """Pools tokens by what a learnt query attends to (Lee et al. 2019; Zhai et al. 2022)."""

    config: ViTConfig
    precision: Precision

    @nn.compact
    def __call__(self, tokens: Tokens) -> Float[Array, "batch width"]:
        probe = jnp.tile(self.param("probe", RANDOM, (self.config.width,)), (len(tokens), 1, 1))
        attend = Attention(self.config, LeanAttention, self.precision, name="attention")
        x = attend(probe, tokens, 1).astype(jnp.float32)
        return (x + _mlp(x, self.config, self.precision))[:, 0]
