"""ViTs and ResNets saved by timm, as safetensors."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from attent_jax.core.errors import InputError
from attent_jax.core.resize import Resize
from attent_jax.core.schemas import Count, Positive, schema
from attent_jax.models import checkpoint as canonical
from attent_jax.models.checkpoint import Arrays, Checkpoint, is_square, unsupported
from attent_jax.models.formats import torch_layout
from attent_jax.models.formats.assumptions import Assumed, require
from attent_jax.models.formats.lora import Lora, merged
from attent_jax.models.formats.resnet_layouts import TIMM, assemble_resnet
from attent_jax.models.formats.timm_architectures import (
    Architecture,
    architecture_named,
    usual_heads,
)
from attent_jax.models.formats.torch_layout import QKV, Channels, per_channel
from attent_jax.models.resnet import ResNetConfig
from attent_jax.models.vit.positions import with_extra_positions

# These are read below, show in the arrays, or matter only in training.
_UNDERSTOOD_ARGUMENTS = (
    "num_heads|global_pool|act_layer|img_size|patch_size|in_chans|num_classes|embed_dim|depth"
    r"|mlp_ratio|qkv_bias|class_token|no_embed_class|fc_norm|dynamic_img_size|weight_init|\w*drop\w*"
    "|init_values|pre_norm|(num_)?reg_tokens|use_fc_norm|swiglu_mlp|swiglu_align_to"
)
_UNDERSTOOD_RESNET_ARGUMENTS = r"num_classes|in_chans|layers|channels|global_pool|drop\w*"
_DATA = {"mean": Channels, "std": Channels, "crop_pct": Positive, "input_size": list[Count]}
_ARGUMENTS = schema(num_heads=Count | None, act_layer=str | None, img_size=Count | list[Count])
CONFIG = schema(
    architecture=str,
    num_heads=Count,
    model_args=_ARGUMENTS,
    pretrained_cfg=schema(**_DATA),
    label_names=list | dict | None,
    id2label=dict | None,
    problem_type=str | None,
    **_DATA,
)
_ASSUMABLE = {"mean": "mean", "std": "std", "crop": "crop_pct"}
GELUS = {"gelu": "exact", "gelu_tanh": "tanh", "quick_gelu": "quick"}
TOP_LEVEL = {
    "patch_embed.proj": "embedding",
    "cls_token": "cls",
    "reg_token": "registers",
    "dist_token": "registers",
    "pos_embed": "positions",
    "norm_pre": "stem_norm",
    "norm": "final_norm",
    "fc_norm": "final_norm",
    "attn_pool.latent": "pool/probe",
    "attn_pool.q": "pool/attention/query",
    "attn_pool.kv": "pool/attention/key pool/attention/value",
    "attn_pool.proj": "pool/attention/out",
    "attn_pool.norm": "pool/mlp_norm",
    "attn_pool.mlp.fc1": "pool/mlp_in",
    "attn_pool.mlp.fc2": "pool/mlp_out",
    "head": "head",
    "head_dist": "distillation_head",
}
IN_BLOCK = {
    "norm1": "attention_norm",
    "attn.qkv": QKV,
    "attn.proj": "attention/out",
    "norm2": "mlp_norm",
    "mlp.fc1": "mlp_in",
    "mlp.fc1_x": "mlp_in",
    "mlp.fc1_g": "mlp_gate",
    "mlp.fc2": "mlp_out",
    **dict.fromkeys(["ls1.gamma", "gamma_1"], "attention_gain"),
    **dict.fromkeys(["ls2.gamma", "gamma_2"], "mlp_gain"),
}
PACKED_SWIGLU = {"mlp.fc1": "mlp_gate mlp_in"}
_IN_BOTTLENECK = {"downsample.conv": "shortcut", "downsample.norm": "shortcut/norm"}
_IN_BOTTLENECK |= {f"conv{n + 1}": f"unit_{n}" for n in range(3)}
_IN_BOTTLENECK |= {f"norm{n + 1}": f"unit_{n}/norm" for n in range(3)}
# With any of these, the activation, the epsilon or the heads are not those of a plain ViT.
_NOT_PLAIN = r"backbone|attn_pool|dist_token|reg_token|gamma|norm_pre"
DINOV3_ROTARY_BASE = 100.0


def read_timm(path: Path, config: dict[str, Any], tensors: Arrays, assumed: Assumed) -> Checkpoint:
    if "layer1.0.conv1.weight" in tensors:
        return _read_resnet(path, config, tensors, assumed)
    architecture = _architecture(path, config, tensors)
    usual = {"mean": 0.5, "std": 0.5, "crop": 0.9} | (
        {} if config else {"heads": architecture.heads or None}
    )
    config = with_assumptions(path, config, usual, assumed)
    arguments, data = config.get("model_args", {}), config.get("pretrained_cfg", config)
    _refuse_arguments(path, arguments, _UNDERSTOOD_ARGUMENTS)
    torch_layout.refuse_oblong(path, arguments.get("img_size", 224))
    heads = assumed.get("heads") or arguments.get("num_heads") or architecture.heads
    family = architecture.family

    if (activation := arguments.get("act_layer") or architecture.activation) not in GELUS:
        raise unsupported(path, f"the activation {activation!r}")
    settings: dict[str, Any] = {
        "pooling": _pooling(path, config, tensors, family),
        "gelu": GELUS[activation],
        "norm_epsilon": architecture.norm_epsilon,
        "pixel_mean": per_channel(path, data.get("mean", 0.5)),
        "pixel_std": per_channel(path, data.get("std", 0.5)),
    }

    _fuse_separate_biases(path, tensors)
    unbiased = ("embedding",) * ("norm_pre.weight" in tensors)
    arrays = torch_layout.take_modules(path, tensors, _modules(tensors, family), heads, unbiased)
    canonical.refuse_leftovers(path, tensors)
    if "distillation_head/kernel" in arrays:
        torch_layout.join_distilled_heads(path, arrays)
    if family == "DINOv3":
        side = np.max(arguments.get("img_size") or data.get("input_size") or 256)
        settings |= {"rotary_base": DINOV3_ROTARY_BASE, "image_size": int(side)}
    else:
        is_placed = not arguments.get("no_embed_class", not architecture.places_extra_tokens)
        arrays["positions"] = _all_positions(path, arrays, is_placed)
    if family == "Hybrid":
        settings["stem_epsilons"] = "timm"
    details = details_of(config, settings)
    if family == "CLIP" and not details["class_names"] and not np.any(arrays.get("head/bias", 1)):
        # timm keeps CLIP's projection where a classifier would be, with a bias of zeros.
        arrays |= {f"projection/{x}": arrays.pop(f"head/{x}") for x in ("kernel", "bias")}

    interpolation = "corners" if family == "ViT" else "antialiased"
    details |= {"family": family, "position_interpolation": interpolation}
    return canonical.assemble(path, "timm", arrays, settings, **details)


def _architecture(path: Path, config: dict[str, Any], tensors: Arrays) -> Architecture:
    if config:
        if (named := architecture_named(config["architecture"])) is None:
            raise unsupported(path, f"the architecture {config['architecture']!r}")
        return named
    if "pos_embed" not in tensors or any(re.search(_NOT_PLAIN, name) for name in tensors):
        raise InputError(
            f"{path} has no config.json beside it, and is no plain ViT or ResNet under timm's or "
            "torchvision's names: put the one that its library saves there"
        )
    width = canonical.shape_of(path, tensors, "pos_embed", 3)[-1]
    return Architecture("ViT", usual_heads(width) or 0)


def _modules(tensors: Arrays, family: str) -> dict[str, str]:
    depth = sum(bool(re.fullmatch(r"blocks\.\d+\.norm1\.weight", name)) for name in tensors)
    first, second = (np.size(tensors.get(f"blocks.0.mlp.fc{n}.weight", ())) for n in (1, 2))
    is_packed = family.startswith("DINO") and first == 2 * second
    in_block = IN_BLOCK | (PACKED_SWIGLU if is_packed else {})
    modules = TOP_LEVEL | torch_layout.for_each_block(in_block, "blocks.", depth)
    for root in ("patch_embed.backbone.", "patch_embed.backbone.stem."):
        modules |= {f"{root}conv": "stem/root", f"{root}norm": "stem/root/norm"}
    for name in tensors:
        if found := re.match(r"patch_embed\.backbone\.stages\.(\d+)\.blocks\.(\d+)\.", name):
            block = f"stem/stage_{found[1]}_{found[2]}"
            modules |= {found[0] + x: f"{block}/{ours}" for x, ours in _IN_BOTTLENECK.items()}
    return modules


def _fuse_separate_biases(path: Path, tensors: Arrays) -> None:
    """Joins DINOv3's biases of the query and the value. Its key has none."""
    for module in [name.removesuffix("q_bias") for name in tensors if name.endswith(".q_bias")]:
        query, value = (canonical.take(path, tensors, f"{module}{x}_bias", 1) for x in "qv")
        tensors[f"{module}qkv.bias"] = np.hstack([query, np.zeros_like(query), value])


