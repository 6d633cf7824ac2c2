"""The ViT families of transformers: their arrays' names, and their configs' defaults."""

from typing import Any, NamedTuple

from attent_jax.models.formats.image_processors import IMAGENET
from attent_jax.models.formats.torch_layout import QKV, Names, for_each_block
from attent_jax.models.vit.config import Pooling
from attent_jax.models.vit.positions import Interpolation


class Family(NamedTuple):
    name: str
    prefix: str  # of the backbone's arrays, under a classifier
    top_level: dict[str, str]  # our name for each of theirs
    in_block: dict[str, str]
    blocks: str  # what stands before a block's number
    config: dict[str, Any]  # the defaults of config.json
    processor: dict[str, Any]  # what its published image processor sets, with its class
    classifier: str | None  # transformers' class with a head
    classified: Pooling = "token"  # what that head reads
    unused: Names = ()  # the beginnings of arrays that classifying never reads
    interpolation: Interpolation = "bicubic"

    def modules(self, depth: int) -> dict[str, str]:
        """Returns the names as transformers saves them."""
        return self.top_level | for_each_block(self.in_block, self.blocks, depth)

    def modules_in_any_spelling(self, depth: int) -> dict[str, str]:
        """Adds the names that transformers 5 has in memory, and so in a saved `state_dict()`."""
        modules = dict(self.top_level)
        for blocks in (self.blocks, "layers.", "model.layer."):
            modules |= for_each_block(self.in_block | _IN_MEMORY, blocks, depth)
        return modules


def _projections(module: str, out: str) -> dict[str, str]:
    names = {"q_proj": "query", "k_proj": "key", "v_proj": "value", out: "out"}
    return {f"{module}.{theirs}": f"attention/{ours}" for theirs, ours in names.items()}


_MLP = {"mlp.fc1": "mlp_in", "mlp.fc2": "mlp_out"}
_GATED_MLP = {"mlp.gate_proj": "mlp_gate", "mlp.up_proj": "mlp_in", "mlp.down_proj": "mlp_out"}
_IN_MEMORY = _projections("attention", "o_proj") | _MLP | _GATED_MLP
_ATTENTION = {f"attention.attention.{x}": f"attention/{x}" for x in ("query", "key", "value")}
_ATTENTION |= {"attention.output.dense": "attention/out"}
_DINO_BLOCK = {"norm1": "attention_norm", "layer_scale1.lambda1": "attention_gain"}
_DINO_BLOCK |= {"norm2": "mlp_norm", "layer_scale2.lambda1": "mlp_gain"}
_REGISTERS = {"embeddings.register_tokens": "registers"}
_TOWER_TOP = {
    "embeddings.patch_embedding": "embedding",
    "embeddings.position_embedding.weight": "positions",
    "post_layernorm": "final_norm",
    "classifier": "head",
}
TOWER_BLOCK = {"layer_norm1": "attention_norm", "layer_norm2": "mlp_norm"} | _MLP
TOWER_BLOCK |= _projections("self_attn", "out_proj")

_BASE = {"num_hidden_layers": 12, "num_attention_heads": 12, "image_size": 224}
_BASE |= {"hidden_act": "gelu", "layer_norm_eps": 1e-6}  # type: ignore[dict-item]

