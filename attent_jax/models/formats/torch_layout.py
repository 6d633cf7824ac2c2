"""What PyTorch's libraries share: safetensors files and PyTorch's axis order."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save

from attent_jax.core.errors import InputError, reading
from attent_jax.core.schemas import read_json, schema
from attent_jax.models.checkpoint import FIX, Arrays, damaged, take, unsupported

SHARD_INDEX = "model.safetensors.index.json"
QKV = "attention/query attention/key attention/value"
_PROJECTIONS = ("/query", "/key", "/value")
_TABLES = ("positions", "registers", "words")

Channels = float | list[float]
Names = tuple[str, ...]


def read_config(path: Path, kind: Any = dict) -> dict[str, Any]:
    return read_json(path, "repair it, or download the model again", kind)


def shards_in(index: Path) -> list[str]:
    return sorted(set(read_config(index, schema(weight_map=dict[str, str]))["weight_map"].values()))


def read_tensors(path: Path) -> Arrays:
    """Reads one safetensors file, or all the shards that an index names."""
    tensors: Arrays = {}
    for name in shards_in(path) if path.name == SHARD_INDEX else [path.name]:
        with reading(path.parent / name, FIX):
            tensors |= load_file(path.parent / name)
    return tensors


def write_tensors(path: Path, tensors: Arrays) -> None:
    contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    # Not `save_file`, whose failure on a full disk is no OSError.
    path.write_bytes(save(contiguous, metadata={"format": "pt"}))


def for_each_block(modules: Mapping[str, str], prefix: str, depth: int) -> dict[str, str]:
    return {
        f"{prefix}{index}.{theirs}": " ".join(f"block_{index}/{part}" for part in ours.split())
        for index in range(depth)
        for theirs, ours in modules.items()
    }


def take_modules(
    source: Path, tensors: Arrays, modules: Mapping[str, str], heads: int, unbiased: Names = ()
) -> Arrays:
    """Moves those of `modules` that are present out of `tensors`, into the canonical layout.

    Args:
        modules: Our name for each of theirs. One that fuses several has them all, with spaces.
        unbiased: The endings of our modules that may have no bias, beside the query, key and value.
    """
    arrays: Arrays = {}
    for theirs, ours in modules.items():
        if theirs in tensors:  # a bare array, such as a token
            taken = {ours: _without_batch_axes(ours, take(source, tensors, theirs))}
        elif f"{theirs}.weight" in tensors:
            taken = _take_module(source, tensors, theirs, ours.split(), heads, unbiased)
        else:
            continue
        if twice := taken.keys() & arrays.keys():
            raise unsupported(source, f"{theirs} beside another array for {min(twice)}")
        arrays |= taken
    return arrays


def _without_batch_axes(ours: str, array: np.ndarray) -> np.ndarray:
    if ours in _TABLES:
        return array.reshape(-1, *array.shape[-1:])
    return array.ravel()


def _take_module(
    source: Path, tensors: Arrays, theirs: str, parts: list[str], heads: int, unbiased: Names
) -> Arrays:
    is_convolution = parts[0] == "embedding" or parts[0].startswith("stem/")
    axes = 1 if parts[0].endswith("norm") else 4 if is_convolution else 2
    if parts[0] == "head" and (shape := tensors[f"{theirs}.weight"].shape)[2:] == (1, 1):
        raise InputError(
            f"the head of {source} is a 1×1 convolution, which may be meant for each patch: if it "
            f"classifies the pooled features, save {theirs}.weight with the shape {shape[:2]}"
        )
    weight = take(source, tensors, f"{theirs}.weight", axes)
    if axes == 4 and parts[0] != "embedding":
        return {f"{parts[0]}/kernel": weight.transpose(2, 3, 1, 0)}
    if parts[0].endswith((*_PROJECTIONS, *unbiased)):
        tensors.setdefault(f"{theirs}.bias", np.zeros(len(weight), np.float32))
    bias, arrays = take(source, tensors, f"{theirs}.bias", 1), {}
    pieces = (np.array_split(fused, len(parts)) for fused in (weight, bias))
    for ours, weight, bias in zip(parts, *pieces, strict=True):
        sides = weight.shape + bias.shape
        if "/attention/" in ours and any(side % heads or not side for side in sides):
            raise damaged(source, f"{heads} heads do not divide {theirs}")
        if weight.ndim == 1:
            arrays[f"{ours}/scale"] = weight
        elif weight.ndim == 4:
            arrays[f"{ours}/kernel"] = weight.transpose(2, 3, 1, 0)
        elif ours.endswith(_PROJECTIONS):
            arrays[f"{ours}/kernel"] = weight.T.reshape(weight.shape[1], heads, -1)
            bias = bias.reshape(heads, -1)
        elif ours.endswith("/out"):
            arrays[f"{ours}/kernel"] = weight.T.reshape(heads, -1, len(weight))
        else:
            arrays[f"{ours}/kernel"] = weight.T
        arrays[f"{ours}/bias"] = bias
    return arrays


def as_tensors(arrays: Arrays, modules: Mapping[str, str]) -> Arrays:
    """Undoes `take_modules`, but leaves bare arrays in their canonical shapes."""

    def weight(ours: str) -> np.ndarray:
        if ours.endswith("norm"):
            return arrays[f"{ours}/scale"]
        if ours == "embedding":
            return arrays["embedding/kernel"].transpose(3, 2, 0, 1)
        return arrays[f"{ours}/kernel"].reshape(-1, arrays[f"{ours}/bias"].size).T

    tensors = {theirs: arrays[ours] for theirs, ours in modules.items() if ours in arrays}
    for theirs, parts in ((theirs, ours.split()) for theirs, ours in modules.items()):
        if f"{parts[0]}/bias" in arrays:
            tensors[f"{theirs}.weight"] = np.concatenate([weight(part) for part in parts])
            tensors[f"{theirs}.bias"] = np.hstack([arrays[f"{x}/bias"].ravel() for x in parts])
    return tensors


def with_fused_modules_named(tensors: Arrays) -> Arrays:
    """Names the fused projection of PyTorch's MultiheadAttention as if it were a module."""
    return {name.replace("in_proj_", "in_proj."): tensor for name, tensor in tensors.items()}


def join_distilled_heads(source: Path, arrays: Arrays) -> None:
    """Makes one head on both tokens of DeiT's two, whose logits it averages."""
    first, second = (
        [take(source, arrays, f"{head}/{leaf}") for leaf in ("kernel", "bias")]
        for head in ("head", "distillation_head")
    )
    if [x.shape for x in first] != [x.shape for x in second]:
        raise damaged(source, "its two heads differ in shape")
    arrays["head/kernel"] = np.vstack([first[0], second[0]]).astype(np.float32) / 2
    arrays["head/bias"] = np.add(first[1], second[1], dtype=np.float32) / 2


def refuse_oblong(source: Path, image_size: int | list[int]) -> None:
    """Refuses an oblong input. Its patches may number a square, so the arrays would not tell."""
    if not np.size(image_size):
        raise unsupported(source, "an empty input size")
    if len(np.unique(image_size)) > 1:
        raise unsupported(source, f"the oblong input size {image_size}")


def per_channel(source: Path, values: float | list[float]) -> tuple[float, ...]:
    if np.size(values) not in (1, 3):
        raise unsupported(source, f"a normalisation of {np.size(values)} channels")
    return tuple(np.broadcast_to(np.asarray(values, float), 3).tolist())