def _all_positions(path: Path, arrays: Arrays, is_placed: bool) -> np.ndarray:
    """Returns a row for every token. The table's length tells, unless both readings are square."""
    rows = canonical.shape_of(path, arrays, "positions", 2)[0]
    extra = ("cls" in arrays) + len(arrays.get("registers", ()))
    if is_square(rows - extra) and (is_placed or not is_square(rows)):
        return arrays["positions"]
    return with_extra_positions(arrays["positions"], extra)


def _read_resnet(
    path: Path, config: dict[str, Any], tensors: Arrays, assumed: Assumed
) -> Checkpoint:
    """Reads timm's ResNet, or torchvision's, whose names are the same."""
    if config and not re.fullmatch(r"(wide_)?resnet\d+(_2)?", config["architecture"]):
        raise unsupported(path, f"the architecture {config['architecture']!r}")
    arguments = config.get("model_args", {})
    _refuse_arguments(path, arguments, _UNDERSTOOD_RESNET_ARGUMENTS)
    if (pool := (config | arguments).get("global_pool", "avg")) != "avg":
        raise unsupported(path, f"{pool!r} pooling")
    usual = ResNetConfig()
    likely = {"mean": usual.pixel_mean, "std": usual.pixel_std, "crop": 0.9}
    config = with_assumptions(path, config, likely, assumed)
    data = config["pretrained_cfg"]
    settings = {
        "image_size": (data.get("input_size") or [usual.image_size])[-1],
        "pixel_mean": per_channel(path, data.get("mean", usual.pixel_mean)),
        "pixel_std": per_channel(path, data.get("std", usual.pixel_std)),
    }
    return assemble_resnet(path, "timm", tensors, TIMM, settings, **details_of(config, settings))


