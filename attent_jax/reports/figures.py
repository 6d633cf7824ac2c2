"""The pictures of one run: the answers that it won back, and its drift score."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

Lost = Bool[np.ndarray, "images"]


def save_recovery_figure(unadapted: Lost, adapted: Lost, corruption: str, path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(figsize=(8.5, 3), layout="constrained")
    panel = figure.add_subplot(xlabel="images seen", ylabel="answers lost")
    panel.set_title(f"Answers under {corruption} that differ from the clean photo's", loc="left")
    for lost, name, colour in ((unadapted, "unadapted", "C3"), (adapted, "auto recipe", "C0")):
        panel.plot([0, *lost.cumsum()], color=colour, label=f"{name}: {lost.sum()} of {len(lost)}")
    panel.legend(frameon=False)
    panel.spines[["top", "right"]].set_visible(False)
    with path.open("xb") as file:
        figure.savefig(file, format="png", dpi=100)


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
