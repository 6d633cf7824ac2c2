"""Class-conditional feature alignment (Kojima, Matsuo and Iwasawa 2022)."""

import jax.numpy as jnp

from attent_jax.core.contracts import Loss, Outputs, Scalar, SourceStatistics
from attent_jax.core.quantities import squash
from attent_jax.core.rows import Rows
from attent_jax.losses.cmd import cmd, norm
from attent_jax.models.heads.head import Head

_ORDER = 3
_SPAN = 2.0  # of tanh


def cfa(head: Head) -> Loss:
    """Matches the moments of the squashed features, and their mean in each predicted class.

    Classes that are absent from the batch, or from the source, are left out of the second term.
    """

    def evaluate(outputs: Outputs, source: SourceStatistics, rows: Rows) -> Scalar:
        h = squash(outputs.features)
        overall = cmd(rows.moments(h, _ORDER), source["squashed_features"][:_ORDER], _SPAN)

        source_counts, source_means = source["class_means"][:, 0], source["class_means"][:, 1:]
        members = head.present(outputs.logits).astype(h.dtype)
        counts = rows.sum(members)
        means = rows.sum_outer(members, h) / jnp.maximum(counts, 1)[:, None]
        present = (counts > 0) & (source_counts > 0)
        gaps = jnp.where(present, norm(means - source_means) / _SPAN, 0)
        return overall + gaps.sum() / jnp.maximum(present.sum(), 1)

    return Loss(evaluate, needs=frozenset({"squashed_features", "class_means"}))
