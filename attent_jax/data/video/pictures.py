"""From a decoded frame to the picture that a player shows."""

from typing import Any

import av
import numpy as np
from jaxtyping import Float, UInt8

from attent_jax.data.decode import UnreadableImageError, check_pixel_count

Picture = UInt8[np.ndarray, "height width 3"]
Light = Float[np.ndarray, "*shape"]

# The codes of ITU-T H.273, which FFmpeg's tags follow.
_UNTAGGED, _PQ, _HLG, _BT_2020 = 2, 16, 18, 9
_WHITE = 203  # cd/m² of a white sheet in HDR video (ITU-R BT.2408)
_KNEE = 0.6  # of that white. Darker tones are kept, and all brighter ones are fitted above it.
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_TO_BT_709 = np.array(  # ITU-R BT.2407
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def as_shown(frame: Any, pixel_aspect: float, plain: bool = False) -> Picture:
    """Returns the frame in sRGB, upright and with square pixels.

    With `plain`, it is only rotated, and has the colours that FFmpeg gives by default.
    """
    check_pixel_count(width := round(frame.width * pixel_aspect), frame.height)
    # Players take HD video without a tag for BT.709, where FFmpeg takes all for BT.601.
    is_hd = frame.width >= 1280 or frame.height > 576
    is_709 = frame.colorspace == _UNTAGGED and is_hd and not (plain or frame.format.is_rgb)
    is_hdr = frame.color_trc in (_PQ, _HLG) and not plain
    try:
        pixels = frame.to_ndarray(
            format="rgb48le" if is_hdr else "rgb24",
            width=width,
            src_colorspace="ITU709" if is_709 else None,
        )
    except av.FFmpegError as error:
        raise UnreadableImageError(str(error)) from error
    if is_hdr:
        pixels = _tone_mapped(pixels / np.float32(65535), frame.color_trc, frame.color_primaries)
    upright = np.rot90(pixels, round(frame.rotation / 90)) if plain else _displayed(pixels, frame)
    return np.ascontiguousarray(upright)


def _displayed(pixels: Picture, frame: Any) -> Picture:
    """Applies the display matrix, which shows the pixel (x, y) at (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return pixels
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def _tone_mapped(signal: Light, transfer: int, primaries: int) -> Picture:
    """FFmpeg can do this too, but first spends ten seconds on a table for each thread."""
    light = (_pq_light(signal) if transfer == _PQ else _hlg_light(signal)) / _WHITE
    if primaries == _BT_2020:
        light = np.maximum(light @ _TO_BT_709.T, 0)
    peak = np.maximum(light.max(axis=-1, keepdims=True), _KNEE)
    over = peak - _KNEE
    light *= (_KNEE + over / (1 + over / (1 - _KNEE))) / peak  # one factor, which keeps the hue
    srgb = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(255 * srgb).astype(np.uint8)


def _pq_light(signal: Light) -> Light:
    """Returns cd/m², by ITU-R BT.2100."""
    root = signal ** (1 / 78.84375)
    ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
    return 10_000 * ratio ** (1 / 0.1593017578125)


def _hlg_light(signal: Light) -> Light:
    """Returns cd/m² on a display whose peak is 1,000, by ITU-R BT.2100."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, bright)
    return 1000 * (scene @ _LUMINANCE)[..., None] ** 0.2 * scene
