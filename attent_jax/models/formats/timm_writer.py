"""Saving a ViT as timm does, for `timm.create_model("local-dir:FOLDER", pretrained=True)`."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from attent_jax.core.errors import InputError
from attent_jax.core.storage import write_json
from attent_jax.models.checkpoint import Arrays, Checkpoint
from attent_jax.models.formats import timm
from attent_jax.models.formats.timm_architectures import architecture_named
from attent_jax.models.formats.torch_layout import as_tensors, for_each_block, write_tensors
from attent_jax.models.heads.catalogue import head_of
from attent_jax.models.heads.linear import BIAS, KERNEL
from attent_jax.models.heads.reading import MULTI_LABEL
from attent_jax.models.vit.config import ViTConfig

_POOLS = {"token": "token", "two_tokens": "token", "attention": "map"}
_POOLS |= {"mean": "avg", "mean_then_norm": "avg"}
# An architecture only chooses timm's class and its LayerNorm, because `model_args` has every size.
_BY_FAMILY = {
    "DINOv2": "vit_base_patch14_dinov2",
    "DeiT III": "deit3_base_patch16_224",
    "SigLIP": "vit_base_patch16_siglip_224",
}
_ADDS_TO_THE_TOKENS = (
    r"embedding/|cls|registers|positions|stem_norm/|block_\d+/(attention/out|mlp_out)"
)


def _architecture_of(config: ViTConfig, family: str) -> str:
    by_parts = {
        "vit_small_patch16_dinov3_qkvb": config.rotary_base,
        "vit_giant_patch14_dinov2": config.swiglu,
        "deit_base_distilled_patch16_224": config.pooling == "two_tokens",
        "vit_base_patch16_clip_224": config.norm_before_blocks,
    }
    usual = _BY_FAMILY.get(family, "vit_base_patch16_224")
    return next((name for name, has_it in by_parts.items() if has_it), usual)


def token_scale(config: ViTConfig, family: str) -> float:
    """Returns the factor on the tokens that gives timm's fixed ε the effect of the model's own.

    A LayerNorm of c·x with the epsilon c²·ε is exactly that of x with ε.
    """
    theirs = architecture_named(_architecture_of(config, family))
    assert theirs is not None
    return math.sqrt(theirs.norm_epsilon / config.norm_epsilon)


def _without_idle_half(config: ViTConfig, arrays: Arrays) -> tuple[ViTConfig, Arrays]:
    """Undoes the zeros with which a head on one pooling is saved as transformers' DINOv2."""
    if config.pooling == "token_and_mean":
        of_token, of_mean = np.vsplit(arrays[KERNEL], 2)
        if not of_mean.any():
            return replace(config, pooling="token"), arrays | {KERNEL: of_token}
        if not of_token.any():
            return replace(config, pooling="mean"), arrays | {KERNEL: of_mean}
    return config, arrays


def _refuse_what_timm_lacks(config: ViTConfig, arrays: Arrays, scale: float) -> None:
    keys = [x for name, x in arrays.items() if name.endswith("/key/bias")]
    is_odd_dinov3 = config.rotary_base != timm.DINOV3_ROTARY_BASE or np.any(keys)
    is_odd_pool = config.pooling == "attention" and (config.extra_tokens or scale != 1)
    lacks = {
        "a zero-shot head": config.unit_features,
        "a head that reads both the class token and the patches' mean": (
            config.pooling == "token_and_mean"
        ),
        "this pooling": config.pooling not in _POOLS or is_odd_pool,
        "a layer before the head": config.pre_logits_width or config.projection_width,
        "this ResNet stem": config.stem_width,
        "this attention with rotary positions": config.rotary_base and is_odd_dinov3,
    }
    if part := next((part for part, has_it in lacks.items() if has_it), None):
        is_theirs = config.pooling in ("token_and_mean", "mean_without_norm")
        fix = "give --format huggingface" if is_theirs else "give an --out that ends in .onnx"
        raise InputError(f"timm's ViT cannot be given {part}: {fix}")


def write_timm(checkpoint: Checkpoint, folder: Path) -> None:
    assert isinstance(checkpoint.config, ViTConfig)
    arrays = {name: np.asarray(values) for name, values in checkpoint.weights.items()}
    config, arrays = _without_idle_half(checkpoint.config, arrays)
    _refuse_what_timm_lacks(config, arrays, scale := token_scale(config, checkpoint.family))
    if scale != 1:
        arrays |= {x: scale * arrays[x] for x in arrays if re.match(_ADDS_TO_THE_TOKENS, x)}
    write_tensors(folder / "model.safetensors", _tensors(config, arrays))
    described = {
        "architecture": _architecture_of(config, checkpoint.family),
        "num_classes": config.classes,
        "num_features": config.width,
        "global_pool": _POOLS[config.pooling],
        "label_names": checkpoint.class_names,
        "problem_type": MULTI_LABEL if head_of(checkpoint).is_multi_label else None,
        "model_args": _arguments(config),
        "pretrained_cfg": _preprocessing(checkpoint, config),
    }
    write_json(folder / "config.json", {name: x for name, x in described.items() if x is not None})


