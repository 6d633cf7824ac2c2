"""Has this shift been here before? The last few are remembered, with what was learnt in each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from attent_jax.core.states import choose
from attent_jax.methods.chain import Done, Inner, Now, Stage
from attent_jax.methods.drift import Limits, View, placed, reach
from attent_jax.methods.stages.known_shifts import as_arrays, known_shifts
from attent_jax.methods.stages.reports import Decision, Drift, Recalled, Scene, Shift
from attent_jax.stats.early import PATCHES, SIGNATURE

_REMEMBERED = 4
_SCENES_OF_A_BATCH = 16


class Memory(NamedTuple):
    shifts: Shift  # each array has a leading axis of places
    highest_number: Int[Array, ""]

    @classmethod
    def starting_with(cls, known: Sequence[Shift], none: Shift) -> "Memory":
        places = [*known, *[none] * (_REMEMBERED - len(known))]
        return cls(jax.tree.map(lambda *each: jnp.stack(each), *places), jnp.int32(len(known)))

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
        # A faint shift's place is still rough after one batch, and that must not count against it.
        roughness = 1 / jnp.maximum(shifts.scenes, _SCENES_OF_A_BATCH)
        from_source = jnp.sqrt(jnp.sum(view.position**2) + roughness)
        usual = jnp.minimum(reach(limits.aside, view.scenes, shifts.scenes), from_source)
        is_near = gaps < jnp.where(of_own_past, limits.between_subjects, usual)
        fits = is_near & (shifts.number > 0) & (shifts.of_own_past == of_own_past)
        nearest = jnp.where(fits, gaps, jnp.inf).argmin()
        return jnp.where(fits.any(), nearest, shifts.last_seen.argmin()), fits.any()

    def with_latest(self, place: Int[Array, ""], shift: Shift) -> "Memory":
        shift = shift._replace(last_seen=self.shifts.last_seen.max() + (place != self.latest))
        shift = shift._replace(last_seen=jnp.maximum(shift.last_seen, 1))
        shifts = jax.tree.map(lambda all_, one: all_.at[place].set(one), self.shifts, shift)
        return Memory(shifts, jnp.maximum(self.highest_number, shift.number))

    def without_own_past(self, has_gone: Bool[Array, ""]) -> "Memory":
        """Forgets the shifts of a camera's scene, if that has gone."""
        shifts, stays = self.shifts, ~(self.shifts.of_own_past & has_gone)
        kept = shifts._replace(number=shifts.number * stays, last_seen=shifts.last_seen * stays)
        return self._replace(shifts=kept)


class Recollection(NamedTuple):
    memory: Memory
    loaded: Int[Array, ""]  # the number of the shift that the inner stages' states are of


def shifts_in(state: Any) -> dict[str, np.ndarray]:
    """Returns the shifts that a method's state remembers, as a taught model stores them."""
    parts = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, Memory))
    return next((as_arrays(part.shifts) for part in parts if isinstance(part, Memory)), {})


def _no_shift(now: Now, inner: Inner) -> Shift:
    return Shift.none(now.frozen.statistics, inner.source_weights(now))


class Recall(Stage):
    """Reports the batch's `Shift`, known or new. Afterwards it keeps one that was adapted to."""

    saved_as, flag, statistics = "auto", "--drift auto", (SIGNATURE, PATCHES)

    def init(self, now: Now, inner: Inner) -> Recollection:
        none = _no_shift(now, inner)
        memory = Memory.starting_with(known_shifts(now.frozen.statistics, none), none)
        return Recollection(memory, jnp.int32(0))

    def step(self, own: Recollection, now: Now, inner: Inner) -> tuple[Recollection, Done]:
        memory, drift, scene = own.memory, now.reports[Drift], now.reports[Scene]
        place, is_known = memory.find(drift.view, scene.is_same, drift.limits)
        number = memory.highest_number + 1
        new = _no_shift(now, inner)._replace(number=number, of_own_past=scene.is_same)
        shift = choose(is_known, memory.at(place), new)
        is_switch = ~is_known | (shift.number != own.loaded)

        done = inner.step(now.reporting(shift, Recalled(is_switch)))

        adapting, shift = done.reports[Decision].adapting, placed(done.reports[Shift], drift.view)
        adapted = Recollection(memory.with_latest(place, shift), shift.number)
        rested = own._replace(memory=memory.without_own_past(scene.may_be_new))
        restarted = adapting & ~is_known & (shift.number > 1)
        done = done.recording(shift=shift.number * adapting, restarted=restarted)
        return choose(adapting, adapted, rested), done

    def in_force(self, own: Recollection, now: Now, inner: Inner) -> tuple[Now, Inner]:
        return now.reporting(own.memory.at(own.memory.latest)), inner
