"""The fast path: the ViT of `vit.py` as plain functions, in stages (embed, blocks, head).

Tokens, LayerNorms, entropies and the head are float32 whatever the precision of the products.
"""

import math
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.contracts import Images, Outputs, Weights
from attent_jax.core.rows import Rows
from attent_jax.core.settings import Precision
from attent_jax.models.config import ViTConfig
from attent_jax.models.lean_ops import attend, gelu, narrow_product, standardise
from attent_jax.models.maps import fold_patch_map, map_name
from attent_jax.models.slicing import Slicing, map_slices
from attent_jax.models.vit import normalise_pixels

Tokens = Float[Array, "batch tokens width"]
Entropies = Float[Array, "batch layers heads tokens"]


@dataclass(frozen=True)
class FastViT:
    """A `Model` that also offers its stages, between which a method can see the whole batch."""

    config: ViTConfig
    slicing: Slicing
    precision: Precision = "float32"

    def __call__(
        self,
        weights: Weights,
        images: Images,
        *,
        entropy: bool = False,
        class_tokens: bool = False,
        rows: Rows | None = None,
    ) -> Outputs:
        config = self.config
        matrices = as_matrices(weights, self.precision)  # once, and not for each slice

        def run_slice(images: Images) -> Outputs:
            tokens = embed(config, matrices, images)
            tokens, entropies, firsts = run_blocks(
                config, matrices, tokens, range(config.depth), entropy
            )
            outputs = head(config, matrices, tokens)._replace(attention_entropy=entropies)
            if not class_tokens:
                return outputs
            norms = [*(f"block_{n}/attention_norm" for n in range(1, config.depth)), "final_norm"]
            normed = [
                _layer_norm(config, matrices, *pair) for pair in zip(norms, firsts, strict=True)
            ]
            return outputs._replace(class_tokens=jnp.stack(normed, axis=1))

        return map_slices(run_slice, images, self.slicing)

    def advance(
        self, weights: Weights, inputs: Images | Tokens, layers: range, *, entropy: bool = False
    ) -> tuple[Tokens, Entropies | None]:
        """Runs some of the blocks. The first block takes the images."""
        matrices = as_matrices(weights, self.precision)

        def run_slice(inputs: Images | Tokens) -> tuple[Tokens, Entropies | None]:
            tokens = inputs if layers.start else embed(self.config, matrices, inputs)
            return run_blocks(self.config, matrices, tokens, layers, entropy)[:2]

        return map_slices(run_slice, inputs, self.slicing)

    def finish(self, weights: Weights, inputs: Images | Tokens, done: int) -> Outputs:
        """Goes on from the tokens that have passed `done` blocks, or for none from the images."""
        tokens, _ = self.advance(weights, inputs, range(done, self.config.depth))
        return head(self.config, weights, tokens)


def as_matrices(weights: Weights, precision: Precision) -> Weights:
    """The weights as the stages take them: each kernel a matrix in the type of its product."""
    weights = fold_patch_map(weights)
    matrices = dict(weights)
    for path, kernel in weights.items():
        layer, _, leaf = path.rpartition("/")
        if leaf == "kernel" and layer not in ("pre_logits", "head"):
            bias = weights[f"{layer}/bias"].ravel()
            matrices[path] = kernel.reshape(-1, bias.size).astype(precision)
            matrices[f"{layer}/bias"] = bias.astype(precision)
    return matrices


def patches_of(config: ViTConfig, images: Images) -> Float[Array, "batch patches pixels"]:
    batch, grid, side = len(images), config.grid, config.patch_size
    patches = normalise_pixels(config, images).reshape(batch, grid, side, grid, side, 3)
    return patches.swapaxes(2, 3).reshape(batch, grid * grid, -1)


