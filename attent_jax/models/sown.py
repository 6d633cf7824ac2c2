"""The plain path: a `Model` from any Flax module that sows its attention weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float

from attent_jax.core.contracts import Images, Outputs, Weights
from attent_jax.core.errors import InputError
from attent_jax.core.quantities import entropy_of
from attent_jax.core.rows import Rows

Attention = Float[Array, "batch layers heads queries keys"]


@dataclass(frozen=True, eq=False)
class SownModel:
    """The module returns logits, or logits and features. Without features, the logits stand in."""

    module: nn.Module
    call_options: Mapping[str, Any] = field(default_factory=dict)

    def __call__(
        self,
        weights: Weights,
        images: Images,
        *,
        entropy: bool = False,
        class_tokens: bool = False,
        rows: Rows | None = None,
    ) -> Outputs:
        if not entropy:
            return self._apply(weights, images)[0]
        outputs, attention = self.with_attention(weights, images)
        return outputs._replace(attention_entropy=entropy_of(attention.astype(jnp.float32)))

    def with_attention(self, weights: Weights, images: Images) -> tuple[Outputs, Attention]:
        outputs, sown = self._apply(weights, images)
        # Flax keeps the order of the calls. Sorting would put block 10 before block 2.
        layers = [
            layer
            for path, calls in flatten_dict(sown).items()
            if path[-1] == "attention_weights"
            for call in calls
            for layer in (call if call.ndim == 5 else [call])  # nn.scan stacks its layers
        ]
        if len({layer.shape for layer in layers}) != 1 or layers[0].ndim != 4:
            raise InputError(
                f"{type(self.module).__name__} must sow attention_weights of one shape, (batch, "
                "heads, queries, keys): call Flax's attention with sow_weights=True"
            )
        return outputs, jnp.stack(layers, axis=1)

    def _apply(self, weights: Weights, images: Images) -> tuple[Outputs, Mapping[str, Any]]:
        variables = {"params": unflatten_dict(weights, sep="/")}
        returned, sown = self.module.apply(
            variables, images, mutable="intermediates", **self.call_options
        )
        logits, features = returned if isinstance(returned, tuple) else (returned, returned)
        return Outputs(logits, features), sown.get("intermediates", {})
