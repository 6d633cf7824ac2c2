"""Has this one frame shifted, and is it the shift of the frames before it?"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from attent_jax.core.choices import MapChoice, WeightsChoice
from attent_jax.core.contracts import Scalar, StepInfo
from attent_jax.core.states import choose
from attent_jax.methods.chain import Done, Inner, Now, Stage
from attent_jax.methods.stages.detect import Detect, RecordDrift
from attent_jax.methods.stages.reports import Drift, Flag
from attent_jax.stats.early import SIGNATURE, finish_from_early_blocks

# Under a milder shift, most of a frame's gap from the source is its content, and closing it harms.
_FAR = 2


class DetectInFrames(Detect):
    fewest_images = 1  # a single scene shifts by lying further out than nearly all of the sample


class RecordDriftOfFrames(RecordDrift):
    fewest_images = 1


class Followed(NamedTuple):
    adapting: Flag
    number: Int[Array, ""]  # of the shift, from 1
    position: Float[Array, "numbers"]  # the mean of its frames' signatures
    steps: Scalar


class FollowShift(Stage):
    """Rests unless the frame has shifted far, and starts the inner stages anew at a new shift."""

    saved_as, flag, restarts = "auto", "--drift auto", True

    def init(self, now: Now, inner: Inner) -> Followed:
        nowhere = jnp.zeros_like(now.frozen.statistics[SIGNATURE][0])
        return Followed(jnp.array(False), jnp.int32(0), nowhere, jnp.zeros(()))

    def step(self, own: Followed, now: Now, inner: Inner) -> tuple[Followed, Done]:
        drift, weights = now.reports[Drift], now.frozen.weights
        adapting, position = drift.score > _FAR, drift.view.true_position
        # Two shifts differ if either is nearer to the source than to the other.
        nearer = jnp.minimum(jnp.linalg.norm(position), jnp.linalg.norm(own.position))
        is_new = adapting & (jnp.linalg.norm(position - own.position) > nearer)

        def of_the_source() -> StepInfo:
            if now.model.config.taps:  # a decoder may read the early blocks too
                return StepInfo.of(now.model(weights, now.batch.images))
            return StepInfo.of(finish_from_early_blocks(now.model, weights, drift.partway))

        inner = inner.at(choose(is_new, inner.init(now), inner.state))
        done = inner.step_if(adapting, now, of_the_source)

        steps, metrics = own.steps * ~is_new + adapting, done.info.metrics
        mean = own.position + adapting * (position - own.position) / jnp.maximum(steps, 1)
        own = Followed(adapting, own.number + is_new, mean, steps)
        kept = jnp.where(
            adapting & ("loss" in metrics), WeightsChoice.KEEP_LEARNT, WeightsChoice.SOURCE
        )
        learns = jnp.isfinite(metrics.get("loss", jnp.nan))
        return own, done.recording(
            adapting=adapting,
            shift=own.number * adapting,
            restarted=is_new & (own.number > 1),
            map_choice=jnp.where(adapting, metrics["map_choice"], MapChoice.NONE),
            weights_choice=jnp.where(learns, WeightsChoice.LEARN, kept),
        )

    def in_force(self, own: Followed, now: Now, inner: Inner) -> tuple[Now, Inner]:
        return now, inner.at(choose(own.adapting, inner.state, inner.init(now)))
