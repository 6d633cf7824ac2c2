"""What should be done with this batch: rest, try the map, or learn?"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array

from attent_jax.core.contracts import Outputs, Scalar
from attent_jax.methods import drift
from attent_jax.methods.chain import Done, Inner, Now, Stage
from attent_jax.methods.stages.reports import Answer, Decision, Drift, Flag, Recalled, Scene, Shift
from attent_jax.stats.early import finish_from_early_blocks
from attent_jax.stats.sample import SAMPLE, sample_in


def pass_if(condition: Flag, now: Now, run: Callable[[], Outputs]) -> Outputs:
    """Runs a forward pass only if it is needed, and otherwise returns zeros."""
    images, width = len(now.batch.images), sample_in(now.frozen.statistics).features.shape[1]
    zeros = Outputs(jnp.zeros((images, now.model.config.classes)), jnp.zeros((images, width)))
    return jax.lax.cond(condition, run, lambda: zeros)


def goes_on(was_adapting: Flag, score: Scalar, scene: Scene, recalled: Recalled) -> Flag:
    """Once it adapts, it goes on while the shift is the same, or a score near 1 would flicker."""
    still = jnp.where(scene.is_same, scene.score > 1, ~recalled.is_switch | (score > 1))
    return was_adapting & still


@dataclass(frozen=True)
class Decide(Stage):
    """Reports the `Decision`, and the source model's `Answer`. Its state is whether it adapts."""

    learn_for: int  # images of each shift; 0 for no limit

    saved_as, flag, statistics = "auto/adapting", "--drift auto", (SAMPLE,)

    def init(self, now: Now, inner: Inner) -> Array:
        return jnp.array(False)

    def step(self, was_adapting: Flag, now: Now, inner: Inner) -> tuple[Flag, Done]:
        view, limits, score, partway = now.reports[Drift]
        scene, shift, rows = now.reports[Scene], now.reports[Shift], now.batch.rows
        continues = goes_on(was_adapting, score, scene, now.reports[Recalled])
        map_is_in_doubt = shift.is_tried_with(rows.count())

        # Well inside a shift nothing reads the source's answer, so its pass is left out.
        source = pass_if(
            ~continues | map_is_in_doubt,
            now,
            lambda: finish_from_early_blocks(now.model, now.frozen.weights, partway),
        )

        def starts() -> Flag:
            statistics = now.frozen.statistics
            closer = drift.score_with_features(view, limits, source.features, statistics, rows)
            return jnp.where(scene.is_same, scene.score, closer) > 1

        adapting = jax.lax.cond(continues, lambda: continues, starts)

        has_more_to_learn = (shift.images_learnt < self.learn_for) | (self.learn_for == 0)
        can_learn = view.has_variety & ~scene.is_same & bool(shift.weights) & has_more_to_learn
        decision = Decision(adapting, adapting & map_is_in_doubt, adapting & can_learn)
        done = inner.step(now.reporting(decision, Answer(source)))
        return adapting, done.recording(adapting=adapting)

    def in_force(self, adapting: Flag, now: Now, inner: Inner) -> tuple[Now, Inner]:
        return now.reporting(Decision(adapting, jnp.array(False), jnp.array(False))), inner
