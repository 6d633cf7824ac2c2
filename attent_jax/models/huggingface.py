"""ViTs and ResNets saved by Hugging Face transformers."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from attent_jax.core.resize import Resize
from attent_jax.models.checkpoint import Checkpoint, assemble, refuse_leftovers, unsupported
from attent_jax.models.resnet_layouts import HUGGING_FACE, assemble_resnet
from attent_jax.models.torch_layout import (
    for_each_block,
    per_channel,
    read_json,
    read_tensors,
    refuse_oblong,
    take_modules,
)

log = logging.getLogger(__name__)

_GELUS = {"gelu": "exact", "gelu_new": "tanh", "gelu_fast": "tanh", "gelu_pytorch_tanh": "tanh"}
_USUAL_RESNET = {
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}
TOP_LEVEL = {
    "embeddings.patch_embeddings.projection": "embedding",
    "layernorm": "final_norm",
    "classifier": "head",
}
_NORMS = {"layernorm_before": "attention_norm", "layernorm_after": "mlp_norm"}
IN_BLOCK = _NORMS | {
    "attention.attention.query": "attention/query",
    "attention.attention.key": "attention/key",
    "attention.attention.value": "attention/value",
    "attention.output.dense": "attention/out",
    "intermediate.dense": "mlp_in",
    "output.dense": "mlp_out",
}
# The names that transformers 5 uses in memory, and so in a saved `state_dict()`.
_IN_RENAMED_BLOCK = _NORMS | {
    "attention.q_proj": "attention/query",
    "attention.k_proj": "attention/key",
    "attention.v_proj": "attention/value",
    "attention.o_proj": "attention/out",
    "mlp.fc1": "mlp_in",
    "mlp.fc2": "mlp_out",
}


def read_huggingface(weights_file: Path, config: dict[str, Any]) -> Checkpoint:
    folder = weights_file.parent
    if config["model_type"] == "resnet":
        return _read_resnet(weights_file, config)
    if config["model_type"] != "vit":
        raise unsupported(folder, f"the model type {config['model_type']!r}")
    activation = config.get("hidden_act", "gelu")
    if activation not in _GELUS:
        raise unsupported(folder, f"the activation {activation!r}")

    tensors = {
        name.removeprefix("vit."): tensor
        for name, tensor in read_tensors(weights_file).items()
        if "pooler." not in name and "mask_token" not in name  # classification reads neither
    }
    depth = config.get("num_hidden_layers", 12)
    modules = (
        TOP_LEVEL
        | for_each_block(IN_BLOCK, "encoder.layer.", depth)
        | for_each_block(_IN_RENAMED_BLOCK, "layers.", depth)
    )
    arrays = take_modules(tensors, modules, config.get("num_attention_heads", 12))
    arrays["cls"] = tensors.pop("embeddings.cls_token").ravel()
    arrays["positions"] = tensors.pop("embeddings.position_embeddings")[0]
    refuse_leftovers(folder, tensors)
    refuse_oblong(folder, config.get("image_size", 224))
    if f"block_{depth - 1}/mlp_out/bias" not in arrays:
        raise ValueError(f"it has fewer than the {depth} blocks of its config.json")

    processor = _read_processor(folder)
    settings = {"gelu": _GELUS[activation], "norm_epsilon": config.get("layer_norm_eps", 1e-12)}
    return assemble(
        folder,
        "Hugging Face",
        arrays,
        settings | _normalisation(processor),
        class_names=_class_names(config),
        resize=_resize(processor),
    )


def _read_resnet(weights_file: Path, config: dict[str, Any]) -> Checkpoint:
    folder = weights_file.parent
    for name, usual in _USUAL_RESNET.items():  # none of these shows in the arrays
        if config.get(name, usual) != usual:
            raise unsupported(folder, f"{name} {config[name]!r}")
    processor = _read_processor(folder)
    size = _side(processor.get("size", 224))
    resize = Resize(processor.get("crop_pct") or 224 / 256, False, _interpolation(processor))
    return assemble_resnet(
        folder,
        "Hugging Face",
        read_tensors(weights_file),
        HUGGING_FACE,
        {"image_size": size} | _normalisation(processor),
        class_names=_class_names(config),
        resize=resize,
    )


def _class_names(config: dict[str, Any]) -> tuple[str, ...] | None:
    labels = config.get("id2label")
    return tuple(str(labels[str(index)]) for index in range(len(labels))) if labels else None


def _read_processor(folder: Path) -> dict[str, Any]:
    path = folder / "preprocessor_config.json"
    if path.exists():
        return read_json(path)
    log.warning(
        "%s has no %s, so pixels are normalised with the default mean and deviation of 0.5; "
        "if the model was trained otherwise, save its image processor there",
        folder,
        path.name,
    )
    return {}


def _normalisation(processor: dict[str, Any]) -> dict[str, tuple[float, ...]]:
    normalises = processor.get("do_normalize", True)
    mean = np.array(processor.get("image_mean", 0.5) if normalises else 0.0)
    std = np.array(processor.get("image_std", 0.5) if normalises else 1.0)
    factor = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    white = round(255 * factor, 9)  # ours are for pixels whose white is 1
    return {"pixel_mean": per_channel(mean / white), "pixel_std": per_channel(std / white)}


def _side(size: int | dict[str, int]) -> int:
    return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]


def _interpolation(processor: dict[str, Any]) -> str:
    return Image.Resampling(processor.get("resample", 2)).name.lower()


def _resize(processor: dict[str, Any]) -> Resize:
    size = processor.get("size", 224)
    crop = processor["crop_size"] if processor.get("do_center_crop") else size
    return Resize(
        crop_fraction=min(_side(crop) / _side(size), 1),
        squash=isinstance(size, int) or not size.get("shortest_edge"),
        interpolation=_interpolation(processor),
    )
