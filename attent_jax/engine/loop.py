"""The online loop, and the project's only `pmap`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Float, Int

from attent_jax.core.contracts import Batch, Frozen, StepInfo
from attent_jax.core.rows import Rows
from attent_jax.data.batches import HostBatch

_AXIS = "devices"


class Step(NamedTuple):
    """A finished step. The arrays have an entry for each image of `batch`, and no padding."""

    batch: HostBatch
    predictions: Int[np.ndarray, "images"]
    confidences: Float[np.ndarray, "images"]
    metrics: dict[str, np.ndarray]
    state: Any  # after the step, and still on the devices


def rows_a_device(batch_size: int, device_count: int) -> int:
    return -(-batch_size // device_count)


def run_online(
    init: Callable[[Frozen], Any],
    step: Callable[[Frozen, Any, Batch], tuple[Any, StepInfo]],
    frozen: Frozen,
    batches: Iterable[HostBatch],
    batch_size: int,
    devices: Sequence[jax.Device],
) -> Iterator[Step]:
    """Runs a method over a stream of batches, each of at most `batch_size` images.

    All batches are padded to one shape, so the step compiles once.
    """

    def device_step(frozen: Frozen, state: Any, images: Any, mask: Any, ids: Any) -> Any:
        state, info = step(frozen, state, Batch(images, Rows(mask, _AXIS), ids))
        confidences = jax.nn.softmax(info.logits).max(axis=-1)
        return state, info.metrics, (info.logits.argmax(axis=-1), confidences)

    parallel_step = jax.pmap(
        device_step, _AXIS, in_axes=(None, None, 0, 0, 0), out_axes=(None, None, 0), devices=devices
    )
    # A state built outside pmap would differ in type from what a step returns, and compile again.
    parallel_init = jax.pmap(
        lambda frozen, _: init(frozen), _AXIS, in_axes=(None, 0), out_axes=None, devices=devices
    )
    mesh = Mesh(np.array(devices), _AXIS)
    frozen = jax.device_put(frozen, NamedSharding(mesh, PartitionSpec()))
    shape = (len(devices), rows_a_device(batch_size, len(devices)))

    def to_devices(values: np.ndarray) -> jax.Array:
        padded = np.zeros((shape[0] * shape[1], *values.shape[1:]), values.dtype)
        padded[: len(values)] = values
        spread = padded.reshape(*shape, *values.shape[1:])
        return jax.device_put(spread, NamedSharding(mesh, PartitionSpec(_AXIS)))

    state = initial_state = parallel_init(frozen, np.zeros(len(devices)))
    running = None
    for batch in batches:
        # This batch is sent, and its step queued, while the devices still work on the last.
        inputs = [to_devices(x) for x in (batch.images, np.ones(len(batch.ids), bool), batch.ids)]
        state, *results = parallel_step(frozen, initial_state if batch.reset else state, *inputs)
        if running is not None:
            yield _finish(*running)
        running = (batch, state, results)
    if running is not None:
        yield _finish(*running)


def _finish(batch: HostBatch, state: Any, results: Any) -> Step:
    metrics, per_image = jax.device_get(results)
    predictions, confidences = (values.ravel()[: len(batch.ids)] for values in per_image)
    return Step(batch, predictions, confidences, metrics, state)
