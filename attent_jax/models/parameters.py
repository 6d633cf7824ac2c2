"""The sets of parameters that a method may adapt."""

from collections.abc import Callable

from attent_jax.core.contracts import Weights
from attent_jax.core.errors import InputError


def layer_norms(weights: Weights) -> Weights:
    """The scale and bias of every LayerNorm, the final one too."""
    return {path: value for path, value in weights.items() if _is_layer_norm(path)}


def _is_layer_norm(path: str) -> bool:
    module = path.rpartition("/")[0].rpartition("/")[2]
    return "norm" in module.lower()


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
