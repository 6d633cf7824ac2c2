"""Saving a ViT in the layout of Google's original .npz files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from attent_jax.core.identity import RESIZE_FIELDS, identity
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.formats.google import NOTE, NOTE_VERSION, OURS, UNITS
from attent_jax.models.heads.catalogue import head_of
from attent_jax.models.vit.config import ViTConfig

_IN_BLOCK = {
    "attention_norm": "LayerNorm_0",
    "attention": "MultiHeadDotProductAttention_1",
    "mlp_norm": "LayerNorm_2",
    "mlp_in": "MlpBlock_3/Dense_0",
    "mlp_out": "MlpBlock_3/Dense_1",
}
_IN_POOL = _IN_BLOCK | {"probe": "probe", "attention": "MultiHeadDotProductAttention_0"}
_IN_POOL |= {"mlp_norm": "LayerNorm_0", "mlp_in": "MlpBlock_0/Dense_0"}
_IN_POOL |= {"mlp_out": "MlpBlock_0/Dense_1"}
_WITH_BATCH_AXES = ("cls", "positions", "pool/probe")
_NOT_IN_THE_SHAPES = ("pooling", "gelu", "norm_epsilon", "pixel_mean", "pixel_std")
_OF_PIXELWISE_HEADS = ("image_width", "taps", "tap_widths", "decoder_width")
_NOTED_IF_UNUSUAL = ("head", "rotary_base", "unit_features", "stem_epsilons", *_OF_PIXELWISE_HEADS)


def _googles_name(path: str) -> str:
    first, *others = path.split("/")
    if first.startswith("block_") and others[0] in _IN_BLOCK:
        return "/".join([f"Transformer/encoder{first}", _IN_BLOCK[others[0]], *others[1:]])
    if first == "pool":
        return "/".join(["MAPHead_0", _IN_POOL[others[0]], *others[1:]])
    if first == "stem":
        kind, leaf = "gn" if "norm" in others else "conv", others[-1]
        if others[0] == "root":
            return f"{kind}_root/{leaf}"
        stage, index = (int(number) + 1 for number in others[0].split("_")[1:])
        unit = next(theirs for theirs, ours in UNITS.items() if ours == others[1])
        return f"block{stage}/unit{index}/{kind}{unit}/{leaf}"
    if path == "positions":
        return "Transformer/posembed_input/pos_embedding"
    if first in ("embedding", "cls", "final_norm", "pre_logits", "head"):
        return path.replace("final_norm", "Transformer/encoder_norm")
    return OURS + path


def _noted_settings(config: ViTConfig) -> dict[str, Any]:
    names = [
        name for name in _NOTED_IF_UNUSUAL if getattr(config, name) != getattr(ViTConfig, name)
    ]
    if config.rotary_base or config.image_width or config.image_size % config.patch_size:
        names.append("image_size")
    return {name: getattr(config, name) for name in (*_NOT_IN_THE_SHAPES, *names)}


def write_npz(checkpoint: Checkpoint, path: Path, origin: Mapping[str, Any]) -> None:
    assert isinstance(checkpoint.config, ViTConfig)
    arrays = {
        _googles_name(name): np.array(values, ndmin=3 * (name in _WITH_BATCH_AXES))
        for name, values in checkpoint.weights.items()
    }
    note = {
        "format_version": NOTE_VERSION if head_of(checkpoint).is_pixelwise else 2,
        "config": _noted_settings(checkpoint.config),
        "class_names": checkpoint.class_names,
        "resize": identity(RESIZE_FIELDS, checkpoint.resize),
        "sincos_positions": checkpoint.sincos_positions,
        "problem_type": checkpoint.problem_type,
        "family": checkpoint.family,
        "position_interpolation": checkpoint.position_interpolation,
        "origin": origin,
    }
    arrays[NOTE] = np.frombuffer(json.dumps(note).encode(), np.uint8)
    with path.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
