"""Everything about a ViT but its weights."""

from dataclasses import dataclass
from typing import Literal

# "token": the class token. "mean": the mean of the patch tokens after the final LayerNorm, as in
# big_vision. "mean_then_norm": their mean before it, as in timm.
Pooling = Literal["token", "mean", "mean_then_norm"]


@dataclass(frozen=True)
class ViTConfig:
    """The defaults are those of Google's ViT-B/16."""

    image_size: int = 224
    patch_size: int = 16
    width: int = 768
    depth: int = 12
    heads: int = 12
    mlp_width: int = 3072
    classes: int = 1000
    class_token: bool = True
    pooling: Pooling = "token"
    pre_logits_width: int | None = None
    gelu: Literal["tanh", "exact"] = "tanh"
    norm_epsilon: float = 1e-6
    # Of pixels scaled to [0, 1], for each channel.
    pixel_mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    pixel_std: tuple[float, ...] = (0.5, 0.5, 0.5)

    @property
    def grid(self) -> int:
        return self.image_size // self.patch_size

    @property
    def tokens(self) -> int:
        return self.grid**2 + self.class_token


def weight_shapes(config: ViTConfig) -> dict[str, tuple[int, ...]]:
    """The canonical layout, which every reader produces and fingerprints are taken of."""
    width, by_head = config.width, (config.heads, config.width // config.heads)
    shapes: dict[str, tuple[int, ...]] = {"positions": (config.tokens, width)}

    def add_dense(name: str, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> None:
        shapes.update({f"{name}/kernel": inputs + outputs, f"{name}/bias": outputs})

    def add_norm(name: str) -> None:
        shapes.update({f"{name}/scale": (width,), f"{name}/bias": (width,)})

    add_dense("embedding", (config.patch_size, config.patch_size, 3), (width,))
    if config.class_token:
        shapes["cls"] = (width,)
    for index in range(config.depth):
        block = f"block_{index}"
        add_norm(f"{block}/attention_norm")
        for projection in ("query", "key", "value"):
            add_dense(f"{block}/attention/{projection}", (width,), by_head)
        add_dense(f"{block}/attention/out", by_head, (width,))
        add_norm(f"{block}/mlp_norm")
        add_dense(f"{block}/mlp_in", (width,), (config.mlp_width,))
        add_dense(f"{block}/mlp_out", (config.mlp_width,), (width,))
    add_norm("final_norm")
    if config.pre_logits_width:
        add_dense("pre_logits", (width,), (config.pre_logits_width,))
    add_dense("head", (config.pre_logits_width or width,), (config.classes,))
    return shapes