VIT = Family(
    "ViT",
    "vit.",
    {
        "embeddings.cls_token": "cls",
        "embeddings.position_embeddings": "positions",
        "embeddings.patch_embeddings.projection": "embedding",
        "layernorm": "final_norm",
        "classifier": "head",
    },
    {"layernorm_before": "attention_norm", "layernorm_after": "mlp_norm"}
    | _ATTENTION
    | {"intermediate.dense": "mlp_in", "output.dense": "mlp_out"},
    "encoder.layer.",
    _BASE | {"layer_norm_eps": 1e-12},
    {"image_processor_type": "ViTImageProcessor"},
    "ViTForImageClassification",
    unused=("pooler.dense.", "embeddings.mask_token"),
    interpolation="corners",
)
DEIT = VIT._replace(
    name="DeiT",
    prefix="deit.",
    top_level=VIT.top_level | {"embeddings.distillation_token": "registers"},
    processor={"image_processor_type": "DeiTImageProcessor"},
    classifier="DeiTForImageClassification",
    interpolation="bicubic",
)
DPT = VIT._replace(
    name="DPT",
    prefix="dpt.",
    config=VIT.config | {"image_size": 384},
    processor={"image_processor_type": "DPTImageProcessor"},
    classifier=None,
    unused=("layernorm.", "auxiliary_head."),
    interpolation="bilinear",
)
DISTILLED_HEADS = {"cls_classifier": "head", "distillation_classifier": "distillation_head"}
DINOV2 = Family(
    "DINOv2",
    "dinov2.",
    VIT.top_level,
    _DINO_BLOCK | _ATTENTION | _MLP,
    "encoder.layer.",
    _BASE,
    IMAGENET | {"image_processor_type": "BitImageProcessor", "size": 256},
    "Dinov2ForImageClassification",
    "token_and_mean",
    ("embeddings.mask_token",),
)
DINOV2_SWIGLU = _DINO_BLOCK | _ATTENTION
DINOV2_SWIGLU |= {"mlp.weights_in": "mlp_gate mlp_in", "mlp.weights_out": "mlp_out"}
DINOV2_WITH_REGISTERS = DINOV2._replace(
    prefix="dinov2_with_registers.",
    top_level=DINOV2.top_level | _REGISTERS,
    classifier="Dinov2WithRegistersForImageClassification",
    interpolation="antialiased",
)
DINOV3 = Family(
    "DINOv3",
    "dinov3_vit.",
    {"embeddings.cls_token": "cls", "embeddings.patch_embeddings": "embedding"}
    | {"norm": "final_norm"}
    | _REGISTERS,
    _DINO_BLOCK,
    "layer.",
    _BASE | {"num_attention_heads": 6, "layer_norm_eps": 1e-5, "rope_theta": 100.0},
    {"image_processor_type": "DINOv3ViTImageProcessor"},
    None,
    unused=("embeddings.mask_token",),
)
CLIP = Family(
    "CLIP",
    "vision_model.",
    _TOWER_TOP
    | {"embeddings.class_embedding": "cls", "pre_layrnorm": "stem_norm"}  # sic
    | {"visual_projection": "projection"},
    TOWER_BLOCK,
    "encoder.layers.",
    _BASE | {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5},
    {"image_processor_type": "CLIPImageProcessor"},
    "CLIPForImageClassification",
    "mean_without_norm",
    ("embeddings.position_ids",),
)
SIGLIP = CLIP._replace(
    name="SigLIP",
    top_level=_TOWER_TOP
    | {
        "head.probe": "pool/probe",
        "head.attention.in_proj": QKV.replace("attention", "pool/attention"),
        "head.attention.out_proj": "pool/attention/out",
        "head.layernorm": "pool/mlp_norm",
        "head.mlp.fc1": "pool/mlp_in",
        "head.mlp.fc2": "pool/mlp_out",
    },
    config=_BASE | {"hidden_act": "gelu_pytorch_tanh"},
    processor={"image_processor_type": "SiglipImageProcessor"},
    classifier="SiglipForImageClassification",
    classified="mean",
)

# By the `model_type` of config.json.
FAMILIES = {
    "vit": VIT,
    "deit": DEIT,
    "dpt": DPT,
    "dinov2": DINOV2,
    "dinov2_with_registers": DINOV2_WITH_REGISTERS,
    "dinov3_vit": DINOV3,
    "clip": CLIP,
    "clip_vision_model": CLIP,
    "siglip": SIGLIP,
    "siglip_vision_model": SIGLIP,
}
# Segmenters and backbones that merge their patches from stage to stage.
HIERARCHICAL = ("segformer", "swin", "swinv2", "mask2former", "maskformer", "oneformer", "upernet")
GELUS = {"gelu": "exact", "gelu_pytorch_tanh": "tanh", "quick_gelu": "quick"}
