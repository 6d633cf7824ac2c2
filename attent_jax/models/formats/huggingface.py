"""ViTs and ResNets saved by Hugging Face transformers."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from attent_jax.core.resize import Resize
from attent_jax.core.schemas import Count, Positive, schema
from attent_jax.models import checkpoint as canonical
from attent_jax.models.checkpoint import Arrays, Checkpoint, damaged, unsupported
from attent_jax.models.formats import dpt, torch_layout
from attent_jax.models.formats import huggingface_families as families
from attent_jax.models.formats import image_processors as processors
from attent_jax.models.formats.assumptions import Assumed
from attent_jax.models.formats.huggingface_families import FAMILIES, Family
from attent_jax.models.formats.lora import Lora, merged
from attent_jax.models.formats.resnet_layouts import HUGGING_FACE, assemble_resnet
from attent_jax.models.formats.torch_layout import read_config, take_modules
from attent_jax.models.formats.wrapped_names import unwrapped
from attent_jax.models.heads.catalogue import SIMILARITIES, SOFTMAX
from attent_jax.models.text_tower import TextEncoder, TextTower
from attent_jax.models.vit.config import ViTConfig

_TOWER = {
    "hidden_act": str,
    "num_hidden_layers": Count,
    "num_attention_heads": Count,
    "image_size": Count | list[Count],
    "layer_norm_eps": float,
    "pad_token_id": int | None,
}
_CONFIG = schema(
    **_TOWER,
    **dict.fromkeys(["vision_config", "text_config"], schema(**_TOWER) | None),
    rope_theta=Positive,
    backbone_out_indices=list[int] | None,
    backbone_config=dict | None,
    id2label=dict | None,
    problem_type=str | None,
)
_GELUS = families.GELUS | dict.fromkeys(["gelu_new", "gelu_fast"], "tanh")
_USUAL_RESNET: dict[str, Any] = {"hidden_act": "relu"}
_USUAL_RESNET |= dict.fromkeys(["downsample_in_first_stage", "downsample_in_bottleneck"], False)
_RESNETS_PROCESSOR = processors.IMAGENET | {"image_processor_type": "ConvNextImageProcessor"}
_RESNETS_PROCESSOR |= {"size": 224}
_TEXT = {
    "text_model.embeddings.token_embedding.weight": "words",
    "text_model.embeddings.position_embedding.weight": "positions",
    "text_model.final_layer_norm": "final_norm",
    "text_model.head": "projection",
    "text_projection": "projection",
    "logit_scale": "log_scale",
    "logit_bias": "logit_bias",
}


def read_huggingface(weights_file: Path, assumed: Assumed, lora: Lora | None = None) -> Checkpoint:
    """Reads the weights with the files beside them. An adapter's own files come first."""
    folder, config_file = weights_file.parent, weights_file.with_name("config.json")
    folders, model_type = [folder], read_config(config_file)["model_type"]
    if model_type in families.HIERARCHICAL:
        raise unsupported(folder, f"the model type {model_type!r}, a hierarchical model")
    if model_type not in (*FAMILIES, "resnet"):
        raise unsupported(folder, f"the model type {model_type!r}")
    whole = read_config(config_file, _CONFIG)
    if model_type == "dpt":
        dpt.check_dpt(folder, whole)
    stored = unwrapped(folder, torch_layout.read_tensors(weights_file))
    if lora is not None:
        folders.insert(0, lora.file.parent)
        stored, whole = _with_lora(stored, whole, lora)
    if model_type == "resnet":
        return _read_resnet(folders, stored, whole, assumed)
    family = FAMILIES[model_type]
    config = family.config | (_tower_config(whole, "vision") if "vision_config" in whole else whole)
    torch_layout.refuse_oblong(folder, config["image_size"])
    side = int(np.max(config["image_size"]))

    stored = torch_layout.with_fused_modules_named(stored)
    tensors = {name.removeprefix(family.prefix): stored.pop(name) for name in list(stored)}
    unused = [name for name in tensors if name.startswith(family.unused)]
    tensors = {name: x for name, x in tensors.items() if name not in unused}
    arrays = _take_vision_tower(folder, tensors, family, config)
    text_tower = _take_text_tower(folder, tensors, family, whole)
    decoder, settings = (
        dpt.take_decoder(folder, tensors, config) if family == families.DPT else ({}, {})
    )
    canonical.refuse_leftovers(folder, tensors)

    settings |= _block_settings(folder, config, arrays)
    if family == families.DINOV3:
        settings |= {"rotary_base": config["rope_theta"], "image_size": side}
    if "distillation_head/kernel" in arrays:
        torch_layout.join_distilled_heads(folder, arrays)
        settings["pooling"] = "two_tokens"
    elif "head/kernel" in arrays:
        settings["pooling"] = family.classified
        unused += ["the attention pooling"] * ("pool/probe" in arrays)
        arrays = {name: x for name, x in arrays.items() if not name.startswith("pool/")}
    elif family == families.SIGLIP:
        settings["pooling"] = "attention" if "pool/probe" in arrays else "mean"

    processor = processors.read_processor(folders, family.processor, side, assumed)
    processor_size, resize = processors.resize_of(processor, assumed.get("crop"))
    if decoder:  # which sees whole frames
        resize = Resize(squash=True, interpolation=resize.interpolation)
    return canonical.assemble(
        folder,
        "Hugging Face",
        arrays | decoder,
        settings | processors.normalisation_of(folder, processor),
        class_names=_class_names(whole),
        resize=resize,
        problem_type=whole.get("problem_type"),
        processor_size=processor_size,
        family=family.name,
        position_interpolation=family.interpolation,
        unused=tuple(unused),
        text_tower=text_tower,
    )


