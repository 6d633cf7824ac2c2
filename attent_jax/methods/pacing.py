"""When any method learns: for a while only, or only once enough images have gathered."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from attent_jax.core.contracts import Batch, Frozen, Images, Method, StepInfo, Weights
from attent_jax.core.errors import InputError

Metrics = dict[str, Array]


def idle_metrics(step: Any, *arguments: Any) -> Metrics:
    """What stands for the metrics of a step that is not taken: NaN, or else zero."""
    _, info = jax.eval_shape(step, *arguments)
    return {
        name: jnp.full(x.shape, jnp.nan if jnp.issubdtype(x.dtype, jnp.floating) else 0, x.dtype)
        for name, x in info.metrics.items()
    }


def around(method: Method, init: Any, step: Any) -> Method:
    """A method that answers as `method` does, whose state it keeps under the name `inner`."""

    def predict(frozen: Frozen, state: Any, images: Images) -> Float[Array, "batch classes"]:
        return method.predict(frozen, state.inner, images)

    def adapted_weights(frozen: Frozen, state: Any) -> Weights:
        return method.adapted_weights(frozen, state.inner)

    return Method(init, step, predict, adapted_weights)


class Budget(NamedTuple):
    inner: Any
    images_left: Float[Array, ""]


def for_a_while(method: Method, images: int) -> Method:
    """After this many images it only predicts, at the source model's cost."""
    learn = jax.jit(method.step)  # so that it is traced once

    def step(frozen: Frozen, state: Budget, batch: Batch) -> tuple[Budget, StepInfo]:
        def only_predict(frozen: Frozen, inner: Any, batch: Batch) -> tuple[Any, StepInfo]:
            logits = method.predict(frozen, inner, batch.images)
            return inner, StepInfo(logits, idle_metrics(learn, frozen, inner, batch))

        learns = state.images_left > 0
        inner, info = jax.lax.cond(learns, learn, only_predict, frozen, state.inner, batch)
        return Budget(inner, jnp.maximum(state.images_left - batch.rows.count(), 0)), info

    return around(method, lambda frozen: Budget(method.init(frozen), jnp.float32(images)), step)


class Gathered(NamedTuple):
    inner: Any
    images: Images  # those of all devices
    ids: Int[Array, "room"]
    filled: Int[Array, ""]


def gathering(method: Method, room: int, batch_size: int, side: int) -> Method:
    """Answers each batch from the last state, and takes a step when `room` is full."""
    learn = jax.jit(method.step)

    def init(frozen: Frozen) -> Gathered:
        blank = jnp.zeros((room, side, side, 3), jnp.uint8)
        return Gathered(method.init(frozen), blank, jnp.zeros(room, jnp.int32), jnp.int32(0))

    def step(frozen: Frozen, state: Gathered, batch: Batch) -> tuple[Gathered, StepInfo]:
        rows = batch.rows
        if len(rows.mask) > len(rows.scatter(jnp.zeros(batch_size))):
            raise InputError(
                f"a batch is larger than the batch_size of {batch_size}: give its size"
            )
        # Padding goes past the end, where it is dropped.
        places = rows.gather(jnp.where(rows.mask, state.filled + rows.places(), room))
        pixels = state.images.at[places].set(rows.gather(batch.images).astype("uint8"), mode="drop")
        ids = state.ids.at[places].set(rows.gather(batch.ids), mode="drop")
        count = state.filled + rows.count().astype(jnp.int32)
        own_rows = rows.replace(mask=rows.scatter(jnp.arange(room) < count))
        whole = Batch(rows.scatter(pixels), own_rows, rows.scatter(ids))

        def take_a_step() -> tuple[Any, Metrics]:
            inner, info = learn(frozen, state.inner, whole)
            return inner, info.metrics

        def wait() -> tuple[Any, Metrics]:
            return state.inner, idle_metrics(learn, frozen, state.inner, whole)

        full: Bool[Array, ""] = count + batch_size > room
        inner, metrics = jax.lax.cond(full, take_a_step, wait)
        info = StepInfo(method.predict(frozen, state.inner, batch.images), metrics)
        return Gathered(inner, pixels, ids, count * ~full), info

    return around(method, init, step)
