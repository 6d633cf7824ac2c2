"""`teaching.json`, in a taught model's folder, and what a stream has been taught, in its save."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from attent_jax.core.storage import write_json

TEACHING, FORMAT_VERSION = "teaching.json", 1


def write_teaching(folder: Path, record: Mapping[str, Any]) -> None:
    write_json(folder / TEACHING, {"format_version": FORMAT_VERSION, **record})


class Taught(NamedTuple):
    """A stream's labels, and the head that they gave."""

    labels: dict[str, int]  # each image's class, by the digest of its pixels
    new_names: tuple[str, ...]
    accuracy: tuple[float, float, float] | None  # in percent, with its interval
    features: Float[np.ndarray, "labels width"]
    others: Float[np.ndarray, "images width"]  # of the recent images that had no label
    kernel: Float[np.ndarray, "width classes"]
    bias: Float[np.ndarray, "classes"]

    def as_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Returns its part of a save's header, and its arrays."""
        header = {name: getattr(self, name) for name in self._fields[:3]}
        return {"taught": header}, {f"taught/{x}": getattr(self, x) for x in self._fields[3:]}

    @classmethod
    def from_stored(
        cls, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> "Taught | None":
        if (own := header.get("taught")) is None:
            return None
        described = (
            own["labels"],
            tuple(own["new_names"]),
            own["accuracy"] and tuple(own["accuracy"]),
        )
        return cls(*described, *(arrays[f"taught/{name}"] for name in cls._fields[3:]))
