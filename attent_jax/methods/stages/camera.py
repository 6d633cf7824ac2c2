"""Is it a fixed camera? Then its own past is a far better reference than the source is."""

import jax
import jax.numpy as jnp

from attent_jax.core.contracts import Outputs
from attent_jax.core.quantities import unit_length
from attent_jax.methods.chain import Done, Inner, Now, Stage
from attent_jax.methods.evidence import outcomes
from attent_jax.methods.scenes import THUMBNAIL
from attent_jax.methods.stages.reports import Answer, Decision, Drift, Past, Scene
from attent_jax.models.heads.catalogue import HEADS, head_of
from attent_jax.stats.early import PATCHES, pooled_moments
from attent_jax.stats.sample import SAMPLE, sample_in

_SAME_SCENE = 0.5  # the frames' mean correlation with the past, which a corruption lowers
_SAME_LAYOUT = 0.9  # the same, which noise and blur stay above


def compare(past: Past, drift: Drift) -> Scene:
    """The same scene has shifted if it has moved further than a new subject would move it.

    If its layout has changed and it still looks clean, something has come into view instead. A map
    to the past would make that look like the background.
    """
    view, limits = drift.view, drift.limits
    correlation = jnp.sum(unit_length(past.thumbnail) * view.thumbnail)
    is_same = correlation > _SAME_SCENE
    has_visitor = (correlation < _SAME_LAYOUT) & (drift.score < 1)
    gap = jnp.linalg.norm(view.true_position - past.position)
    score = jnp.where(has_visitor, 0, gap / jnp.maximum(limits.between_subjects, 1e-6))
    return Scene(past, is_same, score, may_be_new=~is_same & ~view.has_variety)


def _past_of(now: Now, source: Outputs) -> Past:
    view, (images, rows) = now.reports[Drift].view, now.batch[:2]
    patches = pooled_moments(now.model.patches(now.frozen.weights, images), rows)
    answers = outcomes(source.logits, head_of(now.model))
    means = view.mean(source.features, rows), view.mean(answers, rows)
    return Past(view.thumbnail, view.true_position, patches, *means)


class Camera(Stage):
    """Reports the `Scene`. Afterwards, a new scene that was taken for clean becomes the past."""

    saved_as, flag, statistics = "auto/past", "--drift auto", (PATCHES, SAMPLE)

    def init(self, now: Now, inner: Inner) -> Past:
        statistics, config = now.frozen.statistics, now.model.config
        signatures, features = sample_in(statistics)
        blank, nowhere = jnp.zeros(THUMBNAIL**2), jnp.zeros(signatures.shape[1])
        no_answer = jnp.zeros(outcomes(jnp.zeros((1, config.classes)), HEADS[config.head]).size)
        return Past(blank, nowhere, statistics[PATCHES], features[0], no_answer)

    def step(self, past: Past, now: Now, inner: Inner) -> tuple[Past, Done]:
        scene = compare(past, now.reports[Drift])
        done = inner.step(now.reporting(scene))
        is_new = scene.may_be_new & ~done.reports[Decision].adapting
        source = done.reports[Answer].outputs  # at rest, no stage has replaced it
        return jax.lax.cond(is_new, lambda: _past_of(now, source), lambda: past), done
