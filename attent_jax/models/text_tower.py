"""The text tower of CLIP and SigLIP, which turns a text into a direction among the features."""

from dataclasses import dataclass
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float, Int

from attent_jax.core.quantities import unit_length
from attent_jax.core.settings import Precision
from attent_jax.models.heads.head import Head
from attent_jax.models.vit.attention import LeanAttention
from attent_jax.models.vit.config import ViTConfig
from attent_jax.models.vit.layers import RANDOM, ZEROS, Block, Dense, LayerNorm
from attent_jax.models.vit.lean_ops import Heads, product

TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")


class CausalAttention(nn.Module):
    precision: Precision

    def __call__(self, query: Heads, key: Heads, value: Heads) -> Heads:
        scores = product("...qd,...kd->...qk", query, key, self.precision)
        weights = nn.softmax(scores, where=jnp.tri(scores.shape[-1], dtype=bool))
        return product("...qk,...kd->...qd", weights, value, self.precision)


class TextEncoder(nn.Module):
    config: ViTConfig  # of which only the blocks' settings and the features' width are read
    vocabulary: int
    length: int
    # CLIP's is, and is read at the text's last token. SigLIP's is read at the end of the padding.
    is_causal: bool

    @nn.compact
    def __call__(
        self, ids: Int[Array, "texts tokens"], lengths: Int[Array, "texts"]
    ) -> Float[Array, "texts features"]:
        """Returns each text's direction, times the learnt scale of the logits."""
        config = self.config
        x = self.param("words", RANDOM, (self.vocabulary, config.width))[ids]
        x += self.param("positions", RANDOM, (self.length, config.width))[: ids.shape[1]]
        attention = CausalAttention if self.is_causal else LeanAttention
        for index in range(config.depth):
            x = Block(config, attention, "float32", name=f"block_{index}")(x)
        x = x[jnp.arange(len(x)), lengths - 1] if self.is_causal else x[:, -1]
        x = LayerNorm(config.norm_epsilon, name="final_norm")(x)
        x = Dense((config.width,), (config.feature_width,), name="projection")(x)
        return unit_length(x) * jnp.exp(self.param("log_scale", ZEROS, (1,)))

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        inputs = jnp.zeros((1, 1), int), jnp.ones(1, int)
        tree = jax.eval_shape(self.init, jax.random.key(0), *inputs)["params"]
        return {path: array.shape for path, array in flatten_dict(tree, sep="/").items()}


@dataclass(frozen=True)
class TextTower:
    encoder: TextEncoder
    arrays: dict[str, np.ndarray]  # under the encoder's names; checked only when they are used
    logit_bias: float
    head: Head
    folder: Path  # which holds the tokenizer
    padding_id: int
