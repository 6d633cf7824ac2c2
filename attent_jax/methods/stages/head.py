"""Acting on the head: the stages that change an answer once it has been given."""

import jax
import jax.numpy as jnp

from attent_jax.methods.chain import Done, Inner, Now, Stage


class CorrectPrior(Stage):
    """ROID's last step: it scales the logits by the batch's smoothed prior, which shrinks them all.

    Their softmax is then no probability, so this lies outside `LearnIfVaried`, which takes one.
    """

    def step(self, own: None, now: Now, inner: Inner) -> tuple[None, Done]:
        done, rows = inner.step(now), now.batch.rows
        logits = done.info.logits
        prior, classes = rows.mean(jax.nn.softmax(logits)), logits.shape[-1]
        smoothing = jnp.maximum(1 / rows.count(), 1 / classes) / prior.max()
        corrected = logits * (prior + smoothing) / (1 + smoothing * classes)
        return own, done._replace(info=done.info._replace(logits=corrected))
