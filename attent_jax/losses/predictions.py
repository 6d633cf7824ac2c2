"""The losses that read nothing but the predictions.

Under a multi-label head each class is a choice of its own, and the choices' terms add. Under a
pixel-wise head each patch is an answer.
"""

import jax
import jax.numpy as jnp

from attent_jax.core.contracts import Loss, Outputs, Scalar, SourceStatistics
from attent_jax.core.quantities import entropy_of
from attent_jax.core.rows import Rows
from attent_jax.losses.cmd import cmd
from attent_jax.models.heads.catalogue import SOFTMAX
from attent_jax.models.heads.head import Head

_ORDER = 3


def tent(head: Head = SOFTMAX) -> Loss:
    """Tent (Wang et al. 2021; Eq. 4 of the Attent paper): the predictions' mean entropy."""

    def evaluate(outputs: Outputs, source: SourceStatistics, rows: Rows) -> Scalar:
        logits, rows = head.each_answer(outputs.logits, rows)
        return rows.mean(head.entropy(logits))

    return Loss(evaluate)


def pseudo_label(head: Head) -> Loss:
    """Pseudo-labels (Lee 2013): the cross-entropy against the likeliest class; no threshold."""

    def evaluate(outputs: Outputs, source: SourceStatistics, rows: Rows) -> Scalar:
        logits, rows = head.each_answer(outputs.logits, rows)
        log_p = jax.nn.log_softmax(head.choices(logits))
        return -rows.mean(jnp.take_along_axis(log_p, log_p.argmax(-1, keepdims=True), -1)).sum()

    return Loss(evaluate)


def shot_im(head: Head) -> Loss:
    """SHOT-IM (Liang, Hu and Feng 2020): Tent, minus the entropy of the mean prediction."""

    def evaluate(outputs: Outputs, source: SourceStatistics, rows: Rows) -> Scalar:
        logits, rows = head.each_answer(outputs.logits, rows)
        mean_p = rows.mean(jax.nn.softmax(head.choices(logits)))
        return rows.mean(head.entropy(logits)) - entropy_of(mean_p).sum()

    return Loss(evaluate)


def tent_cmd(head: Head) -> Loss:
    """The ablation “Tent + CMD” (Section 4.5): matches the moments of the predictions' entropy."""

    def evaluate(outputs: Outputs, source: SourceStatistics, rows: Rows) -> Scalar:
        logits, rows = head.each_answer(outputs.logits, rows)
        moments = rows.moments(head.entropy(logits), _ORDER)
        goal = source["prediction_entropy"][:_ORDER]
        return cmd(moments[:, None], goal[:, None], head.highest_entropy(logits.shape[-1]))

    return Loss(evaluate, needs=frozenset({"prediction_entropy"}))
