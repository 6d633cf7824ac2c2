"""A picture of the drift score along a run."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np


def save_drift_figure(steps: Iterable[Mapping[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import

    names = ("images", "drift", "adapting", "restarted")
    rows = (tuple(step.get(name) for name in names) for step in steps)
    table: np.ndarray = np.fromiter(rows, np.dtype((float, len(names))))
    seen, scored = table[:, 0].cumsum(), ~np.isnan(table[:, 1])
    seen, (_, drift, adapting, restarted) = seen[scored], table[scored].T

    figure = Figure(figsize=(7, 2.8), layout="constrained")
    panel = figure.add_subplot(xlabel="images seen", ylabel="drift score")
    panel.axhline(1, color="grey", linestyle=":", label="shifted above this")
    panel.plot(seen, drift, ".-", color="black", linewidth=1, markersize=3)
    for chosen, style, name in ((adapting, "C1.", "adapting"), (restarted, "C3v", "starting over")):
        if (chosen == 1).any():
            panel.plot(seen[chosen == 1], drift[chosen == 1], style, label=name)
    panel.set_ylim(bottom=0)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)
