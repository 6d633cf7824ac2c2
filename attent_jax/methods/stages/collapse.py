"""Has learning collapsed onto a few classes? This is told without labels.

Uniform answers prove nothing, because the feed may really show one class. So when the answers turn
uniform, the last parameters that gave varied ones answer the same images. It is a collapse only if
theirs are still varied.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from attent_jax.core.contracts import Logits, Weights
from attent_jax.core.rows import Rows
from attent_jax.core.states import choose
from attent_jax.methods.chain import Done, Inner, Now, Stage

Counts = Float[Array, "bins"]

COLLAPSE_WARNING = (
    "the answers collapsed onto a few classes, so the rate was too high. Only under --on-collapse "
    "undo does the model go back, and on at a tenth of the rate"
)

_BINS = 1024  # further classes share them, so the state's shape is the same for every model
_STRETCH = 32  # images that are judged together
# Of 32 images and as many classes, these are about 4, 11 and 16 classes in equal shares.
_UNIFORM, _VARIED, _HEALTHY = 0.4, 0.7, 0.8
_SLOWER_AFTER_A_COLLAPSE = 10  # or the same rate would bring the same collapse


class Watch(NamedTuple):
    healthy: Weights
    candidate: Weights  # those that this stretch began with
    answers: Counts
    second_opinions: Counts
    collapsed: Bool[Array, ""]  # the last verdict


def _start_watch(params: Weights) -> Watch:
    return Watch(params, params, jnp.zeros(_BINS), jnp.zeros(_BINS), jnp.array(False))


def _evenness(counts: Counts, classes: int) -> Float[Array, ""]:
    """Returns the log of Simpson's effective number of classes: 0 for one, 1 for the most."""
    total = jnp.maximum(counts.sum(), 1)
    effective = total**2 / jnp.maximum(jnp.sum(counts**2), 1)
    return jnp.log(effective) / jnp.log(jnp.clip(total, 2, max(2, min(classes, _STRETCH))))


def _count(logits: Logits, rows: Rows) -> Counts:
    return rows.sum(jax.nn.one_hot(logits.argmax(axis=-1) % _BINS, _BINS))


def _watched(
    watch: Watch, params: Weights, logits: Logits, rows: Rows, answer: Callable[[Weights], Logits]
) -> tuple[Watch, Bool[Array, ""]]:
    """Takes in a batch to which `params` gave `logits`, and says whether a collapse has begun."""
    classes = logits.shape[-1]
    candidate = choose(watch.answers.sum() == 0, params, watch.candidate)
    answers = watch.answers + _count(logits, rows)
    uniform = (_evenness(answers, classes) < _UNIFORM) & (answers.sum() > 1)
    opinions = watch.second_opinions + jax.lax.cond(
        uniform, lambda: _count(answer(watch.healthy), rows), lambda: jnp.zeros_like(answers)
    )
    over = answers.sum() >= _STRETCH
    contradicted = (opinions.sum() >= _STRETCH / 2) & (_evenness(opinions, classes) > _VARIED)
    healthy = choose(over & (_evenness(answers, classes) > _HEALTHY), candidate, watch.healthy)
    collapsed = jnp.where(over, uniform & contradicted, watch.collapsed)
    after = Watch(healthy, candidate, answers * ~over, opinions * ~over, collapsed)
    return after, collapsed & ~watch.collapsed


@dataclass(frozen=True)
class WatchForCollapse(Stage):
    """Records each collapse of a `Descent`. No stage inside it may keep a state."""

    undoes: bool  # whether it then returns to healthy parameters

    saved_as = "collapse"

    def init(self, now: Now, inner: Inner) -> Watch:
        return _start_watch(inner.state.params)

    def step(self, watch: Watch, now: Now, inner: Inner) -> tuple[Watch, Done]:
        images, rows = now.batch[:2]

        def answer(params: Weights) -> Logits:
            return now.model(now.frozen.weights | params, images, rows=rows).logits

        state, info, reports = inner.step(now)
        watch, collapsed = _watched(watch, inner.state.params, info.logits, rows, answer)
        if self.undoes:
            undone = state.restarted(watch.healthy, _SLOWER_AFTER_A_COLLAPSE)
            watch, state = choose(collapsed, (_start_watch(watch.healthy), undone), (watch, state))
        return watch, Done(state, info, reports).recording(collapsed=collapsed)