def _arguments(config: ViTConfig) -> dict[str, Any]:
    hidden = config.mlp_width * (2 if config.swiglu and not config.rotary_base else 1)
    ratio = hidden / config.width
    arguments = {
        "img_size": config.image_size,
        "patch_size": config.patch_size,
        "embed_dim": config.width,
        "depth": config.depth,
        "num_heads": config.heads,
        # timm rounds the product of the ratio and the width down.
        "mlp_ratio": ratio if int(ratio * config.width) == hidden else ratio + 0.5 / config.width,
        "global_pool": _POOLS[config.pooling],
        "class_token": config.class_token,
        "init_values": 1.0 if config.layer_scale else None,
    }
    if config.rotary_base:
        # Only with an alignment does this class keep the gate in an array of its own.
        gated = {"swiglu_mlp": True, "swiglu_align_to": 1} if config.swiglu else {}
        return arguments | gated | {"num_reg_tokens": config.registers}
    if not config.swiglu:
        arguments["act_layer"] = {ours: theirs for theirs, ours in timm.GELUS.items()}[config.gelu]
    if config.pooling == "two_tokens":
        return arguments
    return arguments | {
        "reg_tokens": config.registers,
        "no_embed_class": False,
        "fc_norm": config.pooling == "mean_then_norm",
    }


def _preprocessing(checkpoint: Checkpoint, config: ViTConfig) -> dict[str, Any]:
    resize, size = checkpoint.resize, config.image_size
    side, fraction = resize.resized_side(size), resize.crop_fraction
    return {
        "input_size": [3, size, size],
        "fixed_input_size": True,
        "interpolation": resize.interpolation,
        "crop_pct": fraction if int(size / fraction) == side else size / (side + 0.5),
        "crop_mode": "border" if resize.border else "squash" if resize.squash else "center",
        "mean": config.pixel_mean,
        "std": config.pixel_std,
        "num_classes": config.classes,
        "first_conv": "patch_embed.proj",
        "classifier": ["head", "head_dist"] if config.pooling == "two_tokens" else "head",
    }


def _modules(config: ViTConfig) -> dict[str, str]:
    """Returns the reader's names, less the spellings of timm's other classes."""
    others = {
        "norm" if config.pooling == "mean_then_norm" else "fc_norm",
        "reg_token" if config.pooling == "two_tokens" else "dist_token",
        *(["ls1.gamma", "ls2.gamma"] if config.rotary_base else ["gamma_1", "gamma_2"]),
        *(["mlp.fc1"] if config.rotary_base and config.swiglu else ["mlp.fc1_x", "mlp.fc1_g"]),
    }
    in_block = timm.IN_BLOCK | (timm.PACKED_SWIGLU if config.swiglu else {})
    in_block = {theirs: ours for theirs, ours in in_block.items() if theirs not in others}
    top_level = {theirs: ours for theirs, ours in timm.TOP_LEVEL.items() if theirs not in others}
    return top_level | for_each_block(in_block, "blocks.", config.depth)


def _tensors(config: ViTConfig, given: Arrays) -> Arrays:
    """Rearranges the arrays where timm computes the same in another way."""
    arrays = dict(given)
    if config.pooling == "two_tokens":  # timm averages two heads
        for head, half in zip(
            ("head", "distillation_head"), np.vsplit(given[KERNEL], 2), strict=True
        ):
            arrays |= {f"{head}/kernel": 2 * half, f"{head}/bias": given[BIAS]}
    if config.norm_before_blocks:  # its embedding then has no bias
        others, patches = np.vsplit(given["positions"], [config.extra_tokens])
        arrays["positions"] = np.vstack([others, patches + given["embedding/bias"]])
    for name in {"cls", "registers", "positions", "pool/probe"} & arrays.keys():
        arrays[name] = np.array(arrays[name], ndmin=3)
    tensors = as_tensors(arrays, _modules(config))
    if config.norm_before_blocks:
        del tensors["patch_embed.proj.bias"]
    for module in (f"blocks.{n}.attn." for n in range(config.depth) if config.rotary_base):
        query, _, value = np.split(tensors.pop(f"{module}qkv.bias"), 3)
        tensors |= {f"{module}q_bias": query, f"{module}v_bias": value}
    return tensors
