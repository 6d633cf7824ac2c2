"""The flags that each recipe stands for under a pixel-wise head, where a step takes one frame."""

from typing import Any

MOST_PIXELWISE_CLASSES = 255  # a palette PNG holds no more beside the ignored value

PIXELWISE_DEFAULTS: dict[str, dict[str, Any]] = {
    "paper": {"batch_size": 1, "on_collapse": "ignore", "moment_window": 16},
    "auto": {"batch_size": 1, "on_collapse": "ignore", "moment_window": 16, "method": "attent"},
}
