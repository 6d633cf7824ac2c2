"""`--smooth`: a moving average of a video's probabilities, from earlier frames alone."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from attent_jax.data.dataset import Moment

Probabilities = Float[np.ndarray, "frames classes"]
# The last frame's video and time, the weight of the frames so far, and their mean. Zeros at first.
Memory = Float[np.ndarray, "3+classes"]


def smoothed(
    probabilities: Probabilities, moments: Sequence[Moment], seconds: float, memory: Memory
) -> tuple[Probabilities, Memory]:
    """A frame's weight falls to 1/e in `seconds`. Each video starts afresh."""
    (video, time, weight), mean, rows = memory[:3], memory[3:], []
    for row, now in zip(probabilities, moments, strict=True):
        if not np.isnan(row).any():
            goes_on = now.video == video and now.seconds > time
            weight = 1 + (weight * np.exp((time - now.seconds) / seconds) if goes_on else 0)
            (video, time), mean = now, mean + (row - mean) / weight
            row = mean
        rows.append(row)
    return np.array(rows), np.array([video, time, weight, *mean])