def _with_lora(base: Arrays, whole: dict[str, Any], lora: Lora) -> tuple[Arrays, dict[str, Any]]:
    """Returns the merged arrays, and the config with the names of the adapter's classes."""
    family = FAMILIES.get(whole["model_type"])
    depth = sum(name.endswith(".weight") for name in base)  # more than there are blocks
    spellings = family.modules_in_any_spelling(depth) if family else {}

    def module_of(name: str) -> str:
        name = name.removeprefix(family.prefix if family else "resnet.")
        return spellings.get(name, name)

    tensors = merged(base, lora, module_of)
    if (own := lora.file.with_name("config.json")).exists():
        named = read_config(own, _CONFIG)
        return tensors, whole | {name: named.get(name) for name in ("id2label", "problem_type")}
    heads = [name for name in tensors if re.fullmatch(r"classifier(\.1)?\.bias", name)]
    is_new = any(len(tensors[name]) != len(whole.get("id2label") or ()) for name in heads)
    return tensors, whole | ({"id2label": None} if is_new else {})


def _tower_config(whole: dict[str, Any], tower: str) -> dict[str, Any]:
    """Older files also have a `_dict`, which wins."""
    return (whole.get(f"{tower}_config") or {}) | (whole.get(f"{tower}_config_dict") or {})


def _take_vision_tower(
    folder: Path, tensors: Arrays, family: Family, config: dict[str, Any]
) -> Arrays:
    depth = config["num_hidden_layers"]
    modules = family.modules_in_any_spelling(depth)
    if family.name == "DINOv2":
        modules |= family._replace(in_block=families.DINOV2_SWIGLU).modules(depth)
    modules |= families.DISTILLED_HEADS if family == families.DEIT else {}
    optional = {
        ("embedding", "projection"): family == families.CLIP,
        ("/out",): config.get("proj_bias") is False,
        ("mlp_gate", "mlp_in", "mlp_out"): config.get("mlp_bias") is False,
    }
    unbiased = tuple(name for names, is_so in optional.items() if is_so for name in names)
    if not tensors.get("embeddings.register_tokens", np.ones(1)).size:
        del tensors["embeddings.register_tokens"]
    arrays = take_modules(folder, tensors, modules, config["num_attention_heads"], unbiased)
    if f"block_{depth - 1}/mlp_out/bias" not in arrays:
        raise damaged(folder, f"it has fewer than the {depth} blocks of its config.json")
    if family.name == "DINOv2" and "registers" in arrays:  # they join after the positions
        canonical.shape_of(folder, arrays, "positions", 2)
        places = [1] * len(arrays["registers"])
        arrays["positions"] = np.insert(arrays["positions"], places, 0, axis=0)
    return arrays


def _block_settings(folder: Path, config: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    activation, settings = config["hidden_act"], {"norm_epsilon": config["layer_norm_eps"]}
    if "block_0/mlp_gate/kernel" not in arrays:
        if activation in _GELUS:
            return settings | {"gelu": _GELUS[activation]}
    elif activation in ("silu", "swish") or config.get("use_swiglu_ffn"):
        return settings
    raise unsupported(folder, f"the activation {activation!r}")


def _take_text_tower(
    folder: Path, tensors: Arrays, family: Family, whole: dict[str, Any]
) -> TextTower | None:
    if family not in (families.CLIP, families.SIGLIP) or "logit_scale" not in tensors:
        return None
    is_clip = family == families.CLIP
    config = family.config | ({"num_attention_heads": 8} if is_clip else {})
    config |= _tower_config(whole, "text")
    depth, heads = config["num_hidden_layers"], config["num_attention_heads"]
    blocks = torch_layout.for_each_block(families.TOWER_BLOCK, "text_model.encoder.layers.", depth)
    tensors.pop("text_model.embeddings.position_ids", None)  # 0, 1, 2, …
    arrays = take_modules(folder, tensors, _TEXT | blocks, heads, ("projection",) * is_clip)
    vocabulary, width = canonical.shape_of(folder, arrays, "words", 2)
    sizes = ViTConfig(
        width=width,
        depth=depth,
        heads=heads,
        mlp_width=canonical.shape_of(folder, arrays, "block_0/mlp_in/bias", 1)[0],
        projection_width=canonical.shape_of(folder, arrays, "projection/bias", 1)[0],
        **_block_settings(folder, config, arrays),
    )
    length = canonical.shape_of(folder, arrays, "positions", 2)[0]
    bias = 0.0 if is_clip else float(canonical.take(folder, arrays, "logit_bias")[0])
    head, padding = SOFTMAX if is_clip else SIMILARITIES, config.get("pad_token_id")
    encoder = TextEncoder(sizes, vocabulary, length, is_causal=is_clip)
    return TextTower(encoder, arrays, bias, head, folder, 1 if padding is None else padding)


def _read_resnet(
    folders: Sequence[Path], tensors: Arrays, config: dict[str, Any], assumed: Assumed
) -> Checkpoint:
    folder = folders[-1]
    for name, usual in _USUAL_RESNET.items():  # none of these shows in the arrays
        if config.get(name, usual) != usual:
            raise unsupported(folder, f"{name} {config[name]!r}")
    processor = processors.read_processor(folders, _RESNETS_PROCESSOR, 224, assumed)
    size, resize = processors.resize_of(processor, assumed.get("crop"))
    return assemble_resnet(
        folder,
        "Hugging Face",
        tensors,
        HUGGING_FACE,
        {"image_size": size[0] if size else 224} | processors.normalisation_of(folder, processor),
        class_names=_class_names(config),
        resize=resize,
        problem_type=config.get("problem_type"),
    )


def _class_names(config: dict[str, Any]) -> tuple[str, ...] | None:
    labels = config.get("id2label")
    return tuple(str(labels[str(index)]) for index in range(len(labels))) if labels else None
