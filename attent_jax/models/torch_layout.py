"""What Hugging Face and timm checkpoints share: safetensors files and PyTorch's axis order."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from attent_jax.core.errors import reading
from attent_jax.models.checkpoint import Arrays, unsupported

SHARD_INDEX = "model.safetensors.index.json"


def read_json(path: Path) -> dict[str, Any]:
    with reading(path, "repair it, or download the model again"):
        return dict(json.loads(path.read_bytes()))


def read_tensors(path: Path) -> Arrays:
    """One safetensors file, or all the shards that an index names."""
    if path.name != SHARD_INDEX:
        return load_file(path)
    shards = sorted(set(read_json(path)["weight_map"].values()))
    return {name: a for shard in shards for name, a in load_file(path.parent / shard).items()}


def for_each_block(modules: Mapping[str, str], prefix: str, depth: int) -> dict[str, str]:
    return {
        f"{prefix}{index}.{theirs}": f"block_{index}/{ours}"
        for index in range(depth)
        for theirs, ours in modules.items()
    }


def take_modules(tensors: Arrays, modules: Mapping[str, str], heads: int) -> Arrays:
    """Moves those of `modules` that are present out of `tensors`, into the canonical layout."""
    arrays = {}
    for theirs, ours in modules.items():
        weight = tensors.pop(f"{theirs}.weight", None)
        if weight is None:
            continue
        is_projection = ours.endswith(("/query", "/key", "/value"))
        if is_projection:  # only these may be built without a bias
            tensors.setdefault(f"{theirs}.bias", np.zeros(len(weight), np.float32))
        bias = tensors.pop(f"{theirs}.bias")
        if weight.ndim == 1:
            arrays[f"{ours}/scale"] = weight
        elif weight.ndim == 4:
            arrays[f"{ours}/kernel"] = weight.transpose(2, 3, 1, 0)
        elif is_projection:
            arrays[f"{ours}/kernel"] = weight.T.reshape(weight.shape[1], heads, -1)
            bias = bias.reshape(heads, -1)
        elif ours.endswith("/out"):
            arrays[f"{ours}/kernel"] = weight.T.reshape(heads, -1, len(weight))
        else:
            arrays[f"{ours}/kernel"] = weight.T
        arrays[f"{ours}/bias"] = bias
    return arrays


def refuse_oblong(source: Path, image_size: int | list[int]) -> None:
    """Its patches may happen to number a square, so the arrays would not tell."""
    if np.ptp(image_size):
        raise unsupported(source, f"the oblong input size {image_size}")


def per_channel(values: Any) -> tuple[float, ...]:
    return tuple(np.broadcast_to(np.asarray(values, float), 3).tolist())
