"""Saving a ViT as transformers does, where that library has a classifier of its shape."""

from pathlib import Path
from typing import Any

import numpy as np

from attent_jax.core.storage import write_json
from attent_jax.models.checkpoint import Arrays, Checkpoint
from attent_jax.models.formats import huggingface_families as families
from attent_jax.models.formats.huggingface_families import FAMILIES, Family
from attent_jax.models.formats.image_processors import PROCESSOR_FILE, ROUNDS_TO_EVEN, processor_for
from attent_jax.models.formats.torch_layout import as_tensors, write_tensors
from attent_jax.models.heads.catalogue import head_of
from attent_jax.models.heads.reading import MULTI_LABEL
from attent_jax.models.vit.config import ViTConfig

FILES = ("model.safetensors", "config.json", PROCESSOR_FILE)


def model_type_of(config: ViTConfig, family: str) -> str | None:
    """Returns the model type that has this backbone and a classifier, whatever that pools."""
    if config.rotary_base or config.stem_width:
        return None
    if config.layer_scale:
        fits = config.class_token and not config.norm_before_blocks and _mlp_ratio(config)
        return ("dinov2_with_registers" if config.registers else "dinov2") if fits else None
    if not config.class_token:
        return "siglip" if family == "SigLIP" and not config.registers else None
    by_parts = {(False, 0): "vit", (False, 1): "deit", (True, 0): "clip"}
    return None if config.swiglu else by_parts.get((config.norm_before_blocks, config.registers))


def _mlp_ratio(config: ViTConfig) -> int | None:
    """Returns the whole number from which transformers' DINOv2 derives this MLP's width."""

    def width_at(ratio: int) -> int:
        width = ratio * config.width
        return (2 * width // 3 + 7) // 8 * 8 if config.swiglu else width

    return next((ratio for ratio in range(1, 17) if width_at(ratio) == config.mlp_width), None)


def is_writable(checkpoint: Checkpoint) -> bool:
    config = checkpoint.config
    if not isinstance(config, ViTConfig) or checkpoint.resize.border:  # no processor pads as timm
        return False
    model_type = model_type_of(config, checkpoint.family)
    if not model_type or config.pre_logits_width or config.projection_width or config.unit_features:
        return False
    others = {"DeiT": ("two_tokens",), "DINOv2": ("token", "mean")}
    theirs = FAMILIES[model_type]
    return config.pooling in (theirs.classified, *others.get(theirs.name, ()))


def write_huggingface(checkpoint: Checkpoint, folder: Path) -> None:
    config = checkpoint.config
    assert isinstance(config, ViTConfig) and is_writable(checkpoint)
    model_type = str(model_type_of(config, checkpoint.family))
    family = FAMILIES[model_type]
    if config.swiglu:
        family = family._replace(in_block=families.DINOV2_SWIGLU)
    tensors = _tensors(config, {x: np.asarray(w) for x, w in checkpoint.weights.items()}, family)
    write_tensors(folder / FILES[0], tensors)

    names = checkpoint.class_names or [f"LABEL_{index}" for index in range(config.classes)]
    backbone = _backbone_config(config, family)
    architecture = {
        "model_type": model_type,
        "architectures": [f"{family.classifier}{'WithTeacher' * (config.pooling == 'two_tokens')}"],
        **({"vision_config": backbone} if family.prefix == "vision_model." else backbone),
        "id2label": dict(enumerate(names)),
        "label2id": {name: index for index, name in enumerate(names)},
    }
    architecture |= {"problem_type": MULTI_LABEL} if head_of(checkpoint).is_multi_label else {}
    write_json(folder / FILES[1], architecture)
    processor = {
        **processor_for(checkpoint.resize, config.image_size, family.processor),
        "image_mean": config.pixel_mean,
        "image_std": config.pixel_std,
    }
    # A model from timm keeps timm's crop, so that it can go back there with its new head.
    can_go_back = config.pooling not in ("token_and_mean", "mean_without_norm")
    if can_go_back and processor["do_center_crop"] and not checkpoint.resize.rounds_down:
        processor[ROUNDS_TO_EVEN] = True
    write_json(folder / FILES[2], processor)


def _backbone_config(config: ViTConfig, family: Family) -> dict[str, Any]:
    sizes = {
        "image_size": config.image_size,
        "patch_size": config.patch_size,
        "hidden_size": config.width,
        "num_hidden_layers": config.depth,
        "num_attention_heads": config.heads,
        "hidden_act": {ours: theirs for theirs, ours in families.GELUS.items()}[config.gelu],
        "layer_norm_eps": config.norm_epsilon,
    }
    if family.name == "DINOv2":
        sizes |= {"mlp_ratio": _mlp_ratio(config), "use_swiglu_ffn": config.swiglu}
        return sizes | ({"num_register_tokens": config.registers} if config.registers else {})
    sizes["intermediate_size"] = config.mlp_width
    return sizes | ({"vision_use_head": False} if family.name == "SigLIP" else {})


def _tensors(config: ViTConfig, arrays: Arrays, family: Family) -> Arrays:
    """Rearranges the arrays where transformers computes the same in another way."""
    kernel, bias, positions = (arrays[x] for x in ("head/kernel", "head/bias", "positions"))
    heads = {"classifier": "head"}
    if family.name == "DINOv2":
        halves = {"token": (0, config.width), "mean": (config.width, 0)}
        arrays["head/kernel"] = np.pad(kernel, [halves.get(config.pooling, (0, 0)), (0, 0)])
        if config.registers:  # which have no positions there
            places = np.s_[1 : config.extra_tokens]
            arrays["registers"] = arrays["registers"] + positions[places]
            arrays["positions"] = np.delete(positions, places, axis=0)
    elif config.pooling == "two_tokens":
        heads = families.DISTILLED_HEADS
        for ours, half in zip(heads.values(), np.vsplit(kernel, 2), strict=True):
            arrays |= {f"{ours}/kernel": 2 * half, f"{ours}/bias": bias}
    elif family.name == "CLIP":  # whose embedding has no bias
        arrays["positions"] = np.vstack([positions[:1], positions[1:] + arrays["embedding/bias"]])
    if family.prefix != "vision_model.":
        for name in {"cls", "registers", "positions"} & arrays.keys():
            arrays[name] = np.array(arrays[name], ndmin=3)

    modules = {x: ours for x, ours in family.modules(config.depth).items() if ours != "head"}
    backbone = as_tensors(arrays, modules)
    if family.name == "CLIP":
        del backbone["embeddings.patch_embedding.bias"]
    if family.name == "DINOv2":
        backbone["embeddings.mask_token"] = np.zeros((1, config.width), np.float32)
    return {family.prefix + name: x for name, x in backbone.items()} | as_tensors(arrays, heads)