def with_lora(base: Arrays, config: dict[str, Any], lora: Lora) -> tuple[Arrays, dict[str, Any]]:
    """Returns the merged arrays, and the config without the names of a head that is replaced."""
    tensors = merged(
        base,
        lora._replace(tensors={x.replace("timm_model.", ""): t for x, t in lora.tensors.items()}),
    )
    if any(
        name not in base or base[name].shape != tensor.shape for name, tensor in tensors.items()
    ):
        return tensors, config | {"label_names": None, "id2label": None}
    return tensors, config


def with_assumptions(
    path: Path, config: dict[str, Any], usual: Assumed, assumed: Assumed
) -> dict[str, Any]:
    """Returns the config with what is assumed, once all of `usual` is that or is recorded."""
    data = config.get("pretrained_cfg", config)
    unrecorded = {name: x for name, x in usual.items() if _ASSUMABLE.get(name) not in data}
    require(path, "config.json", unrecorded, assumed)
    given = {theirs: assumed[ours] for ours, theirs in _ASSUMABLE.items() if ours in assumed}
    return config | {"pretrained_cfg": data | given}


def _refuse_arguments(path: Path, arguments: dict[str, Any], understood: str) -> None:
    if unknown := [name for name in arguments if not re.fullmatch(understood, name)]:
        raise unsupported(path, f"the model argument {unknown[0]!r}")


def details_of(config: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    data = config.get("pretrained_cfg", config)
    names = config.get("label_names") or config.get("id2label")  # the second is transformers'
    fraction, pads = data.get("crop_pct", 0.9), data.get("crop_mode") == "border"
    resize = Resize(
        crop_fraction=fraction if pads else min(fraction, 1),
        squash=data.get("crop_mode") == "squash",
        interpolation=data.get("interpolation", "bicubic"),
        border=tuple(round(255 * mean) for mean in settings["pixel_mean"]) if pads else None,
    )
    if isinstance(names, dict):
        names = [names[str(index)] for index in range(len(names))]
    size = data.get("input_size", ())
    return {
        "class_names": tuple(map(str, names)) if names else None,
        "resize": resize,
        "problem_type": config.get("problem_type"),
        "processor_size": tuple(size[1:]) if len(size) == 3 else None,
    }


def _pooling(path: Path, config: dict[str, Any], tensors: Arrays, family: str) -> str:
    if "dist_token" in tensors:
        return "two_tokens"
    class_token, norm_last = "cls_token" in tensors, "fc_norm.weight" in tensors
    usual = "token" if class_token and not norm_last and family != "DINOv3" else "avg"
    usual = "map" if "attn_pool.latent" in tensors else usual
    pool = config.get("model_args", {}).get("global_pool") or config.get("global_pool") or usual
    if pool == "token" and class_token:
        return "token"
    if pool == "map" and not norm_last and family != "DINOv3":
        return "attention"
    if pool != "avg":
        raise unsupported(path, f"{pool!r} pooling")
    return "mean_then_norm" if norm_last else "mean"
