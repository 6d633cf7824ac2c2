"""torchvision's ViTs, as safetensors. They have no config of their own, and may borrow timm's."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from attent_jax.core.resize import PAPER_RESIZE, Resize
from attent_jax.models import checkpoint as canonical
from attent_jax.models.checkpoint import Arrays, Checkpoint
from attent_jax.models.formats import torch_layout
from attent_jax.models.formats.assumptions import Assumed
from attent_jax.models.formats.timm import details_of, with_assumptions
from attent_jax.models.formats.timm_architectures import usual_heads
from attent_jax.models.formats.torch_layout import QKV, per_channel
from attent_jax.models.resnet import ResNetConfig

MARK = "encoder.pos_embedding"  # an array that no other library has
_TOP_LEVEL = {
    "conv_proj": "embedding",
    "class_token": "cls",
    MARK: "positions",
    "encoder.ln": "final_norm",
    "heads.pre_logits": "pre_logits",
    # The others are what fine-tuning scripts commonly put in its place.
    **dict.fromkeys(["heads.head", "heads", "heads.0"], "head"),
}
_IN_BLOCK = {
    "ln_1": "attention_norm",
    "self_attention.in_proj": QKV,
    "self_attention.out_proj": "attention/out",
    "ln_2": "mlp_norm",
    **dict.fromkeys(["mlp.0", "mlp.linear_1"], "mlp_in"),
    **dict.fromkeys(["mlp.3", "mlp.linear_2"], "mlp_out"),
}


def read_torchvision(
    path: Path, config: dict[str, Any], stored: Arrays, assumed: Assumed
) -> Checkpoint:
    tensors = torch_layout.with_fused_modules_named(stored)
    _, positions, width = canonical.shape_of(path, tensors, MARK, 3)
    patch = canonical.shape_of(path, tensors, "conv_proj.weight", 4)[-1]
    # Its weights for larger inputs are all SWAG's, which crop no margin.
    is_large = (positions - 1) * patch**2 > 224**2
    resize, imagenet = Resize(interpolation="bicubic") if is_large else PAPER_RESIZE, ResNetConfig()
    heads = assumed.get("heads") or config.get("model_args", config).get("num_heads")
    data = config.get("pretrained_cfg", config)
    usual: dict[str, Any] = {"mean": imagenet.pixel_mean, "std": imagenet.pixel_std}
    if has_crop := "crop_pct" in data:  # whoever wrote that has left torchvision's own mean alone
        config = config | {"pretrained_cfg": usual | data}
    usual |= {"crop": resize.crop_fraction} | ({} if heads else {"heads": usual_heads(width)})
    config = with_assumptions(path, config, usual, assumed)

    depth = sum(name.endswith(".ln_1.weight") for name in tensors)
    blocks = torch_layout.for_each_block(_IN_BLOCK, "encoder.layers.encoder_layer_", depth)
    arrays = torch_layout.take_modules(path, tensors, _TOP_LEVEL | blocks, heads)
    canonical.refuse_leftovers(path, tensors)

    data = config["pretrained_cfg"]
    settings = {
        "gelu": "exact",
        "pixel_mean": per_channel(path, data["mean"]),
        "pixel_std": per_channel(path, data["std"]),
    }
    details = details_of(config, settings) | {"family": "torchvision ViT"}
    if not has_crop:
        details["resize"] = replace(resize, crop_fraction=data["crop_pct"])
    return canonical.assemble(
        path, "torchvision", arrays, settings, position_interpolation="bicubic", **details
    )
