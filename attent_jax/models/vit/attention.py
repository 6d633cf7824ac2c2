"""The attention operations that the ViT can be given. Each sows the same entropies.

A caller asks for a sown value by making its collection mutable. Queries come already scaled.
"""

import flax.linen as nn

from attent_jax.core.quantities import entropy_of
from attent_jax.core.settings import Precision
from attent_jax.models.vit.lean_ops import Heads, attend, product

ENTROPY, WEIGHTS = "attention_entropy", "attention_weights"


class PlainAttention(nn.Module):
    """The definition. It also sows its weights, for attention reconstruction."""

    precision: Precision = "float32"

    def __call__(self, query: Heads, key: Heads, value: Heads) -> Heads:
        weights = nn.softmax(product("...qd,...kd->...qk", query, key, self.precision))
        self.sow(WEIGHTS, "rows", weights)
        self.sow(ENTROPY, "rows", entropy_of(weights))
        return product("...qk,...kd->...qd", weights, value, self.precision)


class LeanAttention(nn.Module):
    """Keeps no weights for the backward pass, and computes entropies only when asked."""

    precision: Precision = "float32"

    def __call__(self, query: Heads, key: Heads, value: Heads) -> Heads:
        mixed, entropy = attend(
            query, key, value, self.is_mutable_collection(ENTROPY), self.precision
        )
        self.sow(ENTROPY, "rows", entropy)
        return mixed
