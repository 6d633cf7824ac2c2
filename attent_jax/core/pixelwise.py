"""The flags that each recipe stands for under a pixel-wise head, where a step takes one frame."""

from typing import Any

MOST_PIXELWISE_CLASSES = 255  # a palette PNG holds no more beside the ignored value

_ANY = {"batch_size": 1, "on_collapse": "ignore", "moment_window": 16}
_ADAM = {"optimizer": "adam", "lr": 0.002, "momentum": 0.5}
_AUTO = {"method": "token-moments", "drift": "auto", "learn_for": 64}

PIXELWISE_DEFAULTS: dict[str, dict[str, Any]] = {"paper": _ANY, "auto": _ANY | _ADAM | _AUTO}
