"""The plain path: a `Model` from any Flax module that sows its attention weights."""

import flax.linen as nn
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float

from attent_jax.core.contracts import Images, Model, Outputs, Weights
from attent_jax.core.quantities import entropy_of
from attent_jax.core.rows import Rows


def apply_sowing(
    module: nn.Module, weights: Weights, images: Images
) -> tuple[Outputs, Float[Array, "batch layers heads queries keys"]]:
    """Applies a module that returns logits and features; also gives its attention weights."""
    variables = {"params": unflatten_dict(weights, sep="/")}
    (logits, features), sown = module.apply(variables, images, mutable="intermediates")
    # Flax keeps the order of the calls. Sorting would put block 10 before block 2.
    layers = [
        layer
        for path, calls in flatten_dict(sown["intermediates"]).items()
        if path[-1] == "attention_weights"
        for layer in calls
    ]
    return Outputs(logits, features), jnp.stack(layers, axis=1)


def sown_model(module: nn.Module) -> Model:
    def model(
        weights: Weights,
        images: Images,
        *,
        entropy: bool = False,
        class_tokens: bool = False,
        rows: Rows | None = None,
    ) -> Outputs:
        outputs, attention = apply_sowing(module, weights, images)
        return outputs._replace(attention_entropy=entropy_of(attention)) if entropy else outputs

    return model
