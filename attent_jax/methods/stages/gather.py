"""Have enough images come for a step? Smaller batches are answered at once, and wait."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Int

from attent_jax.core.contracts import Batch, Images
from attent_jax.core.errors import InputError
from attent_jax.core.offers import Offer
from attent_jax.core.rows import Rows
from attent_jax.methods.chain import Done, Inner, Now, Stage


class Gathered(NamedTuple):
    images: Images  # those of all devices
    ids: Int[Array, "room"]
    filled: Int[Array, ""]

    def added(self, batch: Batch) -> "Gathered":
        rows = batch.rows
        # Padding goes past the end, where it is dropped.
        places = rows.gather(jnp.where(rows.mask, self.filled + rows.places(), len(self.ids)))
        images = self.images.at[places].set(rows.gather(batch.images).astype("uint8"), mode="drop")
        ids = self.ids.at[places].set(rows.gather(batch.ids), mode="drop")
        return Gathered(images, ids, self.filled + rows.count().astype(jnp.int32))

    def as_batch(self, rows: Rows) -> Batch:
        """Returns this device's share of the images."""
        real = rows.replace(mask=rows.scatter(jnp.arange(len(self.ids)) < self.filled))
        return Batch(rows.scatter(self.images), real, rows.scatter(self.ids))


@dataclass(frozen=True)
class Gather(Stage):
    """Answers each batch from the last state, and takes a step when no further batch would fit."""

    room: int
    # With None, each batch tells its own size, and gathers only if it is too small for a step.
    batch_size: int | None

    saved_as, flag, needs = "gather", "--gather", (Offer.STAGES,)

    def init(self, now: Now, inner: Inner) -> Gathered:
        side = now.model.config.image_size
        blank = jnp.zeros((self.room, side, side, 3), jnp.uint8)
        return Gathered(blank, jnp.zeros(self.room, jnp.int32), jnp.int32(0))

    def step(self, own: Gathered, now: Now, inner: Inner) -> tuple[Gathered, Done]:
        images, rows = now.batch[:2]
        size = self.batch_size or len(rows.gather(rows.mask))
        if self.batch_size is None and all(size >= each.fewest_images for each in inner.stages):
            return own, inner.step(now)
        if len(rows.mask) > len(rows.scatter(jnp.zeros(size))):
            raise InputError(f"a batch is larger than the batch_size {size}: give its size")
        own = own.added(now.batch)
        is_full = own.filled + size > self.room
        done = inner.step_if(is_full, now._replace(batch=own.as_batch(rows)))
        info = inner.answer(now, images)._replace(metrics=done.info.metrics)
        return own._replace(filled=own.filled * ~is_full), done._replace(info=info)
