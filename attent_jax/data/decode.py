"""From an image file, in any ordinary spelling, to 8-bit RGB."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np
from PIL import ExifTags, Image

from attent_jax.core.errors import BucketError, InputError

MAX_PIXELS = 80_000_000
# Pillow knows others, some of which it hands to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
SEVERAL_PAGES = (
    "its several pages may be channels or slices; save it as one image, or give --accept first-page"
)
_USUAL_DEPTHS = (8, 10, 12, 14, 16)
# By the EXIF orientation. Pillow's own function also rewrites the block, and fails on a broken one.
_TURNS = "FLIP_LEFT_RIGHT ROTATE_180 FLIP_TOP_BOTTOM TRANSPOSE ROTATE_270 TRANSVERSE ROTATE_90"
_UPRIGHT = {number: Image.Transpose[name] for number, name in enumerate(_TURNS.split(), 2)}

# A function stands for an image inside a shard or a video, which is read only when it is needed.
Source = Path | bytes | Callable[[], bytes | np.ndarray] | np.ndarray


class UnreadableImageError(Exception):
    """One image cannot be used. The message is the cause; whoever has its name adds that."""


def looks_like_image(path: Path) -> bool:
    """Tells by the contents. A JPEG or PNG counts even if it is broken, so that it is reported."""
    with path.open("rb") as file:
        if file.read(4).startswith((b"\xff\xd8\xff", b"\x89PNG")):
            return True
        try:
            Image.open(file, formats=_FORMATS)
        except BucketError:
            raise
        except Exception as error:
            return isinstance(error, Image.DecompressionBombError)
    return True


def check_pixel_count(width: int, height: int) -> None:
    if not width * height:
        raise UnreadableImageError("it has no pixels")
    if width * height > MAX_PIXELS:
        raise UnreadableImageError(f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels")


def decode(
    source: Source | Image.Image,
    *,
    apply_exif: bool,
    bit_depth: int | None = None,
    first_page: bool = False,
) -> Image.Image:
    """Returns the image in RGB. Its format is told from the contents, never from the name.

    `bit_depth` is how many bits a 16-bit image uses. It means nothing for an 8-bit one.
    A TIFF of several pages is refused, unless its `first_page` will do.
    """
    source = source() if callable(source) else source
    if isinstance(source, np.ndarray):
        single_channel = source.ndim == 3 and source.shape[-1] == 1
        return _to_rgb(Image.fromarray(source[..., 0] if single_channel else source))
    with opened(source) as (image, file):
        if image.mode == "F" or (image.mode == "I" and image.format == "TIFF" and not bit_depth):
            raise UnreadableImageError("its signed or 32-bit samples have no fixed white")
        if file is not None and not first_page and _has_further_pages(image):
            raise UnreadableImageError(SEVERAL_PAGES)
        depth = bit_depth or _stated_depth(image)
        # Pillow keeps the top 8 bits of deep colour, which is right only if all 16 are in use.
        deep = _deep_samples(image, file) if depth != 16 or image.mode[0] == "I" else None
        image.load()
        rgb = _to_rgb(image if deep is None else _to_8_bits(deep, depth))
        turn = _turn_upright(image) if apply_exif else None
        return rgb if turn is None else rgb.transpose(turn)


def size_of(source: Source | Image.Image, apply_exif: bool) -> tuple[int, int]:
    """Returns the width and height that `decode` would give, from a file's header alone."""
    source = source() if callable(source) else source
    if isinstance(source, np.ndarray):
        return source.shape[1], source.shape[0]
    with opened(source) as (image, _):
        turn = _turn_upright(image) if apply_exif else None
        return (image if turn is None else Image.new("1", image.size).transpose(turn)).size


def bits_in_use(source: Source | Image.Image) -> int | None:
    """Returns the least usual depth that holds a 16-bit image, and None for any other image."""
    source = source() if callable(source) else source
    if isinstance(source, np.ndarray):
        return None
    with opened(source) as (image, file):
        deep = _deep_samples(image, file) if _stated_depth(image) == 16 else None
    if deep is None or not (brightest := int(np.atleast_3d(deep)[..., :3].max())):
        return None
    return next((bits for bits in _USUAL_DEPTHS if brightest < 2**bits), 16)


@contextmanager
def opened(source: Any) -> Iterator[tuple[Image.Image, IO[bytes] | None]]:
    """Yields an image of which only the header has been read, and its file."""
    try:
        if isinstance(source, Image.Image):
            check_pixel_count(*source.size)
            yield source, None
            return
        file = io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")
        with file, Image.open(file, formats=_FORMATS) as image:
            check_pixel_count(*image.size)
            yield image, file
    except (UnreadableImageError, InputError, BucketError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(f"over the limit of {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise UnreadableImageError(f"not one of {', '.join(_FORMATS)}") from error
    except Exception as error:  # each of Pillow's decoders fails in its own way
        raise UnreadableImageError(str(error) or type(error).__name__) from error


def _has_further_pages(image: Image.Image) -> bool:
    """Returns whether a TIFF goes on with a page of the same size. A smaller one is a preview."""
    if image.format != "TIFF" or not getattr(image, "is_animated", False):
        return False
    size = image.size
    image.seek(1)
    is_as_large = image.size == size
    image.seek(0)
    return is_as_large


def _stated_depth(image: Image.Image) -> int:
    return 12 if getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample) == (12,) else 16


def _deep_samples(image: Image.Image, file: IO[bytes] | None) -> np.ndarray | None:
    """Returns the samples as stored, if they have more than 8 bits."""
    if image.mode.startswith("I"):
        return np.asarray(image)
    layouts = str([tile.args for tile in getattr(image, "tile", ())])
    if file is None or not (re.search(r"(RGB.?|LA);16", layouts) or ", 65535)" in layouts):
        return None
    file.seek(0)
    samples = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None or samples.dtype != np.uint16:
        return None
    return samples[..., [2, 1, 0, 3][: samples.shape[-1]]]


def _to_8_bits(samples: np.ndarray, depth: int) -> Image.Image:
    samples = np.atleast_3d(samples)
    colour, alpha = samples[..., :3], samples[..., 3:]
    if colour.min() < 0 or colour.max() >> depth:
        raise UnreadableImageError(
            f"its values run from {colour.min()} to {colour.max()}, which a --bit-depth of {depth} "
            "cannot hold"
        )
    alpha_depth = 16 if alpha.max(initial=0) >> depth else depth
    pixels = np.dstack([colour >> (depth - 8), alpha >> (alpha_depth - 8)]).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def _turn_upright(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # a broken block says nothing of the rotation, and harms no pixel
        return _UPRIGHT.get(image.getexif()[ExifTags.Base.Orientation])
    return None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")
