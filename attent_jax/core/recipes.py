"""The flags that each recipe stands for. Its stages are in `methods/recipes/`."""

from typing import Any, NamedTuple


class Recipe(NamedTuple):
    """Other defaults for some flags. Any flag that the user gives wins."""

    defaults: dict[str, Any]
    images_a_class: int = 10  # class means from fewer images get a warning


_GUARDED = {"optimizer": "adam", "lr": 2e-3, "batch_size": 16, "gather": 16, "on_collapse": "undo"}

RECIPES = {
    "paper": Recipe({}),
    "fast": Recipe(
        {
            "method": "recolour+attent+shot-im+cfa",
            **_GUARDED,
            "drift": "steer",
            "learn_for": 320,
            "learn_from": "varied",
        },
        images_a_class=0,  # it was tuned with one
    ),
    "auto": Recipe(
        {
            "method": "zerosiam+align",
            **_GUARDED,
            "drift": "auto",
            "learn_for": 128,
            "momentum": 0.5,
            "lr": 0.012,
            "pace": "relative",
            "predictor_rate": 0.02,
        }
    ),
}
