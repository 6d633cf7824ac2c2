"""The masks that a run writes: a palette PNG for each frame."""

import base64
import colorsys
import io
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from attent_jax.data.mask_folders import mask_name
from attent_jax.data.masks import IGNORED, Mask

MASKS = "masks"

# Steps of the golden ratio keep the hues of any first few classes apart.
_COLOURS = [
    colorsys.hsv_to_rgb(0.56 + 0.618 * n, 0.9 - n % 2 / 3, 1 - n % 3 / 5) for n in range(255)
]
PALETTE = np.rint(255 * np.insert(_COLOURS, IGNORED, 0, axis=0)).astype(np.uint8)


def as_png_text(mask: Mask) -> str:
    """Returns the PNG in base64, for a row of a checkpoint's table or for JSON."""
    image = Image.fromarray(mask)
    image.putpalette(PALETTE.tobytes())
    image.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def write_masks(folder: Path, rows: Iterable[tuple[str, str, str]]) -> Iterator[str]:
    """Takes each frame's subfolder, name and PNG, and yields where it has written the mask."""
    for subfolder, image, text in rows:
        stem = f"{MASKS}/{subfolder}{mask_name(image).removesuffix('.png')}"
        names = (f"{stem}{f'~{n}' * (n > 1)}.png" for n in count(1))  # for a.jpg beside a.png
        name = next(name for name in names if not (folder / name).exists())
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(base64.b64decode(text))
        yield name
