"""Statistics of a ViT's early stages, which the drift score and recolouring compare with."""

from collections.abc import Collection
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.contracts import Images, Outputs, Weights
from attent_jax.core.rows import Rows
from attent_jax.models.vit.config import ViTConfig
from attent_jax.models.vit.layers import Tokens
from attent_jax.models.vit.sliced import SlicedViT

SIGNATURE, PATCHES, TOKENS = "attention_signature", "patches", "tokens"
EARLY = (SIGNATURE, PATCHES, TOKENS)

MeanAndCovariance = Float[Array, "1+width width"]


def early_blocks(config: ViTConfig) -> int:
    """Returns how many blocks' attention moves with a corruption, and not with the subject."""
    return max(config.depth // 4, 1)


def recoloured_block(config: ViTConfig) -> int:
    return max(config.depth // 3, 1)


def signatures_of(
    model: SlicedViT, weights: Weights, images: Images
) -> tuple[Float[Array, "batch numbers"], Images | Tokens]:
    """Returns the mean and deviation, over an image's tokens, of each early head's entropy.

    Also returns the last early block's input, from which a caller can go on. That block's output is
    not read, so it runs only as far as its attention weights.
    """
    inputs, entropies = [images], []
    for block in range(early_blocks(model.config)):
        tokens, own = model.advance(weights, inputs[block], range(block, block + 1), entropy=True)
        assert own is not None
        inputs.append(tokens)
        entropies.append(own)
    return as_signatures(jnp.concatenate(entropies, axis=1)), inputs[-2]


def finish_from_early_blocks(model: SlicedViT, weights: Weights, partway: Array) -> Outputs:
    """Completes the forward pass that `signatures_of` began."""
    return model.finish(weights, partway, early_blocks(model.config) - 1)


def as_signatures(
    entropy: Float[Array, "batch layers heads tokens"],
) -> Float[Array, "batch numbers"]:
    return jnp.stack([entropy.mean(axis=-1), entropy.std(axis=-1)], -1).reshape(len(entropy), -1)


def tokens_of(model: SlicedViT, weights: Weights, images: Images) -> Tokens:
    tokens, _ = model.advance(weights, images, range(recoloured_block(model.config)))
    return tokens[:, model.config.patches]


def pooled_moments(values: Float[Array, "batch each width"], rows: Rows) -> MeanAndCovariance:
    """Returns the mean and covariance of all the vectors of all the images."""
    each = rows.replace(mask=jnp.repeat(rows.mask, values.shape[1]))
    vectors = values.reshape(-1, values.shape[-1])
    return jnp.vstack([each.mean(vectors), each.covariance(vectors)])


def measure_early(
    model: Any, names: Collection[str], weights: Weights, images: Images, rows: Rows
) -> dict[str, MeanAndCovariance]:
    values = {
        SIGNATURE: lambda: signatures_of(model, weights, images)[0][:, None],
        PATCHES: lambda: model.patches(weights, images),
        TOKENS: lambda: tokens_of(model, weights, images),
    }
    return {name: pooled_moments(values[name](), rows) for name in EARLY if name in names}
