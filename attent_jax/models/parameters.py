"""The sets of parameters that a method may adapt."""

import re
from collections.abc import Callable

from attent_jax.core.contracts import Weights
from attent_jax.core.errors import InputError
from attent_jax.models.maps import without_maps

_LATE = {"block": 3, "stage": 1}


def layer_norms(weights: Weights) -> Weights:
    """The scale and bias of every LayerNorm, the final one too; or of every BatchNorm."""
    return {path: value for path, value in weights.items() if _is_affine_of_norm(path, weights)}


def _is_affine_of_norm(path: str, weights: Weights) -> bool:
    """Told by Flax's names for the leaves, because a user's modules may have any name."""
    module, _, leaf = path.rpartition("/")
    return leaf in ("scale", "bias") and f"{module}/scale" in weights


def early_layer_norms(weights: Weights) -> Weights:
    """SAR's: not the final one, nor those of a ViT's last three blocks or a ResNet's last stage."""
    norms = {path: re.match(r"(block|stage)_(\d+)/", path) for path in layer_norms(weights)}
    count = 1 + max(int(part[2]) for part in norms.values() if part)
    return {
        path: weights[path]
        for path, part in norms.items()
        if (int(part[2]) < max(count - _LATE[part[1]], 1) if part else path.startswith("stem"))
    }


def class_token(weights: Weights) -> Weights:
    if "cls" not in weights:
        raise InputError(
            "--params cls needs a class token, and this model has none: choose ln or all"
        )
    return {"cls": weights["cls"]}


PARAMETER_SETS: dict[str, Callable[[Weights], Weights]] = {
    "ln": layer_norms,
    "early": early_layer_norms,
    "cls": class_token,
    "all": without_maps,
}
