"""Measuring the source statistics of a batch, on the devices."""

from collections.abc import Callable

from attent_jax.core.contracts import Batch, Frozen, Model, StepInfo
from attent_jax.core.settings import HIGHEST_MOMENT


def measuring_step(model: Model) -> Callable[[Frozen, None, Batch], tuple[None, StepInfo]]:
    """A step that learns nothing. Its metrics are the batch's moments, by statistic."""

    def step(frozen: Frozen, state: None, batch: Batch) -> tuple[None, StepInfo]:
        outputs = model(frozen.weights, batch.images, entropy=True)
        assert outputs.attention_entropy is not None
        moments = batch.rows.moments(outputs.attention_entropy, HIGHEST_MOMENT)
        return state, StepInfo(outputs.logits, {"attention_entropy": moments})

    return step
