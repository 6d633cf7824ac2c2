"""The sets of parameters that a method may adapt."""

from attent_jax.core.contracts import Weights


def layer_norms(weights: Weights) -> Weights:
    """The scale and bias of every LayerNorm, the final one too."""
    return {path: value for path, value in weights.items() if _is_layer_norm(path)}


def _is_layer_norm(path: str) -> bool:
    module = path.rpartition("/")[0].rpartition("/")[2]
    return "norm" in module.lower()
