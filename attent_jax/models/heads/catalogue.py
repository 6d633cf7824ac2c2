"""The heads, by the names that a model's configuration gives them."""

from attent_jax.models.heads.head import Head
from attent_jax.models.heads.one_class import Similarities, Softmax
from attent_jax.models.heads.pixels import Pixels
from attent_jax.models.heads.several_classes import Sigmoids

SOFTMAX, SIGMOIDS, SIMILARITIES, PIXELS = Softmax(), Sigmoids(), Similarities(), Pixels()
HEADS: dict[str, Head] = {head.name: head for head in (SOFTMAX, SIGMOIDS, SIMILARITIES, PIXELS)}


def head_of(model: object) -> Head:
    """Returns the head of a model or a checkpoint. That of a user's own model is a softmax."""
    return HEADS[getattr(getattr(model, "config", None), "head", SOFTMAX.name)]
