"""Edits: what a method adds to a ViT's forward pass, beside its weights."""

import re
from typing import NamedTuple

from flax import struct
from jaxtyping import Array, Float

from attent_jax.core.contracts import Model, Weights


class AffineMap(struct.PyTreeNode):
    """x → x + x·kernel + bias. Place 0 is the pixel patches, and n their tokens after n blocks."""

    kernel: Float[Array, "width width"]
    bias: Float[Array, "width"]
    place: int = struct.field(pytree_node=False)


class Edits(NamedTuple):
    prompts: Float[Array, "prompts width"] | None = None  # further tokens, which have no position
    maps: tuple[AffineMap, ...] = ()
    filter: Float[Array, "1+bands 3"] | None = None  # as `spectrum.filtered` takes it

    def joined(self, other: "Edits") -> "Edits":
        """Returns both sets of edits. Where both have one at the same place, `other` wins."""
        maps = {each.place: each for each in (*self.maps, *other.maps)}
        given = {name: x for name, x in other._asdict().items() if x is not None}
        return self._replace(**given)._replace(maps=(*maps.values(),))


def with_edits(model: Model, edits: Edits) -> Model:
    """Returns the model with these edits in each of its forward passes."""
    if hasattr(model, "edited"):
        return model.edited(edits)
    return lambda weights, images, **asked: model(weights | as_weights(edits), images, **asked)


def as_weights(edits: Edits) -> Weights:
    """Names the edits as weights, for `Method.adapted_weights` and for a user's own `Model`."""
    named = {} if edits.prompts is None else {"prompts": edits.prompts}
    named |= {} if edits.filter is None else {"filter": edits.filter}
    for each in edits.maps:
        named |= {f"map_{each.place}/kernel": each.kernel, f"map_{each.place}/bias": each.bias}
    return named


def split_edits(weights: Weights) -> tuple[Weights, Edits]:
    """Returns the model's own weights, and the edits that `as_weights` has put among them."""
    places = [int(found[1]) for path in weights if (found := re.fullmatch(r"map_(\d+)/bias", path))]
    maps = (AffineMap(weights[f"map_{n}/kernel"], weights[f"map_{n}/bias"], n) for n in places)
    edits = Edits(weights.get("prompts"), tuple(maps), weights.get("filter"))
    taken = as_weights(edits)
    return {path: value for path, value in weights.items() if path not in taken}, edits
