"""torchvision's ViTs, as safetensors. They have no config of their own, and may borrow timm's."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from attent_jax.core.errors import InputError
from attent_jax.core.resize import PAPER_RESIZE, Resize
from attent_jax.models import checkpoint as canonical
from attent_jax.models.checkpoint import Arrays, Checkpoint
from attent_jax.models.formats import torch_layout
from attent_jax.models.formats.timm import details_of
from attent_jax.models.formats.timm_architectures import usual_heads
from attent_jax.models.formats.torch_layout import QKV, per_channel
from attent_jax.models.resnet import ResNetConfig

log = logging.getLogger(__name__)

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


def read_torchvision(path: Path, config: dict[str, Any], stored: Arrays) -> Checkpoint:
    tensors = torch_layout.with_fused_modules_named(stored)
    width = canonical.shape_of(path, tensors, MARK, 3)[-1]
    heads = config.get("model_args", config).get("num_heads") or usual_heads(width)
    if heads is None:
        raise InputError(
            f"{path} does not say how many heads its width of {width} has: in a config.json beside "
            'it, give {"num_heads": N}'
        )
    depth = sum(name.endswith(".ln_1.weight") for name in tensors)
    blocks = torch_layout.for_each_block(_IN_BLOCK, "encoder.layers.encoder_layer_", depth)
    arrays = torch_layout.take_modules(path, tensors, _TOP_LEVEL | blocks, heads)
    canonical.refuse_leftovers(path, tensors)

    data, imagenet = config.get("pretrained_cfg", config), ResNetConfig()
    settings = {
        "gelu": "exact",
        "pixel_mean": per_channel(path, data.get("mean", imagenet.pixel_mean)),
        "pixel_std": per_channel(path, data.get("std", imagenet.pixel_std)),
    }
    details = details_of(config, settings) | {"family": "torchvision ViT"}
    checkpoint = canonical.assemble(
        path, "torchvision", arrays, settings, position_interpolation="bicubic", **details
    )
    if "crop_pct" in data:
        return checkpoint
    # Its weights for larger inputs are all SWAG's, which crop no margin.
    side = checkpoint.config.image_size
    resize = Resize(interpolation="bicubic") if side > 224 else PAPER_RESIZE
    log.warning(
        f"{path} has no config.json with its crop_pct, so it is read with {heads} heads and "
        f"torchvision's usual {resize.describe(side)}; docs/models.md says how to give others"
    )
    return replace(checkpoint, resize=resize)
