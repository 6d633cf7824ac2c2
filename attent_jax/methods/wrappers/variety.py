"""Learning only from a mix of classes, which matching the source's statistics assumes."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool

from attent_jax.core.contracts import Batch, Build, Frozen, Logits, Method, Model, StepInfo
from attent_jax.core.logits import Head, head_of
from attent_jax.core.rows import Rows
from attent_jax.core.states import choose
from attent_jax.methods.descent import blank_unless

# On corrupted photos, shuffled batches stayed under 0.02 and batches of one class above 0.15.
_MOST_ALIKE = 0.06


def is_varied(logits: Logits, rows: Rows, head: Head = Head.SOFTMAX) -> Bool[Array, ""]:
    """Tells by the mean cosine between two images' predictions, each less the uniform one.

    Confident predictions count for more, as a corruption draws doubtful ones to a few classes.
    """
    p = head.shares(logits) - 1 / logits.shape[-1]
    lengths = jnp.linalg.norm(p, axis=-1)
    own = rows.sum(lengths**2)
    alike = (jnp.sum(rows.sum(p) ** 2) - own) / (rows.sum(lengths) ** 2 - own)
    return (rows.count() > 1) & (alike < _MOST_ALIKE)


def learning_if(condition: Callable, metric: str, build: Build, model: Model) -> Method:
    """Drops each step whose logits and rows fail `condition`, which is recorded as `metric`."""
    method = build(model)

    def step(frozen: Frozen, before: Any, batch: Batch) -> tuple[Any, StepInfo]:
        after, info = method.step(frozen, before, batch)
        passed = condition(info.logits, batch.rows, head_of(model))
        metrics = blank_unless(passed, info.metrics) | {metric: passed}
        return choose(passed, after, before), StepInfo(info.logits, metrics)

    return method._replace(step=step)
