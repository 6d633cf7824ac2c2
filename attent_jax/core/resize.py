"""How a photo becomes a model's square input: named by checkpoints, carried out by the data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Resize:
    """Resizes the shorter side, then crops the centre, which keeps `crop_fraction` of that side.

    With `squash`, both sides are resized to that length.
    """

    crop_fraction: float = 1.0
    squash: bool = False
    interpolation: str = "bilinear"
    # Of an odd margin, transformers takes the lower half. timm and torchvision round to even.
    rounds_down: bool = False
    # The colour of timm's padding, for which the longer side is resized and not the shorter.
    border: tuple[int, ...] | None = None

    def resized_side(self, size: int) -> int:
        # The margin keeps 224 / (224 / 250) from falling just short of 250.
        return int(size / self.crop_fraction + 1e-6)

    def describe(self, size: int, width: int | None = None) -> str:
        if width:
            return f"{self.interpolation} resize to {width}x{size}"
        side = self.resized_side(size)
        resize = f"resize to {side}x{side}" if self.squash else f"shorter side to {side}"
        if self.border:
            return f"{self.interpolation} longer side to {side}, pad and centre crop {size}"
        crop = "" if self.squash and side == size else f", centre crop {size}"
        return f"{self.interpolation} {resize}{crop}"


PAPER_RESIZE = Resize(crop_fraction=224 / 256)
STRAIGHT_RESIZE = Resize(squash=True)
