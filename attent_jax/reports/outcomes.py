"""A run's result in a few words."""

from collections.abc import Mapping
from typing import Any


def outcome(part: Mapping[str, Any]) -> str:
    """Sums up a result, or one of its segments, in a few words."""
    error = "no labels" if part["error"] is None else f"error {part['error']:.2f} %"
    if "mean_iou" in part:
        error = "no masks" if part["error"] is None else f"mean IoU {part['mean_iou']:.2f} %"
    score = part["reconstruction"]
    return f"{part['images']} images, {error}" + (f", reconstruction {score:.3f}" if score else "")
