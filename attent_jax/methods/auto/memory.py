"""The last few shifts, each with what was learnt under it, for when it returns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from attent_jax.core.contracts import Scalar, SourceStatistics, Weights
from attent_jax.core.states import choose
from attent_jax.methods.auto.evidence import Evidence
from attent_jax.methods.auto.gauge import Limits, View, reach
from attent_jax.methods.wrappers.recolour import WINDOW
from attent_jax.stats.early import PATCHES, SIGNATURE, MeanAndCovariance

_REMEMBERED = 4
_PLACING_SCENES = 128  # only its first scenes place a shift, so that a slow change is noticed


class Shift(NamedTuple):
    """One shift. In a `Memory`, each array has a leading axis of them."""

    number: Int[Array, ""]  # from 1, in the order of their first appearance; 0 for an empty place
    last_seen: Int[Array, ""]  # higher is later
    of_own_past: Bool[Array, ""]  # whether it is a fixed camera's departure from its past
    position: Float[Array, "numbers"]
    scenes: Scalar
    patches: MeanAndCovariance
    images: Scalar  # that those moments are of
    evidence: Evidence
    weights: Weights
    images_learnt: Scalar

    @classmethod
    def none(cls, statistics: SourceStatistics, weights: Weights) -> "Shift":
        zero, never = jnp.zeros(()), jnp.int32(0)
        nowhere = jnp.zeros_like(statistics[SIGNATURE][0])
        unmeasured = (statistics[PATCHES], zero, Evidence.none())
        return cls(never, never, jnp.array(False), nowhere, zero, *unmeasured, weights, zero)

    def doubles_with(self, images: Scalar) -> Bool[Array, ""]:
        """Returns whether these take its moments past a power of two, and so call for a new fit."""
        before, after = (jnp.frexp(count)[1] for count in (self.images, self.images + images))
        return (self.images < WINDOW) & (after > before)

    def placed(self, view: View) -> "Shift":
        scenes = self.scenes + view.scenes
        position = self.position + view.scenes / scenes * (view.position - self.position)
        new, old = (position, scenes), (self.position, self.scenes)
        position, scenes = choose(self.scenes < _PLACING_SCENES, new, old)
        return self._replace(position=position, scenes=scenes)


class Memory(NamedTuple):
    shifts: Shift
    highest_number: Int[Array, ""]

    @classmethod
    def empty(cls, none: Shift) -> "Memory":
        return cls(jax.tree.map(lambda x: jnp.stack([x] * _REMEMBERED), none), jnp.int32(0))

    @property
    def latest(self) -> Int[Array, ""]:
        return self.shifts.last_seen.argmax()

    def at(self, place: Int[Array, ""]) -> Shift:
        return jax.tree.map(lambda x: x[place], self.shifts)

    def find(
        self, view: View, of_own_past: Bool[Array, ""], limits: Limits
    ) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        """Returns the place of the batch's shift, and whether it is known or needs that place."""
        shifts = self.shifts
        gaps = jnp.linalg.norm(shifts.position - view.position, axis=1)
        # Without variety the reach is wide, so a shift must also be nearer than the source is.
        usual = jnp.minimum(
            reach(limits, view.scenes, shifts.scenes), jnp.linalg.norm(view.position)
        )
        is_near = gaps < jnp.where(of_own_past, limits.between_subjects, usual)
        fits = is_near & (shifts.number > 0) & (shifts.of_own_past == of_own_past)
        nearest = jnp.where(fits, gaps, jnp.inf).argmin()
        return jnp.where(fits.any(), nearest, shifts.last_seen.argmin()), fits.any()

    def with_latest(self, place: Int[Array, ""], shift: Shift) -> "Memory":
        shift = shift._replace(last_seen=self.shifts.last_seen.max() + (place != self.latest))
        shift = shift._replace(last_seen=jnp.maximum(shift.last_seen, 1))
        shifts = jax.tree.map(lambda all_, one: all_.at[place].set(one), self.shifts, shift)
        return Memory(shifts, jnp.maximum(self.highest_number, shift.number))

    def without_own_past(self) -> "Memory":
        """Forgets the shifts of a scene that has gone."""
        shifts, stays = self.shifts, ~self.shifts.of_own_past
        kept = shifts._replace(number=shifts.number * stays, last_seen=shifts.last_seen * stays)
        return self._replace(shifts=kept)
