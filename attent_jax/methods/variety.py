"""Whether a batch shows a mix of classes, as matching the source's statistics assumes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from attent_jax.core.rows import Rows

# On damaged photos, shuffled batches stayed under 0.02 and batches of one class above 0.15.
_MOST_ALIKE = 0.06


def is_varied(logits: Float[Array, "batch classes"], rows: Rows) -> Bool[Array, ""]:
    """By the mean cosine between two images' predictions, each less the uniform one.

    Confident predictions count for more, because damage draws the doubtful ones to a few classes.
    """
    p = jax.nn.softmax(logits) - 1 / logits.shape[-1]
    lengths = jnp.linalg.norm(p, axis=-1)
    own = rows.sum(lengths**2)
    alike = (jnp.sum(rows.sum(p) ** 2) - own) / (rows.sum(lengths) ** 2 - own)
    return (rows.count() > 1) & (alike < _MOST_ALIKE)
