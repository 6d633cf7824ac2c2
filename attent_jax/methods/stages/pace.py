"""How long should a step be? One rate must suit every model, and every mix of classes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.contracts import Logits, Scalar, Weights
from attent_jax.core.offers import Offer
from attent_jax.core.rows import Rows
from attent_jax.losses.variety import variety
from attent_jax.methods.chain import Done, Inner, Now, Stage
from attent_jax.models.heads.catalogue import head_of
from attent_jax.models.heads.head import Head
from attent_jax.models.heads.linear import Linear
from attent_jax.models.parameters import late_layer_norms

_HALVED_AFTER = 8  # steps
# A model in more doubt is often wrong, and longer steps on one class would teach it that mistake.
_MOST_DOUBT = 0.25
# The heads of ViT-B and DINOv2 amplify by about 20, and SigLIP's by 65.
_MOST_AMPLIFIED = 25


def _size_of_layer(path: str, source: Weights) -> Scalar | float:
    """Returns the root of a norm's typical scale. Those scales differ tenfold between models."""
    scale = source.get(f"{path.rpartition('/')[0]}/scale")
    return 1.0 if scale is None else jnp.mean(scale**2) ** 0.25


def _amplification(features: Float[Array, "batch width"], rows: Rows, source: Weights) -> Scalar:
    """Returns how far a logit can move from the others if the features change by their length."""
    kernel = Linear.of(source).kernel
    columns = jnp.linalg.norm(kernel - kernel.mean(axis=1, keepdims=True), axis=0)
    return jnp.nan_to_num(rows.mean(jnp.linalg.norm(features, axis=-1)) * columns.mean())


def _doubt(logits: Logits, rows: Rows, head: Head) -> Scalar:
    """Returns the mean probability that the model gives to being wrong, up to a limit."""
    surest = jax.nn.softmax(head.choices(logits)).max(axis=-1)
    return jnp.clip(jnp.nan_to_num(1 - rows.mean(surest).mean()), 0, _MOST_DOUBT)


class Pace(Stage):
    """Scales the step of a `Descent` to each layer's size, and shortens it as the steps go by.

    A head that amplifies the features more than usual, as a zero-shot one does, shortens it too.

    It also follows the model's doubt, which is what the shift has left to win back. On a batch of
    few classes it does so more strictly, because a step partly teaches the model those classes,
    which harms the next ones. The late LayerNorms learn a class soonest, and so move least.
    """

    flag, needs = "--pace relative", (Offer.STAGES,)

    def step(self, own: None, now: Now, inner: Inner) -> tuple[None, Done]:
        done, before, source = inner.step(now), inner.state, now.frozen.weights
        logits, rows, head = done.info.logits, now.batch.rows, head_of(now.model)
        varied, doubt = variety(logits, rows, head), _doubt(logits, rows, head)
        on_many_classes = 2 * jnp.sqrt(doubt)
        on_few_classes = dict.fromkeys(source, 2 * doubt)
        on_few_classes |= dict.fromkeys(late_layer_norms(source), doubt**2)
        length = 1 / (1 + before.steps / _HALVED_AFTER)
        if (features := done.info.features) is not None:
            length /= jnp.maximum(_amplification(features, rows, source) / _MOST_AMPLIFIED, 1)

        def paced(path: str) -> Array:
            share = length * _size_of_layer(path, source)
            if path in source:  # anything else, such as a predictor, never harms an answer
                share *= varied * on_many_classes + (1 - varied) * on_few_classes[path]
            return before.params[path] + share * (done.state.params[path] - before.params[path])

        state = done.state._replace(params={path: paced(path) for path in before.params})
        return own, done._replace(state=state).recording(variety=varied)
