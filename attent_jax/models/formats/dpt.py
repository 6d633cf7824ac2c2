"""The decoder of transformers' DPTForSemanticSegmentation."""

from pathlib import Path
from typing import Any

import numpy as np

from attent_jax.models.checkpoint import Arrays, shape_of, take, unsupported
from attent_jax.models.heads.catalogue import PIXELS

# None of these shows in the arrays.
_USUAL = {"is_hybrid": False, "backbone_config": None, "readout_type": "project"}
_USUAL |= {"reassemble_factors": [4, 2, 1, 0.5], "head_in_index": -1, "hidden_act": "gelu"}  # type: ignore[dict-item]


def check_dpt(folder: Path, config: dict[str, Any]) -> None:
    if backbone := config.get("backbone_config"):
        raise unsupported(folder, f"a DPT on the backbone {backbone.get('model_type')!r}")
    for name, usual in _USUAL.items():
        if config.get(name, usual) != usual:
            raise unsupported(folder, f"a DPT with {name} {config[name]!r}")
    if "DPTForDepthEstimation" in (config.get("architectures") or ()):
        raise unsupported(folder, "a DPT that estimates depth")


def _modules() -> dict[str, tuple[str, str]]:
    """Returns their convolution and the BatchNorm that may follow it, for each of our names."""
    modules = {"decoder/last": ("head.head.0", "head.head.1"), "head": ("head.head.4", "")}
    for n in range(4):
        stage, fusion = "neck.reassemble_stage", f"neck.fusion_stage.layers.{3 - n}"
        plain = {"read": f"{stage}.readout_projects.{n}.0", "narrow": f"neck.convs.{n}"}
        plain |= {"project": f"{stage}.layers.{n}.projection", "out": f"{fusion}.projection"}
        plain |= {"resize": f"{stage}.layers.{n}.resize"} if n != 2 else {}
        modules |= {f"decoder/{ours}_{n}": (theirs, "") for ours, theirs in plain.items()}
        for ours, unit in (("skip", "residual_layer1"), ("fuse", "residual_layer2")):
            for k in (1, 2):
                theirs = f"{fusion}.{unit}.convolution{k}", f"{fusion}.{unit}.batch_norm{k}"
                modules[f"decoder/{ours}_{n}_{k}"] = theirs
    return modules


def take_decoder(
    folder: Path, tensors: Arrays, config: dict[str, Any]
) -> tuple[Arrays, dict[str, Any]]:
    """Moves the decoder out of `tensors`. It returns its arrays, and its `ViTConfig` settings."""
    arrays = {}
    for ours, (theirs, norm) in _modules().items():
        weight = take(folder, tensors, f"{theirs}.weight", 2 if "/read_" in ours else 4)
        kernel = np.array(weight.T, np.float32, ndmin=4).swapaxes(0, 1)
        bias = tensors.pop(f"{theirs}.bias", np.zeros(len(weight), np.float32))
        if f"{norm}.weight" in tensors:
            parts = ("weight", "bias", "running_mean", "running_var")
            scale, shift, mean, variance = (take(folder, tensors, f"{norm}.{x}", 1) for x in parts)
            tensors.pop(f"{norm}.num_batches_tracked", None)
            scale = scale / np.sqrt(variance.astype(np.float32) + 1e-5)
            kernel, bias = kernel * scale, (bias - mean) * scale + shift
        if "skip_3" not in ours:  # the coarsest map has none to be added to
            arrays[f"{ours}/kernel"] = kernel[0, 0] if ours == "head" else kernel
            arrays[f"{ours}/bias"] = bias
    taps = sorted(config.get("backbone_out_indices") or (2, 5, 8, 11))
    if len(set(taps) & set(range(config["num_hidden_layers"]))) != 4:
        raise unsupported(folder, f"a DPT that reads the blocks {taps}")
    widths = tuple(shape_of(folder, arrays, f"decoder/project_{n}/bias", 1)[0] for n in range(4))
    settings = {"taps": tuple(taps), "tap_widths": widths, "head": PIXELS.name, "pooling": "none"}
    return arrays, settings | {"decoder_width": len(arrays["head/kernel"])}
