"""What a run records beside its answers: the source model's, the probabilities, the features."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from attent_jax.core.contracts import Batch, Frozen, Method, Model, StepInfo
from attent_jax.core.quantities import of_each_image
from attent_jax.core.states import named_arrays
from attent_jax.models.heads.catalogue import head_of
from attent_jax.models.heads.head import Head
from attent_jax.stats.measure import EACH_IMAGES_FEATURES

FRAME_SIZES = "frame_sizes"


def _answered_at_rest(before: Any, after: Any) -> Bool[Array, ""]:
    """Returns whether the step between these states answered as the source model."""
    # Gathering answers before it learns.
    arrays = named_arrays(before if "gather/filled" in named_arrays(before) else after)
    return ~arrays.get("auto/adapting", arrays.get("steering/adapting", jnp.array(True)))


def with_baseline(method: Method, model: Model) -> Method:
    """Adds metrics with a row for each image. They cost a forward pass, and none at rest."""
    head = head_of(model)

    def step(frozen: Frozen, state: Any, batch: Batch) -> tuple[Any, StepInfo]:
        after, info = method.step(frozen, state, batch)
        logits = jax.lax.cond(
            _answered_at_rest(state, after),
            lambda: info.logits,
            lambda: model(frozen.weights, batch.images).logits,
        )
        answers = {
            "baseline_predictions": logits.argmax(axis=-1),
            "baseline_probabilities": head.probabilities(logits),
        }
        return after, info._replace(metrics=info.metrics | jax.tree.map(batch.rows.gather, answers))

    return method._replace(step=step)


def with_probabilities(method: Method, head: Head) -> Method:
    def step(frozen: Frozen, state: Any, batch: Batch) -> tuple[Any, StepInfo]:
        after, info = method.step(frozen, state, batch)
        every = {"probabilities": batch.rows.gather(head.probabilities(info.logits))}
        if head.is_pixelwise:  # the host makes each mask, at its frame's own size
            every[FRAME_SIZES] = batch.rows.gather(batch.companions)  # type: ignore[arg-type]
        return after, info._replace(metrics=info.metrics | every)

    return method._replace(step=step)


def with_features(method: Method) -> Method:
    """Adds the features of the pass that answered. A user's own method may give none."""

    def step(frozen: Frozen, state: Any, batch: Batch) -> tuple[Any, StepInfo]:
        after, info = method.step(frozen, state, batch)
        if info.features is None:
            return after, info
        kept = {EACH_IMAGES_FEATURES: batch.rows.gather(of_each_image(info.features))}
        return after, info._replace(metrics=info.metrics | kept)

    return method._replace(step=step)
