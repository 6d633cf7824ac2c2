"""Whether a batch shows many classes, as any comparison with the source's moments assumes."""

import jax
import jax.numpy as jnp

from attent_jax.core.contracts import Logits, Scalar
from attent_jax.core.rows import Rows
from attent_jax.models.heads.head import Head

# A varied batch is no more alike than this, or further by chance if the model has few classes.
_VARIED = 0.03
# A batch that is this much more alike has few classes. Among K classes, chance falls as 1 / √K.
# That matters, because a severe shift spreads one subject's answers over many of a thousand.
_MOST_BEYOND, _BEYOND_BY_CHANCE = 0.17, 0.7


def alikeness(logits: Logits, rows: Rows, head: Head) -> Scalar:
    """Returns the mean cosine between two images' predictions, each less the uniform one.

    Confident predictions count for more, as a corruption draws doubtful ones to a few classes.
    """
    p = head.shares(logits) - 1 / logits.shape[-1]
    lengths = jnp.linalg.norm(p, axis=-1)
    with_itself = rows.sum(lengths**2)
    return (jnp.sum(rows.sum(p) ** 2) - with_itself) / (rows.sum(lengths) ** 2 - with_itself)


def variety(logits: Logits, rows: Rows, head: Head) -> Scalar:
    """Returns 1 for a batch of many classes and 0 for one of few. It has no gradient."""
    alike = alikeness(jax.lax.stop_gradient(logits), rows, head)
    beyond = min(_MOST_BEYOND, _BEYOND_BY_CHANCE / logits.shape[-1] ** 0.5)
    degree = jnp.clip(1 - (alike - _VARIED) / beyond, 0, 1)
    return jnp.where((rows.count() > 1) & jnp.isfinite(alike), degree, 0)
