"""Has one class just become more frequent? Then an image in doubt is likelier to show it too."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.contracts import Logits, Scalar
from attent_jax.core.rows import Rows
from attent_jax.core.states import choose
from attent_jax.methods.chain import Done, Inner, Now, Stage
from attent_jax.methods.stages.reports import Decision, Drift, Recalled
from attent_jax.models.heads.catalogue import head_of

Probabilities = Float[Array, "batch classes"]

_USUAL_IMAGES = 128  # the most that the usual answers stand for; older ones fade
_CHANCE = 2  # standard errors


class Usual(NamedTuple):
    """The mean answer in the earlier batches of this shift, before any prior."""

    probabilities: Float[Array, "classes"]
    images: Scalar

    def added(self, probabilities: Probabilities, rows: Rows) -> "Usual":
        count = rows.count()
        images = jnp.minimum(self.images + count, jnp.maximum(_USUAL_IMAGES, count))
        change = count / jnp.maximum(images, 1) * (rows.mean(probabilities) - self.probabilities)
        return Usual(self.probabilities + change, images)


def surplus(
    probabilities: Probabilities, usual: Float[Array, "classes"], scenes: Scalar, rows: Rows
) -> Probabilities:
    """Returns, for each image, how far the others' mean answer exceeds the usual one and chance."""
    others = jnp.maximum(rows.count() - 1, 1)
    mean, square = ((rows.sum(x) - x) / others for x in (probabilities, probabilities**2))
    error = jnp.sqrt(jnp.maximum(square - mean**2, 0) / jnp.maximum(scenes - 1, 1))
    return jnp.maximum(mean - usual - _CHANCE * error, 0)


def with_prior(logits: Logits, surplus: Probabilities) -> Logits:
    """Adds the surplus to a uniform prior. The log-sum-exp stays, as SigLIP's sigmoids read it."""
    raised = logits + jnp.log1p(logits.shape[-1] * surplus)
    before, after = (jax.nn.logsumexp(x, axis=-1, keepdims=True) for x in (logits, raised))
    return raised + (before - after)


class FollowPrior(Stage):
    """Gives a shifted batch's answers the prior of the classes that have a surplus in it.

    A shift that draws answers to a wrong class does so in every batch, and so makes no surplus.
    Nor does a shuffled feed. The learner never sees the prior, so it cannot reinforce itself.
    """

    saved_as = "auto/usual"

    def init(self, now: Now, inner: Inner) -> Usual:
        return Usual(jnp.zeros(now.model.config.classes), jnp.zeros(()))

    def step(self, usual: Usual, now: Now, inner: Inner) -> tuple[Usual, Done]:
        done, view = inner.step(now), now.reports[Drift].view
        if head_of(now.model).is_multi_label:  # its classes do not compete
            return usual, done
        adapting, logits = now.reports[Decision].adapting, done.info.logits
        usual = choose(adapting & ~now.reports[Recalled].is_switch, usual, self.init(now, inner))
        probabilities = jax.nn.softmax(logits)
        rows = now.batch.rows.where(adapting & jnp.isfinite(probabilities).all(axis=-1))

        found = surplus(probabilities, usual.probabilities, view.scenes, rows)
        applies = rows.mask & (usual.images > 0) & view.has_variety
        found = jnp.where(applies[:, None], found, 0)
        done = done._replace(info=done.info._replace(logits=with_prior(logits, found)))
        return usual.added(probabilities, rows), done.recording(surplus=rows.mean(found).sum())
