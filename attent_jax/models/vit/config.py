"""Everything about a ViT but its weights."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from attent_jax.core.identity import VIT_FIELDS
from attent_jax.core.offers import Offer
from attent_jax.models.heads.catalogue import HEADS, SOFTMAX

Pooling = Literal[
    "token",  # the class token
    "mean",  # the patches' mean after the final LayerNorm, as in big_vision
    "mean_then_norm",  # their mean before it, as in timm
    "mean_without_norm",  # their mean with no LayerNorm, as in transformers' classifier on CLIP
    "token_and_mean",  # the class token beside "mean", as in DINOv2's classifiers
    "two_tokens",  # the class token beside DeiT's distillation token
    "attention",  # what a learnt query attends to, as in SigLIP
    "none",  # each patch after the final LayerNorm, for a pixel-wise head
]


@dataclass(frozen=True)
class ViTConfig:
    """The defaults are those of Google's ViT-B/16."""

    STORED: ClassVar = VIT_FIELDS

    image_size: int = 224
    patch_size: int = 16  # the pixels from one token to the next, also behind a stem
    width: int = 768
    depth: int = 12
    heads: int = 12
    mlp_width: int = 3072
    classes: int = 1000
    class_token: bool = True
    pooling: Pooling = "token"
    pre_logits_width: int | None = None
    gelu: Literal["tanh", "exact", "quick"] = "tanh"
    norm_epsilon: float = 1e-6
    # Of pixels scaled to [0, 1], for each channel.
    pixel_mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    pixel_std: tuple[float, ...] = (0.5, 0.5, 0.5)
    head: str = SOFTMAX.name
    registers: int = 0  # learnt tokens after the class token; a distillation token is one
    layer_scale: bool = False
    swiglu: bool = False  # in place of the GELU
    rotary_base: float | None = None  # for rotary positions, in place of a table
    norm_before_blocks: bool = False
    projection_width: int | None = None  # of a linear map between the pooling and the head
    unit_features: bool = False  # whether the head reads the features' direction alone
    stem_width: int = 0  # of a hybrid's ResNet stem; 0 for none
    stem_depths: tuple[int, ...] = ()
    stem_epsilons: Literal["google", "timm"] = "google"
    image_width: int | None = None  # of an oblong input, whose height is then `image_size`
    taps: tuple[int, ...] = ()  # the blocks whose tokens DPT's decoder reads; none for no decoder
    tap_widths: tuple[int, ...] = ()
    decoder_width: int | None = None

    @property
    def input_shape(self) -> tuple[int, int]:
        return self.image_size, self.image_width or self.image_size

    @property
    def grid(self) -> tuple[int, int]:
        """The patches' rows and columns."""
        height, width = self.input_shape
        return height // self.patch_size, width // self.patch_size

    @property
    def extra_tokens(self) -> int:
        """The number of tokens before the patches."""
        return self.class_token + self.registers

    @property
    def tokens(self) -> int:
        return self.extra_tokens + math.prod(self.grid)

    @property
    def patches(self) -> slice:
        """The patches' places among the tokens."""
        return slice(self.extra_tokens, self.tokens)

    @property
    def pooled_width(self) -> int:
        return self.width * (2 if self.pooling in ("token_and_mean", "two_tokens") else 1)

    @property
    def feature_width(self) -> int:
        return (
            self.decoder_width
            or self.projection_width
            or self.pre_logits_width
            or self.pooled_width
        )

    @property
    def offers(self) -> frozenset[Offer]:
        optional = {
            Offer.SOFTMAX: not HEADS[self.head].is_multi_label,
            Offer.PIXELWISE: HEADS[self.head].is_pixelwise,
            Offer.STAGES: self.depth > 1,
            Offer.CLASS_TOKEN: self.class_token,
            Offer.PROMPTS: self.pooling in ("token", "token_and_mean", "two_tokens"),
        }
        return frozenset(offer for offer in Offer if optional.get(offer, True))
