"""The Vision Transformer (Dosovitskiy et al. 2021), in three stages: embed, blocks and head.

Every family is this one network, with other arguments in its `ViTConfig`. Tokens, LayerNorms,
entropies and the head are float32 whatever the precision of the products.
"""

from functools import cache

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float

from attent_jax.core.contracts import Images, Outputs
from attent_jax.core.errors import InputError
from attent_jax.core.quantities import normalise_pixels, unit_length
from attent_jax.core.settings import Precision
from attent_jax.models.edits import Edits
from attent_jax.models.spectrum import filtered
from attent_jax.models.vit.attention import LeanAttention
from attent_jax.models.vit.config import ViTConfig
from attent_jax.models.vit.decoder import Decoder, doubled
from attent_jax.models.vit.layers import (
    CLASS_TOKENS,
    RANDOM,
    ZEROS,
    AttentionPool,
    Block,
    Dense,
    LayerNorm,
    Tokens,
)
from attent_jax.models.vit.lean_ops import affine, standardise
from attent_jax.models.vit.stem import Stem, stem_channels, stem_stride

_TOKENS_READ = {"token": 1, "two_tokens": 2}  # by the poolings that read no patch


class ViT(nn.Module):
    config: ViTConfig
    attention: type[nn.Module] = LeanAttention
    precision: Precision = "float32"

    @nn.nowrap
    def precision_of(self, block: int) -> Precision:
        """Rounding in the first third of a ViT grows on its way, and turns the gradient.

        So bfloat16 leaves those blocks exact, and the embedding, which counts as block -1.
        """
        is_early = block < self.config.depth // 3
        return "float32" if self.precision == "bfloat16" and is_early else self.precision

    def setup(self) -> None:
        """Declares every part. One that `config` leaves out is never called, and has no weights."""
        config, width = self.config, (self.config.width,)
        self.stem = Stem(config, self.precision_of(-1))
        self.embedding = Dense(_patch_shape(config), width, self.precision_of(-1))
        self.cls = self.param("cls", ZEROS, width) if config.class_token else None
        registers, table = (config.registers, *width), (config.tokens, *width)
        self.registers = self.param("registers", ZEROS, registers) if config.registers else None
        self.positions = None if config.rotary_base else self.param("positions", RANDOM, table)
        self.stem_norm = LayerNorm(config.norm_epsilon)
        kept = [None] * (config.depth - 1) + [_TOKENS_READ.get(config.pooling)]
        self.block = [
            Block(config, self.attention, self.precision_of(n), x) for n, x in enumerate(kept)
        ]
        self.final_norm = LayerNorm(config.norm_epsilon)
        self.pool = AttentionPool(config, self.precision)
        pooled, features = (config.pooled_width,), (config.feature_width,)
        self.pre_logits, self.projection = Dense(pooled, features), Dense(pooled, features)
        self.classifier = Dense(features, (config.classes,), name="head")
        self.decoder = Decoder(config)

    def __call__(self, images: Images, edits: Edits = Edits()) -> Outputs:
        config, tokens = self.config, [self.embed(images, edits)]
        for block in range(config.depth):
            tokens.append(self.blocks(tokens[-1], range(block, block + 1), edits))
        if config.pooling != "none":
            return self.head(tokens[-1])
        late = jnp.stack(tokens[-max(config.depth // 3, 1) :], axis=1)[:, :, config.patches]
        late = standardise(late, config.norm_epsilon)
        moments = jnp.stack([late.mean(axis=2), jnp.sqrt(late.var(axis=2) + 1e-12)], axis=1)
        if not config.taps:
            return self.head(tokens[-1])._replace(token_moments=moments)
        features = self.decoder([tokens[block + 1] for block in config.taps])
        return Outputs(doubled(self.classifier(features)), features, token_moments=moments)

    def patches(self, images: Images) -> Float[Array, "batch patches values"]:
        """Returns what the embedding reads: squares of pixels, or of a hybrid's feature maps."""
        config, x = self.config, normalise_pixels(self.config, images)
        if images.shape[1:3] != config.input_shape:
            raise InputError(
                f"the images are {images.shape[2]}x{images.shape[1]}, and the model takes "
                f"{config.input_shape[1]}x{config.image_size}: resize them, or give `load` an "
                "image_size"
            )
        x = self.stem(x) if config.stem_width else x
        (rows, columns), side = config.grid, _patch_shape(config)[0]
        x = x[:, : rows * side, : columns * side]  # 384 pixels hold 27 patches of 14, and a margin
        squares = x.reshape(len(x), rows, side, columns, side, -1).swapaxes(2, 3)
        return squares.reshape(len(x), rows * columns, -1)

    def embed(self, images: Images, edits: Edits) -> Tokens:
        """Returns the first block's input. A map of the patches must be in the weights already."""

        def for_each_image(*learnt: Array | None) -> list[Tokens]:
            return [jnp.tile(x, (len(images), 1, 1)) for x in learnt if x is not None]

        images = images if edits.filter is None else filtered(images, edits.filter)
        tokens = self.embedding(self.patches(images)).astype(jnp.float32)
        tokens = jnp.concatenate([*for_each_image(self.cls, self.registers), tokens], axis=1)
        if self.positions is not None:
            tokens += self.positions
        # Prompts have no position, so their place is free.
        tokens = jnp.concatenate([tokens, *for_each_image(edits.prompts)], axis=1)
        return self.stem_norm(tokens) if self.config.norm_before_blocks else tokens

    def blocks(self, tokens: Tokens, layers: range, edits: Edits) -> Tokens:
        patches, maps = self.config.patches, edits.maps
        for index in layers:
            for each in (each for each in maps if each.place == index > 0):
                change = affine(
                    tokens[:, patches], each.kernel, each.bias, self.precision_of(index)
                )
                tokens = tokens.at[:, patches].add(change)
            tokens = self.block[index](tokens)
        return tokens

    def head(self, tokens: Tokens) -> Outputs:
        config, features = self.config, self._pooled(tokens)
        if config.pre_logits_width:
            features = jnp.tanh(self.pre_logits(features))
        if config.projection_width:
            features = self.projection(features)
        if config.unit_features:
            features = unit_length(features)
        return Outputs(self.classifier(features), features)

    def _pooled(self, tokens: Tokens) -> Float[Array, "batch pooled"]:
        norm, patches = self.final_norm, tokens[:, self.config.patches]
        first = norm(tokens[:, 0])
        self.sow(CLASS_TOKENS, "normalised", first)
        match self.config.pooling:
            case "token":
                return first
            case "mean":
                return norm(patches).mean(axis=1)
            case "mean_then_norm":
                return norm(patches.mean(axis=1))
            case "mean_without_norm":
                return patches.mean(axis=1)
            case "token_and_mean":
                return jnp.concatenate([first, norm(patches).mean(axis=1)], axis=1)
            case "two_tokens":
                return jnp.concatenate([first, norm(tokens[:, 1])], axis=1)
            case "attention":
                return self.pool(norm(patches))
            case "none":
                return norm(patches).reshape(len(tokens), *self.config.grid, -1)


def _patch_shape(config: ViTConfig) -> tuple[int, int, int]:
    if not config.stem_width:
        return config.patch_size, config.patch_size, 3
    side = config.patch_size // stem_stride(config.stem_depths)
    return side, side, stem_channels(config)


def feature_grid(config: ViTConfig) -> tuple[int, int]:
    """Returns the rows and columns of the features that a pixel-wise head reads."""
    # DPT halves the patches' grid, and then doubles it four times.
    rows, columns = (16 * -(-side // 2) if config.taps else side for side in config.grid)
    return rows, columns


@cache
def weight_shapes(config: ViTConfig) -> dict[str, tuple[int, ...]]:
    """Returns the canonical layout, which every reader produces and fingerprints are taken of."""
    image = jax.ShapeDtypeStruct((1, *config.input_shape, 3), jnp.uint8)
    tree = jax.eval_shape(lambda x: ViT(config).init(jax.random.key(0), x), image)["params"]
    return {path: array.shape for path, array in flatten_dict(tree, sep="/").items()}
