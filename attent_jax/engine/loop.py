"""The online loop, and the project's only `pmap`."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Float, Int

from attent_jax.core.contracts import Batch, Frozen, StepInfo
from attent_jax.core.rows import Rows
from attent_jax.core.states import choose, strongly_typed
from attent_jax.data.batches import HostBatch
from attent_jax.engine.compiling import Options, tuned
from attent_jax.engine.device_groups import DeviceGroup
from attent_jax.models.heads.catalogue import SOFTMAX
from attent_jax.models.heads.head import Head

_AXIS = "devices"

Init = Callable[[Frozen], Any]
StepFunction = Callable[[Frozen, Any, Batch], tuple[Any, StepInfo]]


class Step(NamedTuple):
    """A finished step. The arrays have an entry for each image of every host, and no padding."""

    batch: HostBatch  # this host's share
    ids: Int[np.ndarray, "images"]
    labels: Int[np.ndarray, "images"]
    predictions: Int[np.ndarray, "images"]  # the most probable classes
    confidences: Float[np.ndarray, "images"]
    metrics: dict[str, np.ndarray]
    state: Any  # after the step, and still on the devices
    mask: np.ndarray  # which rows of the padded batch they were
    answers: Int[np.ndarray, "images *shape"]  # whole, in the shape that the head gives them


class Inputs(NamedTuple):
    """A row for each image, under a leading axis of devices."""

    images: Any
    mask: Any
    ids: Any
    labels: Any  # only pass through, to reach the host that scores
    targets: Any = None


def parallel_step(step: StepFunction, devices: Sequence[jax.Device], head: Head = SOFTMAX) -> Any:
    """Returns a map from `Frozen`, a state and `Inputs` to the next state and all results."""

    def device_step(frozen: Frozen, state: Any, inputs: Inputs) -> Any:
        rows = Rows(inputs.mask, _AXIS)
        after, info = step(frozen, state, Batch(inputs.images, rows, inputs.ids, inputs.targets))
        # One table of 32-bit words, so that it costs one collective.
        (likeliest, confidences), answers = head.likeliest(info.logits), head.answers(info.logits)
        columns = (inputs.mask, inputs.ids, inputs.labels, likeliest, confidences.view(jnp.int32))
        flat = answers.reshape(len(answers), -1).astype(jnp.int32)
        table = rows.gather(jnp.hstack([jnp.stack(columns, axis=1, dtype=jnp.int32), flat]))
        table, answers = (
            table[:, : len(columns)],
            table[:, len(columns) :].reshape(-1, *answers.shape[1:]),
        )
        # No host knows beforehand whether all the others' images were unreadable too.
        return choose(table[:, 0].any(), after, state), info.metrics, table, answers

    return jax.pmap(device_step, _AXIS, in_axes=(None, None, 0), out_axes=None, devices=devices)


class Engine:
    """Runs a step over streams. All batches are padded to one shape, so it compiles once."""

    def __init__(
        self,
        step: StepFunction,
        group: DeviceGroup,
        batch_size: int,
        head: Head = SOFTMAX,
        options: Options | None = None,
    ) -> None:
        self.group, self.batch_size = group, batch_size
        self._step = parallel_step(step, group.devices, head)
        if options and group.host_count == 1:
            self._step = tuned(self._step, options)
        self._mesh = Mesh(np.array(group.local_devices), _AXIS)

    def replicate(self, tree: Any) -> Any:
        return jax.device_put(tree, NamedSharding(self._mesh, PartitionSpec()))

    def initial_state(self, init: Init, frozen: Frozen) -> Any:
        """Builds the first state under pmap, or its type would make the step compile twice."""
        devices = self.group.local_devices
        # A state may be empty, and across hosts pmap fails on a function that returns no array.
        build = jax.pmap(
            lambda frozen, zero: (strongly_typed(init(frozen)), zero),
            _AXIS,
            in_axes=(None, 0),
            out_axes=None,
            devices=devices,
        )
        return build(frozen, np.zeros(len(devices)))[0]

    def run(
        self, frozen: Frozen, initial: Any, state: Any, batches: Iterable[HostBatch]
    ) -> Iterator[Step]:
        """Goes on from `state`, and returns to `initial` wherever a batch says so."""
        running = None
        for batch in batches:
            # This batch is sent, and its step queued, while the devices still work on the last.
            count = len(batch.ids)
            labels = np.array(batch.labels or [0] * count, np.int32)
            inputs = Inputs(batch.images, np.ones(count, bool), batch.ids, labels, batch.targets)
            inputs = jax.tree.map(self._spread, inputs)
            state, *results = self._step(frozen, initial if batch.reset else state, inputs)
            if running is not None:
                yield _finish(*running)
            running = (batch, state, results)
        if running is not None:
            yield _finish(*running)

    def _spread(self, values: np.ndarray) -> jax.Array:
        devices, rows = self._mesh.size, self.group.rows_a_device(self.batch_size)
        padded = np.zeros((devices * rows, *values.shape[1:]), values.dtype)
        padded[: len(values)] = values
        spread = padded.reshape(devices, rows, *values.shape[1:])
        return jax.device_put(spread, NamedSharding(self._mesh, PartitionSpec(_AXIS)))


_ENGINES: dict[Hashable, Engine] = {}


def engine_for(
    program: Hashable,
    step: StepFunction,
    group: DeviceGroup,
    size: int,
    head: Head = SOFTMAX,
    options: Options | None = None,
) -> Engine:
    """Returns an engine that is shared by all steps of one `program`, so that they compile once."""
    return _ENGINES.setdefault((program, group, size), Engine(step, group, size, head, options))


def _finish(batch: HostBatch, state: Any, results: Any) -> Step:
    # Unlike a transfer, this wait lets a signal through.
    metrics, table, answers = jax.device_get(jax.tree.map(lambda x: x.block_until_ready(), results))
    mask = table[:, 0].astype(bool)
    _, ids, labels, predictions, bits = table[mask].T.copy()
    confidences = bits.view(np.float32)
    return Step(batch, ids, labels, predictions, confidences, metrics, state, mask, answers[mask])


def run_online(
    init: Init,
    step: StepFunction,
    frozen: Frozen,
    batches: Iterable[HostBatch],
    batch_size: int,
    devices: Sequence[jax.Device],
) -> Iterator[Step]:
    """Runs a method from its start over batches of at most `batch_size` images."""
    engine = Engine(step, DeviceGroup(tuple(devices)), batch_size)
    frozen = engine.replicate(frozen)
    initial = engine.initial_state(init, frozen)
    return engine.run(frozen, initial, initial, batches)
