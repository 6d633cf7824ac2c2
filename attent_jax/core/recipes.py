"""The recipes. A released one never changes, because stored work names it."""

from typing import Any, NamedTuple


class Recipe(NamedTuple):
    """Other defaults for some flags. Any flag that the user gives wins."""

    method: dict[str, Any]  # the method in the middle, and its hyperparameters
    wrappers: list[tuple[str, Any]]  # from the inside out: the flag of each, and its value
    images_a_class: int = 10  # class means from fewer images get a warning

    @property
    def defaults(self) -> dict[str, Any]:
        return self.method | dict(self.wrappers)


RECIPES = {
    "paper": Recipe({}, []),
    "fast": Recipe(
        {
            "method": "recolour+attent+shot-im+cfa",
            "optimizer": "adam",
            "lr": 2e-3,
            "batch_size": 16,
        },
        [
            ("learn_from", "varied"),
            ("on_collapse", "undo"),
            ("learn_for", 320),
            ("drift", "steer"),
            ("gather", 16),
        ],
        images_a_class=0,  # it was tuned with one
    ),
    "auto": Recipe(
        {
            "method": "zerosiam",
            "optimizer": "adam",
            "lr": 2e-3,
            "momentum": 0.5,
            "predictor_rate": 0.1,
            "confidence_power": 1.0,
            "batch_size": 16,
        },
        [("on_collapse", "undo"), ("learn_for", 256), ("drift", "auto"), ("gather", 16)],
    ),
}