def embed(config: ViTConfig, weights: Weights, images: Images) -> Tokens:
    batch = len(images)
    tokens = _dense(weights, "embedding", patches_of(config, images)).astype(jnp.float32)
    if config.class_token:
        tokens = jnp.concatenate([jnp.tile(weights["cls"], (batch, 1, 1)), tokens], axis=1)
    tokens += weights["positions"]
    if "prompts" in weights:  # they have no position, so their place in the sequence is free
        tokens = jnp.concatenate([tokens, jnp.tile(weights["prompts"], (batch, 1, 1))], axis=1)
    return tokens


def run_blocks(
    config: ViTConfig, weights: Weights, tokens: Tokens, layers: range, entropy: bool
) -> tuple[Tokens, Entropies | None, list[Float[Array, "batch width"]]]:
    """The tokens, the entropies, and the first token after each block.

    The model's last block returns the class token alone when nothing else is read.
    """
    entropies, firsts = [], []
    for index in layers:
        if index and f"{map_name(index)}/kernel" in weights:
            patches = slice(config.class_token, config.tokens)
            tokens = tokens.at[:, patches].add(_dense(weights, map_name(index), tokens[:, patches]))
        prefix = f"block_{index}/"
        own = {
            path.removeprefix(prefix): w for path, w in weights.items() if path.startswith(prefix)
        }
        class_only = index == config.depth - 1 and config.pooling == "token"
        tokens, layer_entropy = _block(config, own, tokens, entropy, class_only)
        entropies.append(layer_entropy)
        firsts.append(tokens[:, 0])
    return tokens, jnp.stack(entropies, axis=1) if entropy else None, firsts


def head(config: ViTConfig, weights: Weights, tokens: Tokens) -> Outputs:
    final_norm = partial(_layer_norm, config, weights, "final_norm")
    patches = tokens[:, int(config.class_token) :]
    if config.pooling == "token":
        features = final_norm(tokens[:, 0])
    elif config.pooling == "mean":
        features = final_norm(patches).mean(axis=1)
    else:
        features = final_norm(patches.mean(axis=1))
    if config.pre_logits_width:
        features = jnp.tanh(_dense(weights, "pre_logits", features))
    return Outputs(_dense(weights, "head", features), features)


# Under jit, the blocks share one trace, which shortens every start.
@partial(jax.jit, static_argnames=("config", "entropy", "class_only"))
def _block(
    config: ViTConfig, weights: Weights, x: Tokens, entropy: bool, class_only: bool
) -> tuple[Tokens, Float[Array, "batch heads tokens"] | None]:
    def project(name: str, tokens: Tokens) -> Float[Array, "batch heads tokens depth"]:
        projected = _dense(weights, f"attention/{name}", tokens)
        return projected.reshape(*tokens.shape[:2], config.heads, -1).swapaxes(1, 2)

    y = _layer_norm(config, weights, "attention_norm", x)
    query = project("query", y[:, :1] if class_only and not entropy else y)
    query /= math.sqrt(query.shape[-1])
    mixed, row_entropy = attend(query, project("key", y), project("value", y), entropy)
    if class_only:
        x, mixed = x[:, :1], mixed[:, :, :1]
    x += _dense(weights, "attention/out", mixed.swapaxes(1, 2).reshape(x.shape))
    hidden = _dense(weights, "mlp_in", _layer_norm(config, weights, "mlp_norm", x))
    return x + _dense(weights, "mlp_out", gelu(hidden, config.gelu)), row_entropy


def _layer_norm(config: ViTConfig, weights: Weights, name: str, x: Array) -> Array:
    return standardise(x, config.norm_epsilon) * weights[f"{name}/scale"] + weights[f"{name}/bias"]


def _dense(weights: Weights, name: str, x: Array) -> Array:
    kernel = weights[f"{name}/kernel"]
    rows = x.reshape(-1, x.shape[-1]).astype(kernel.dtype)
    if kernel.dtype == jnp.bfloat16:
        product = narrow_product(rows, kernel)
    else:
        product = jnp.dot(rows, kernel, precision="highest")
    return (product + weights[f"{name}/bias"]).reshape(*x.shape[:-1], -1)
