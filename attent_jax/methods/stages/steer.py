"""The gate of `fast`: when should any learner adapt, rest, or start over?

It goes by a distance with fixed limits, and so needs no sample of the source. That distance is not
the drift score, which it only records.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from attent_jax.core.contracts import Images, Scalar, StepInfo, Weights
from attent_jax.core.states import choose
from attent_jax.methods import drift
from attent_jax.methods.chain import Done, Inner, Now, Stage
from attent_jax.methods.drift import View, placed, reach
from attent_jax.stats.early import SIGNATURE, finish_from_early_blocks, signatures_of

_SUBJECT = 0.36  # how far the choice of subject may move a batch, however many photos it has


class Place(NamedTuple):
    position: Float[Array, "numbers"]
    scenes: Scalar


class Steering(NamedTuple):
    shift: Place  # that the learner has adapted to; of no scenes at first
    adapting: Bool[Array, ""]


class Course(NamedTuple):
    adapting: Bool[Array, ""]
    restarts: Bool[Array, ""]


def course_for(own: Steering, view: View) -> Course:
    distance = jnp.linalg.norm(view.position)
    is_shifted = view.has_variety & (distance / reach(_SUBJECT, view.scenes) > 1)
    gap, has_shift = jnp.linalg.norm(view.position - own.shift.position), own.shift.scenes > 0
    is_same = has_shift & (gap < reach(_SUBJECT, view.scenes, own.shift.scenes))
    # Once adapting, it takes less to go on, or a distance near the limit would flicker.
    adapting = is_shifted | (own.adapting & is_same & (gap < distance))
    return Course(adapting, restarts=adapting & has_shift & ~is_same)


class Steer(Stage):
    """Adapts only under a shift. At rest it answers as the source, and keeps what was learnt."""

    saved_as, flag, restarts = "steering", "--drift", True
    statistics, fewest_images = (SIGNATURE,), drift.FEWEST_IMAGES

    def init(self, now: Now, inner: Inner) -> Steering:
        nowhere = Place(jnp.zeros_like(now.frozen.statistics[SIGNATURE][0]), jnp.zeros(()))
        return Steering(nowhere, jnp.array(False))

    def step(self, own: Steering, now: Now, inner: Inner) -> tuple[Steering, Done]:
        model, frozen, batch, _ = now
        signatures, partway = signatures_of(model, frozen.weights, batch.images)
        view = drift.view_of(batch, drift.whitened(signatures, frozen.statistics))
        adapting, restarts = course_for(own, view)
        fresh = (self.init(now, inner).shift, inner.init(now))
        shift, state = choose(restarts, fresh, (own.shift, inner.state))

        def rest() -> StepInfo:
            return StepInfo.of(finish_from_early_blocks(model, frozen.weights, partway))

        done = inner.at(state).step_if(adapting, now, rest)
        learnt = (placed(shift, view), done.state)
        shift, state = choose(adapting & view.has_variety, learnt, (shift, state))
        score = drift.score_of(batch, signatures, frozen.statistics)
        done = done.recording(drift=score, adapting=adapting, restarted=restarts)
        return Steering(shift, adapting), done._replace(state=state)

    def answer(self, own: Steering, now: Now, inner: Inner, images: Images) -> StepInfo:
        def rest() -> StepInfo:
            source = StepInfo.of(now.model(now.frozen.weights, images))
            return source if inner.learner(now.model).answer else source._replace(features=None)

        return jax.lax.cond(own.adapting, lambda: inner.answer(now, images), rest)

    def adapted_weights(self, own: Steering, now: Now, inner: Inner) -> Weights:
        unadapted = inner.at(inner.init(now)).adapted_weights(now)
        return choose(own.adapting, inner.adapted_weights(now), unadapted)
