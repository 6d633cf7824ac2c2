"""The sets of parameters that a method may adapt."""

import re
from collections.abc import Callable
from typing import NamedTuple

from attent_jax.core.contracts import Weights
from attent_jax.core.offers import Offer

_LATE = {"block": 3, "stage": 1}


def layer_norms(weights: Weights) -> Weights:
    """Returns the scale and bias of every LayerNorm, the final one too, or of every BatchNorm."""
    return {path: value for path, value in weights.items() if _is_affine_of_norm(path, weights)}


def _is_affine_of_norm(path: str, weights: Weights) -> bool:
    """Tells by Flax's names for the leaves, because a user's modules may have any name."""
    module, _, leaf = path.rpartition("/")
    return leaf in ("scale", "bias") and f"{module}/scale" in weights


def early_layer_norms(weights: Weights) -> Weights:
    """Returns SAR's: all norms before a ViT's last three blocks, or a ResNet's last stage."""
    norms = {path: re.match(r"(block|stage)_(\d+)/", path) for path in layer_norms(weights)}
    count = 1 + max(int(part[2]) for part in norms.values() if part)
    return {
        path: weights[path]
        for path, part in norms.items()
        if (int(part[2]) < max(count - _LATE[part[1]], 1) if part else path.startswith("stem"))
    }


def late_layer_norms(weights: Weights) -> Weights:
    """Returns those of a ViT's last third of blocks, and those after its blocks."""
    blocks = {path: re.match(r"block_(\d+)/", path) for path in layer_norms(weights)}
    depth = 1 + max(int(block[1]) for block in blocks.values() if block)
    return {
        path: weights[path]
        for path, block in blocks.items()
        if (3 * int(block[1]) >= 2 * depth if block else not path.startswith("stem"))
    }


class ParameterSet(NamedTuple):
    select: Callable[[Weights], Weights]
    needs: tuple[Offer, ...] = ()


PARAMETER_SETS = {
    "ln": ParameterSet(layer_norms),
    "early": ParameterSet(early_layer_norms, (Offer.NUMBERED_BLOCKS,)),
    "cls": ParameterSet(lambda weights: {"cls": weights["cls"]}, (Offer.CLASS_TOKEN,)),
    "all": ParameterSet(dict),
}
