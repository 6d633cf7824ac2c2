"""The Flax ViT as a `Model`: run a slice of the batch at a time, whole or in stages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, Float

from attent_jax.core.contracts import Images, Outputs, Weights
from attent_jax.core.offers import Offer
from attent_jax.core.pixels import checked_pixels
from attent_jax.core.rows import Rows
from attent_jax.models.edits import AffineMap, Edits, split_edits
from attent_jax.models.slicing import Slicing, map_slices
from attent_jax.models.vit.attention import ENTROPY, WEIGHTS, PlainAttention
from attent_jax.models.vit.config import ViTConfig
from attent_jax.models.vit.layers import CLASS_TOKENS, Tokens
from attent_jax.models.vit.lean_ops import storage
from attent_jax.models.vit.network import ViT

Attention = Float[Array, "batch layers heads queries keys"]


@dataclass(frozen=True)
class SlicedViT:
    """Between two of its stages, a method can see the whole batch."""

    network: ViT
    slicing: Slicing
    edits: Edits = Edits()

    @property
    def config(self) -> ViTConfig:
        return self.network.config

    @property
    def offers(self) -> frozenset[Offer]:
        return self.config.offers

    def edited(self, edits: Edits) -> "SlicedViT":
        return replace(self, edits=self.edits.joined(edits))

    def __call__(
        self,
        weights: Weights,
        images: Images,
        *,
        entropy: bool = False,
        class_tokens: bool = False,
        rows: Rows | None = None,
    ) -> Outputs:
        if not isinstance(images, jax.core.Tracer):  # a method's step checks its own batch
            checked_pixels(images)
        asked = [ENTROPY] * entropy + [CLASS_TOKENS] * class_tokens
        outputs, sown = self._apply(ViT.__call__, weights, images, asked)
        layers, firsts = range(self.config.depth), sown.get(CLASS_TOKENS)
        return outputs._replace(
            attention_entropy=_stacked(sown[ENTROPY], layers) if entropy else None,
            class_tokens=_stacked(firsts, layers[1:], firsts["normalised"]) if firsts else None,
        )

    def patches(self, weights: Weights, images: Images) -> Float[Array, "batch patches values"]:
        """Returns what the patch embedding reads, and so what a map at place 0 acts on."""
        return self._apply(lambda vit, images, _: vit.patches(images), weights, images, [])[0]

    def advance(
        self, weights: Weights, inputs: Images | Tokens, layers: range, *, entropy: bool = False
    ) -> tuple[Tokens, Float[Array, "batch layers heads tokens"] | None]:
        """Returns the tokens after these blocks, and their entropies. Block 0 takes the images."""

        def stage(vit: ViT, inputs: Images | Tokens, edits: Edits) -> Tokens:
            return vit.blocks(inputs if layers.start else vit.embed(inputs, edits), layers, edits)

        tokens, sown = self._apply(stage, weights, inputs, [ENTROPY] * entropy)
        return tokens, _stacked(sown[ENTROPY], layers) if entropy else None

    def finish(self, weights: Weights, inputs: Images | Tokens, done: int) -> Outputs:
        """Goes on from the tokens that have passed `done` blocks, or for none from the images."""
        tokens, _ = self.advance(weights, inputs, range(done, self.config.depth))
        return self.network.bind({"params": unflatten_dict(weights, "/")}).head(tokens)

    def with_attention(self, weights: Weights, images: Images) -> tuple[Outputs, Attention]:
        """Returns the outputs and every attention weight, by the plain operation in float32."""
        plain = replace(self, network=ViT(self.config, PlainAttention))
        outputs, sown = plain._apply(ViT.__call__, weights, images, [WEIGHTS])
        return outputs, _stacked(sown[WEIGHTS], range(self.config.depth))

    def _apply(self, stage: Any, weights: Weights, inputs: Array, sown: Sequence[str]) -> Any:
        weights, given = split_edits(weights)
        edits = given.joined(self.edits)
        # Folding and casting are done here once, and not for each slice.
        for patch_map in (each for each in edits.maps if each.place == 0):
            weights |= folded_embedding(weights, patch_map)
        for path, kernel in weights.items():
            if found := re.fullmatch(r"block_(\d+)/.*/kernel", path):
                weights[path] = kernel.astype(storage(self.network.precision_of(int(found[1]))))
        variables = {"params": unflatten_dict(weights, "/")}

        def run_slice(inputs: Array) -> Any:
            return self.network.apply(variables, inputs, edits, method=stage, mutable=sown)

        return map_slices(run_slice, inputs, self.slicing)


def _stacked(sown: Any, layers: range, after: Sequence[Array] = ()) -> Array:
    return jnp.stack(jax.tree.leaves([*(sown[f"block_{n}"] for n in layers), after]), axis=1)


def folded_embedding(weights: Weights, patch_map: AffineMap) -> Weights:
    """Returns the embedding with the patches' map inside it, which is exact as both are affine."""
    kernel, bias = weights["embedding/kernel"], weights["embedding/bias"]
    matrix = kernel.reshape(-1, len(bias))
    change = jnp.dot(patch_map.kernel, matrix, precision="highest").reshape(kernel.shape)
    shift = jnp.dot(patch_map.bias, matrix, precision="highest")
    return {"embedding/kernel": kernel + change, "embedding/bias": bias + shift}
