"""DPT's decoder (Ranftl, Bochkovskiy and Koltun 2021), which fuses four blocks' tokens."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.models.vit.config import ViTConfig
from attent_jax.models.vit.layers import Tokens
from attent_jax.models.vit.positions import Interpolation, mixing

Maps = Float[Array, "batch height width channels"]


def resized(x: Maps, shape: Sequence[int], interpolation: Interpolation) -> Maps:
    down, across = (
        mixing(*sides, interpolation) for sides in zip(x.shape[1:3], shape, strict=True)
    )
    return jnp.einsum("yi,xj,bijc->byxc", down, across, x, precision="highest")


def doubled(x: Maps) -> Maps:
    return resized(x, [2 * side for side in x.shape[1:3]], "corners")


class Decoder(nn.Module):
    """Each BatchNorm is folded into the convolution before it."""

    config: ViTConfig

    @nn.compact
    def __call__(self, tapped: Sequence[Tokens]) -> Maps:
        config, fused = self.config, None

        def convolved(x: Maps, name: str, side: int, outputs: int = 0, stride: int = 1) -> Maps:
            shape = (outputs or config.feature_width, (side, side), stride, side // 2)
            return nn.Conv(*shape, precision="highest", name=name)(x)

        def refined(x: Maps, name: str) -> Maps:
            y = convolved(nn.relu(x), f"{name}_1", 3)
            return x + convolved(nn.relu(y), f"{name}_2", 3)

        for n in reversed(range(len(tapped))):  # from the coarsest map to the finest
            patches, width = tapped[n][:, config.patches], config.tap_widths[n]
            x = jnp.concatenate(jnp.broadcast_arrays(patches, tapped[n][:, :1]), axis=-1)
            x = convolved(x.reshape(len(x), *config.grid, -1), f"read_{n}", 1, config.width)
            x = convolved(nn.gelu(x, approximate=False), f"project_{n}", 1, width)
            if n < 2:
                square = (4 >> n,) * 2
                options = {"transpose_kernel": True, "precision": "highest", "name": f"resize_{n}"}
                x = nn.ConvTranspose(width, square, square, "VALID", **options)(x)  # type: ignore[arg-type]
            elif n == 3:
                x = convolved(x, f"resize_{n}", 3, width, stride=2)
            x = convolved(x, f"narrow_{n}", 3)
            if fused is not None:
                x = fused + refined(resized(x, fused.shape[1:3], "bilinear"), f"skip_{n}")
            fused = convolved(doubled(refined(x, f"fuse_{n}")), f"out_{n}", 1)
        assert fused is not None
        return nn.relu(convolved(fused, "last", 3))
