"""The sets of parameters that a method may adapt."""

from collections.abc import Callable

from attent_jax.core.contracts import Weights
from attent_jax.core.errors import InputError


def layer_norms(weights: Weights) -> Weights:
    """The scale and bias of every LayerNorm, the final one too; or of every BatchNorm."""
    return {path: value for path, value in weights.items() if _is_affine_of_norm(path)}


def _is_affine_of_norm(path: str) -> bool:
    module, _, leaf = path.rpartition("/")
    return "norm" in module.rpartition("/")[2].lower() and leaf in ("scale", "bias")


def class_token(weights: Weights) -> Weights:
    if "cls" not in weights:
        raise InputError(
            "--params cls needs a class token, and this model has none: choose ln or all"
        )
    return {"cls": weights["cls"]}


PARAMETER_SETS: dict[str, Callable[[Weights], Weights]] = {
    "ln": layer_norms,
    "cls": class_token,
    "all": dict,
}
