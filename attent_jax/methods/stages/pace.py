"""How long should a step be? One rate must suit every model, and every mix of classes."""

import jax.numpy as jnp
from jaxtyping import Array

from attent_jax.core.contracts import Scalar, Weights
from attent_jax.core.offers import Offer
from attent_jax.losses.variety import variety
from attent_jax.methods.chain import Done, Inner, Now, Stage
from attent_jax.models.heads.catalogue import head_of
from attent_jax.models.parameters import late_layer_norms

_HALVED_AFTER = 8  # steps


def _size_of_layer(path: str, source: Weights) -> Scalar | float:
    """Returns the root mean square of a norm's scale, which differs tenfold between models."""
    scale = source.get(f"{path.rpartition('/')[0]}/scale")
    return 1.0 if scale is None else jnp.sqrt(jnp.mean(scale**2))


class Pace(Stage):
    """Scales the step of a `Descent` to each layer's size, and shortens it as the steps go by.

    On a batch of few classes the late LayerNorms stay, because they would learn the class, and not
    the shift.
    """

    flag, needs = "--pace relative", (Offer.STAGES,)

    def step(self, own: None, now: Now, inner: Inner) -> tuple[None, Done]:
        done, before, source = inner.step(now), inner.state, now.frozen.weights
        varied = variety(done.info.logits, now.batch.rows, head_of(now.model))
        late, decay = late_layer_norms(source), 1 / (1 + before.steps / _HALVED_AFTER)

        def paced(path: str) -> Array:
            share = decay * _size_of_layer(path, source) * (varied if path in late else 1)
            return before.params[path] + share * (done.state.params[path] - before.params[path])

        state = done.state._replace(params={path: paced(path) for path in before.params})
        return own, done._replace(state=state).recording(variety=varied)
