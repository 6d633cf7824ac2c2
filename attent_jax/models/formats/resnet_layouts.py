"""ResNets as timm, torchvision and transformers name their arrays."""

import re
from collections.abc import Mapping
from itertools import count, takewhile
from typing import Any

from attent_jax.models.checkpoint import (
    Arrays,
    Checkpoint,
    checked,
    refuse_leftovers,
    shape_of,
    take_colour,
)
from attent_jax.models.resnet import ResNetConfig, resnet_shapes

_NORM_LEAVES = {"weight": "scale", "bias": "bias"}
_NORM_LEAVES |= {"running_mean": "mean", "running_var": "variance"}
# The pattern of a module's name → what it is a part of.
TIMM = {
    r"(conv|bn)1": "stem",
    r"layer(?P<stage>\d+)\.(?P<block>\d+)\.(conv|bn)(?P<unit>\d)": "unit",
    r"layer(?P<stage>\d+)\.(?P<block>\d+)\.downsample\.[01]": "shortcut",
    r"fc": "head",
}
_BLOCK = r"(resnet\.)?encoder\.stages\.(?P<stage>\d+)\.layers\.(?P<block>\d+)"
HUGGING_FACE = {
    r"(resnet\.)?embedder\.embedder\.(convolution|normalization)": "stem",
    rf"{_BLOCK}\.layer\.(?P<unit>\d)\.(convolution|normalization)": "unit",
    rf"{_BLOCK}\.shortcut\.(convolution|normalization)": "shortcut",
    r"classifier\.1": "head",
}


def _unit_of(module: str, layout: Mapping[str, str]) -> str | None:
    first = int(layout is TIMM)  # timm counts stages and units from 1
    for pattern, kind in layout.items():
        if match := re.fullmatch(pattern, module):
            if kind in ("stem", "head"):
                return kind
            block = f"stage_{int(match['stage']) - first}/block_{match['block']}"
            return f"{block}/" + (f"unit_{int(match['unit']) - first}" if kind == "unit" else kind)
    return None


def assemble_resnet(
    source: object,
    format: str,
    tensors: Arrays,
    layout: Mapping[str, str],
    settings: Mapping[str, Any],
    **details: Any,
) -> Checkpoint:
    """Returns a ResNet whose architecture comes from the tensors' shapes, and from `settings`."""
    arrays, leftovers = {}, []
    for name, tensor in tensors.items():
        module, _, leaf = name.rpartition(".")
        unit = _unit_of(module, layout)
        if leaf == "num_batches_tracked":
            continue
        if unit is None or leaf not in _NORM_LEAVES:
            leftovers.append(name)
        elif unit == "head":
            # After average pooling, a 1×1 convolution is a linear layer.
            tensor = tensor[..., 0, 0] if tensor.shape[2:] == (1, 1) else tensor
            arrays["head/kernel" if leaf == "weight" else "head/bias"] = tensor.T
        elif tensor.ndim == 4:
            arrays[f"{unit}/kernel"] = tensor.transpose(2, 3, 1, 0)
        else:
            arrays[f"{unit}/norm/{_NORM_LEAVES[leaf]}"] = tensor
    refuse_leftovers(source, leftovers)
    take_colour(source, arrays, "stem/kernel", settings)

    def how_many(pattern: str) -> int:
        return len(list(takewhile(lambda n: f"{pattern.format(n)}/kernel" in arrays, count())))

    def width(unit: str) -> int:
        return shape_of(source, arrays, f"{unit}/kernel", 4)[-1]

    def widths(unit: int) -> tuple[int, ...]:
        return tuple(width(f"stage_{n}/block_0/unit_{unit}") for n in stages or [0])

    stages, units = range(how_many("stage_{}/block_0/unit_0")), how_many("stage_0/block_0/unit_{}")
    config = ResNetConfig(
        stem_width=width("stem"),
        depths=tuple(how_many(f"stage_{n}/block_{{}}/unit_0") for n in stages),
        widths=widths(units - 1),
        bottlenecks=widths(0) if units == 3 else None,
        classes=shape_of(source, arrays, "head/bias", 1)[0],
        **settings,
    )
    return checked(
        source, format, config, arrays, resnet_shapes(config), family="ResNet", **details
    )
