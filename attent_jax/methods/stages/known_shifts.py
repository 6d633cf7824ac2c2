"""The shifts that a taught model knows from the start, as arrays among its source statistics.

A head that was taught under a shift has seen the features that `auto` gave there. So the model
takes along what `auto` had learnt, and `Recall` starts with that in its memory.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from attent_jax.core.contracts import SourceStatistics, Weights
from attent_jax.methods.evidence import Evidence
from attent_jax.methods.stages.reports import POOLED_IMAGES, Shift

# Each has a row for each shift, and the latest comes last.
KNOWN_SHIFTS = _POSITIONS, _PATCHES, _WEIGHTS, _COUNTS = tuple(
    f"shift_{name}" for name in ("positions", "patches", "weights", "counts")
)


def as_arrays(shifts: Shift) -> dict[str, np.ndarray]:
    """Takes a memory's places. A shift of a camera's own past means nothing without that past."""
    shifts = jax.device_get(shifts)
    places = [
        n for n in shifts.last_seen.argsort() if shifts.number[n] and not shifts.of_own_past[n]
    ]
    if not (places and shifts.weights):
        return {}
    weights = [each.reshape(len(each), -1) for each in jax.tree.leaves(shifts.weights)]
    counts = [shifts.scenes, shifts.images, shifts.images_learnt, *shifts.evidence]
    arrays: Any = (shifts.position, shifts.patches, np.hstack(weights), np.stack(counts, axis=1))
    return {name: each[places] for name, each in zip(KNOWN_SHIFTS, arrays, strict=True)}


def left_alone(known: Mapping[str, np.ndarray], source: Weights) -> dict[str, np.ndarray]:
    """Returns the same shifts, marked so that `auto` answers them with the `source` weights.

    Their maps have had all their trials, and they have learnt from endlessly many images.
    """
    counts, flat = np.zeros_like(known[_COUNTS]), np.asarray(ravel_pytree(source)[0])
    counts[:, 0], counts[:, 1], counts[:, 2] = known[_COUNTS][:, 0], POOLED_IMAGES, np.inf
    return {**known, _COUNTS: counts, _WEIGHTS: np.tile(flat, (len(counts), 1))}


def known_shifts(statistics: SourceStatistics, none: Shift) -> list[Shift]:
    """Returns none if the learner adapts other weights than those that were learnt."""
    flat, unravel = ravel_pytree(none.weights)
    if _WEIGHTS not in statistics or statistics[_WEIGHTS].shape[1] != len(flat):
        return []
    rows = zip(*(statistics[name] for name in KNOWN_SHIFTS), strict=True)
    return [
        none._replace(
            number=jnp.int32(number),
            last_seen=jnp.int32(number),
            position=position,
            patches=patches,
            weights=unravel(weights),
            scenes=counts[0],
            images=counts[1],
            images_learnt=counts[2],
            evidence=Evidence(*counts[3:]),
        )
        for number, (position, patches, weights, counts) in enumerate(rows, 1)
    ]
