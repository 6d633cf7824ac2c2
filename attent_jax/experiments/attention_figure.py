"""A picture of photos beside their attention maps."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8


class Panel(NamedTuple):
    file: str
    image: UInt8[np.ndarray, "height width 3"]
    attention: Float[np.ndarray, "grid grid"]
    prediction: str
    confidence: float

    @property
    def caption(self) -> str:
        return f"{self.prediction} {self.confidence:.0%}"


def save_attention_figure(columns: Mapping[str, Sequence[Panel]], title: str, path: Path) -> None:
    """A row for each photo, and in each column the input and then its map."""
    from matplotlib.figure import Figure  # slow to import

    rows = len(next(iter(columns.values())))
    figure = Figure(figsize=(3.4 * len(columns), 1.9 * rows + 0.7), layout="constrained")
    figure.suptitle(f"{title}: the input, and where the class token looks")
    parts = figure.subfigures(1, len(columns), wspace=0.04, squeeze=False)[0]
    for part, (heading, panels) in zip(parts, columns.items(), strict=True):
        part.suptitle(heading, fontweight="bold")
        for (left, right), panel in zip(part.subplots(rows, 2, squeeze=False), panels, strict=True):
            left.imshow(panel.image)
            left.set_title(panel.caption, fontsize=9, loc="left").set_parse_math(False)
            # A few patches soak up attention wherever they lie, and would leave the rest black.
            brightest = np.quantile(panel.attention, 0.97)
            right.imshow(panel.attention, cmap="magma", vmax=brightest, interpolation="bilinear")
            left.set_axis_off()
            right.set_axis_off()
    with path.open("xb") as file:
        figure.savefig(file, format="png", dpi=90)
