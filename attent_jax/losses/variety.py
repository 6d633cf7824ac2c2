"""Whether a batch shows many classes, as any comparison with the source's moments assumes."""

import jax
import jax.numpy as jnp

from attent_jax.core.contracts import Logits, Scalar
from attent_jax.core.rows import Rows
from attent_jax.models.heads.head import Head

# Most batches of one class lay above the second, even under a severe corruption.
_VARIED, _NARROW = 0.03, 0.2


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
    degree = jnp.clip((_NARROW - alike) / (_NARROW - _VARIED), 0, 1)
    return jnp.where((rows.count() > 1) & jnp.isfinite(alike), degree, 0)
