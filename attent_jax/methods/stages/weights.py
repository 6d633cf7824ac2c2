"""Acting on the weights: the stages that say when the learner takes a step, and from where."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool

from attent_jax.core.choices import WeightsChoice
from attent_jax.core.contracts import Images, Logits, Model, Outputs, Scalar, StepInfo
from attent_jax.core.offers import Offer, offers_of
from attent_jax.core.rows import Rows
from attent_jax.core.states import choose
from attent_jax.losses.variety import alikeness
from attent_jax.methods.chain import Done, Inner, Now, Stage
from attent_jax.methods.descent import blank_unless
from attent_jax.methods.stages.reports import Answer, Decision, Recalled, Shift
from attent_jax.models.heads.catalogue import SOFTMAX, head_of
from attent_jax.models.heads.head import Head

# On corrupted photos, shuffled batches stayed under 0.02 and batches of one class above 0.15.
_MOST_ALIKE = 0.06


def is_varied(logits: Logits, rows: Rows, head: Head = SOFTMAX) -> Bool[Array, ""]:
    return (rows.count() > 1) & (alikeness(logits, rows, head) < _MOST_ALIKE)


class LearnIfVaried(Stage):
    """Drops a step on few classes, because matching the source's statistics assumes a mix."""

    flag, fewest_images = "--learn-from varied", 2

    def step(self, own: None, now: Now, inner: Inner) -> tuple[None, Done]:
        state, info, reports = inner.step(now)
        varied = is_varied(info.logits, now.batch.rows, head_of(now.model))
        done = Done(choose(varied, state, inner.state), info, reports)
        return own, done.recording(**blank_unless(varied, info.metrics), varied=varied)


def _over_rows(model: Model, real: Rows) -> Model:
    """Returns a model whose batch statistics are of these rows, which `answer` is not told."""

    def run(weights: Any, images: Images, rows: Rows | None = None, **asked: Any) -> Outputs:
        return model(weights, images, rows=None if rows is None else real, **asked)

    return model if Offer.SEPARATE_IMAGES in offers_of(model) else run


@dataclass(frozen=True)
class LearnFor(Stage):
    """Learns from this many images, and then only answers, at the source model's cost."""

    images: int

    saved_as = "learn_for"

    def init(self, now: Now, inner: Inner) -> Scalar:
        return jnp.float32(self.images)

    def step(self, left: Scalar, now: Now, inner: Inner) -> tuple[Scalar, Done]:
        images, rows = now.batch[:2]
        answering = now._replace(model=_over_rows(now.model, rows))
        done = inner.step_if(left > 0, now, lambda: inner.answer(answering, images))
        return jnp.maximum(left - rows.count(), 0), done


class LearnShift(Stage):
    """Lets the learner go on from the weights of the batch's `Shift`, if the `Decision` says so."""

    restarts = True

    def step(self, own: None, now: Now, inner: Inner) -> tuple[None, Done]:
        (adapting, tries, learns), shift = now.reports[Decision], now.reports[Shift]
        remembered = now.frozen._replace(weights=now.frozen.weights | shift.weights)
        reloads = adapting & now.reports[Recalled].is_switch
        inner = inner.at(choose(reloads, inner.init(now._replace(frozen=remembered)), inner.state))

        done = inner.step_if(learns, now, lambda: StepInfo.of(now.reports[Answer].outputs))

        learnt = shift._replace(
            weights=inner.at(done.state).adapted_weights(now),
            images_learnt=shift.images_learnt + learns * now.batch.rows.count(),
        )
        keeps = adapting & ~tries & (shift.images_learnt > 0) & jnp.isfinite(shift.images_learnt)
        choice = jnp.where(keeps, WeightsChoice.KEEP_LEARNT, WeightsChoice.SOURCE)
        done = done.recording(weights_choice=jnp.where(learns, WeightsChoice.LEARN, choice))
        return own, done._replace(reports=now.reporting(learnt).reports)

    def in_force(self, own: None, now: Now, inner: Inner) -> tuple[Now, Inner]:
        return now, inner.at(choose(now.reports[Decision].adapting, inner.state, inner.init(now)))
