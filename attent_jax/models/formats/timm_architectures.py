"""What the name of one of timm's architectures says, that its arrays do not."""

import re
from typing import Any, NamedTuple


class Architecture(NamedTuple):
    family: str
    heads: int
    activation: str = "gelu"  # by timm's name
    norm_epsilon: float = 1e-6
    places_extra_tokens: bool = True  # whether its position table has rows for them


_HEADS = {"tiny": 3, "xsmall": 4, "small": 6, "medium": 8, "betwixt": 10, "base": 12, "7b": 32}
_HEADS |= dict.fromkeys(["large", "huge", "so400m", "giant", "giantopt", "gigantic"], 16)
_HEADS |= {"small_plus": 6, "huge_plus": 20}
_OTHER_HEADS = {r"base_patch16_gap": 16, r"_plus_clip": 14, r"giant_.*dinov2": 24}

_SIZE = f"({'|'.join(_HEADS)})"
_FAMILIES = {
    rf"(?:vit|deit)_{_SIZE}_patch\d+_(gap_)?\d+(_miil)?": "ViT",
    rf"flexivit_{_SIZE}": "FlexiViT",
    rf"deit_{_SIZE}_distilled_patch\d+_\d+": "DeiT",
    rf"deit3_{_SIZE}_patch\d+_\d+": "DeiT III",
    rf"vit_{_SIZE}_patch\d+_(reg\d+_)?dinov2": "DINOv2",
    rf"vit_{_SIZE}_patch\d+_dinov3(_qkvb)?": "DINOv3",
    rf"vit_{_SIZE}_patch\d+_(plus_)?clip_(quickgelu_)?\d+": "CLIP",
    rf"vit_{_SIZE}_patch\d+_siglip_(gap_)?\d+": "SigLIP",
    rf"vit_{_SIZE}_r(26|50)?_s\d+_(p8_)?\d+": "Hybrid",
}
_ACTIVATIONS = {
    r"quickgelu": "quick_gelu",
    r"(patch32|giantopt_patch16|so400m_patch16)_siglip": "gelu_tanh",
    r"large_patch16_siglip_(gap_)?512": "gelu_tanh",
}


def architecture_named(name: str) -> Architecture | None:
    def first_found(table: dict[str, Any], otherwise: Any) -> Any:
        return next((x for pattern, x in table.items() if re.search(pattern, name)), otherwise)

    for pattern, family in _FAMILIES.items():
        if match := re.fullmatch(pattern, name):
            return Architecture(
                family,
                first_found(_OTHER_HEADS, _HEADS[match[1]]),
                first_found(_ACTIVATIONS, "gelu"),
                1e-5 if family in ("CLIP", "DINOv3") else 1e-6,
                places_extra_tokens=not re.search(r"deit3|flexivit|_reg\d", name),
            )
    return None


def usual_heads(width: int) -> int | None:
    """Returns the heads of the plain ViT of this width, for a file that names no architecture."""
    return {192: 3, 384: 6, 512: 8, 768: 12, 1024: 16, 1280: 16}.get(width)
