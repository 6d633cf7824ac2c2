"""One step of `--drift auto`: rest, or recall the batch's shift, try the map on it, and learn."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from attent_jax.core.choices import choice_number
from attent_jax.core.contracts import (
    Batch,
    Build,
    Frozen,
    Images,
    Logits,
    Method,
    Outputs,
    StepInfo,
    Weights,
)
from attent_jax.core.states import Wrapped, choose
from attent_jax.methods.auto import gauge
from attent_jax.methods.auto.evidence import familiarity
from attent_jax.methods.auto.gauge import Limits, View
from attent_jax.methods.auto.memory import Memory, Shift
from attent_jax.methods.auto.past import Past
from attent_jax.methods.wrappers.recolour import PATCH_SHRINKAGE, WINDOW, blend, transport
from attent_jax.methods.wrappers.wrapping import idle_metrics
from attent_jax.models.edits import AffineMap, Edits
from attent_jax.models.vit.sliced import SlicedViT, folded_embedding
from attent_jax.stats.early import (
    PATCHES,
    MeanAndCovariance,
    early_blocks,
    pooled_moments,
    signatures_of,
)
from attent_jax.stats.sample import sample_in


class Auto(NamedTuple):
    limits: Limits
    past: Past
    memory: Memory
    loaded: Int[Array, ""]  # the number of the shift that the map and the inner state are of
    fitted: AffineMap  # whether or not the evidence favours it
    adapting: Bool[Array, ""]


class _Situation(NamedTuple):
    score: Array
    adapting: Bool[Array, ""]
    same_scene: Bool[Array, ""]  # as the past's
    place: Int[Array, ""]
    shift: Shift  # as it was remembered, or a new one
    is_new: Bool[Array, ""]
    is_switch: Bool[Array, ""]  # whether it is another than the loaded one


def _situation(own: Auto, view: View, none: Shift) -> _Situation:
    same_scene, memory = own.past.is_seen_in(view), own.memory
    score = jnp.where(same_scene, own.past.score(view, own.limits), gauge.score(view, own.limits))
    place, is_known = memory.find(view, same_scene, own.limits)
    is_switch = ~is_known | (memory.shifts.number[place] != own.loaded)
    # Once adapting, it takes less to go on, or a score near 1 would flicker.
    goes_on = own.adapting & ~is_switch & ~same_scene
    new = none._replace(number=memory.highest_number + 1, of_own_past=same_scene)
    shift = choose(is_known, memory.at(place), new)
    return _Situation(score, goes_on | (score > 1), same_scene, place, shift, ~is_known, is_switch)


def _refitted(
    model: SlicedViT, frozen: Frozen, own: Auto, now: _Situation, batch: Batch
) -> tuple[Shift, AffineMap]:
    """Takes the batch into the shift's moments. A fit is slow, so it waits until they double."""
    shift, count = now.shift, batch.rows.count()

    def pool() -> tuple[MeanAndCovariance, Array]:
        moments = pooled_moments(model.patches(frozen.weights, batch.images), batch.rows)
        return blend(shift.patches, moments, count / (shift.images + count)), shift.images + count

    pools = now.adapting & (shift.images < WINDOW)
    patches, images = jax.lax.cond(pools, pool, lambda: (shift.patches, shift.images))

    def fit() -> AffineMap:
        goal = jnp.where(shift.of_own_past, own.past.patches, frozen.statistics[PATCHES])
        parts = transport(patches, goal, PATCH_SHRINKAGE)
        return _scaled(AffineMap(*parts, 0), jnp.isfinite(parts[0]).all())

    is_due = now.adapting & (shift.doubles_with(count) | now.is_switch)
    fitted = jax.lax.cond(is_due, fit, lambda: own.fitted)
    return shift._replace(patches=patches, images=images), fitted


def _scaled(patch_map: AffineMap, is_on: Bool[Array, ""]) -> AffineMap:
    return jax.tree.map(lambda part: jnp.where(is_on, part, 0), patch_map)


def _behind(model: SlicedViT, patch_map: AffineMap) -> SlicedViT:
    return model.edited(Edits(maps=(patch_map,)))


def _only_if(condition: Bool[Array, ""], run: Any, like: Outputs) -> Outputs:
    return jax.lax.cond(condition, run, lambda: like)


def _confirmed(now: _Situation, own: Auto, view: View, likeness: Array) -> _Situation:
    """Before it leaves its rest, the features say how far a subject may explain the batch."""
    allowing = gauge.score(view, own.limits.for_likeness(likeness))
    score = jnp.where(own.adapting | now.same_scene, now.score, allowing)
    return now._replace(score=score, adapting=now.adapting & (own.adapting | (score > 1)))


def _answers(model: SlicedViT, logits: Logits) -> Float[Array, "batch outcomes"]:
    """Returns each outcome's probability. With independent sigmoids, a "no" is an outcome too."""
    return jax.nn.softmax(model.config.head.choices(logits)).reshape(len(logits), -1)


def _with_new_past(
    model: SlicedViT, frozen: Frozen, own: Auto, view: View, batch: Batch, plain: Outputs
) -> Auto:
    patches = pooled_moments(model.patches(frozen.weights, batch.images), batch.rows)
    means = (view.mean(x, batch.rows) for x in (plain.features, _answers(model, plain.logits)))
    past = Past(view.thumbnail, view.true_position, patches, *means)
    return own._replace(past=past, memory=own.memory.without_own_past())


def _merit(
    model: SlicedViT, frozen: Frozen, past: Past, same_scene: Array, outputs: Outputs
) -> Float[Array, "batch"]:
    """Returns what a map must raise. A scene that was seen clean has an answer to come back to."""
    clean = jnp.vstack([sample_in(frozen.statistics).features, past.features])
    agreement = past.agreement(_answers(model, outputs.logits))
    return jnp.where(same_scene, agreement, familiarity(outputs.features, clean))


def _metrics(now: _Situation, shift: Shift, choice: Array) -> dict[str, Array]:
    return {
        "drift": now.score,
        "adapting": now.adapting,
        "restarted": now.adapting & now.is_new & (shift.number > 1),
        "shift": shift.number * now.adapting,
        "evidence": jnp.where(now.adapting, shift.evidence.mean, jnp.nan),
        "choice": choice.astype(jnp.float32),  # so that it is blank while images gather
    }


def automatic(build: Build, model: SlicedViT, learn_for: int) -> Method:
    """Puts a method that descends, or none, behind a map of the patches, and steers both."""
    method = build(model)

    def no_shift(frozen: Frozen) -> Shift:
        return Shift.none(frozen.statistics, method.adapted_weights(frozen, method.init(frozen)))

    def init(frozen: Frozen) -> Wrapped:
        source, zeros = frozen.statistics, jnp.zeros_like(frozen.statistics[PATCHES])
        nothing = (Memory.empty(no_shift(frozen)), jnp.int32(0), AffineMap(zeros[1:], zeros[0], 0))
        past = Past.none(source, _answers(model, jnp.zeros((1, model.config.classes))).size)
        own = Auto(gauge.calibrate(source), past, *nothing, jnp.array(False))
        return Wrapped("auto", own, method.init(frozen))

    def step(frozen: Frozen, state: Wrapped, batch: Batch) -> tuple[Wrapped, StepInfo]:
        own, weights, (images, rows) = state.own, frozen.weights, batch[:2]
        signatures, partway = signatures_of(model, weights, images)
        view, none = gauge.view_of(batch, signatures, frozen.statistics), no_shift(frozen)
        now = _situation(own, view, none)

        # Each pass is written once and shared between its uses, because each is slow to compile.
        width, classes = weights["head/kernel"].shape
        blank = Outputs(jnp.zeros((len(images), classes)), jnp.zeros((len(images), width)))
        is_in_doubt = now.shift.doubles_with(rows.count()) & ~now.shift.evidence.settles_it
        is_settled = own.adapting & now.adapting & ~is_in_doubt
        done = early_blocks(model.config) - 1
        plain = _only_if(~is_settled, lambda: model.finish(weights, partway, done), blank)
        now = _confirmed(now, own, view, gauge.likeness_of(plain.features, frozen.statistics, rows))

        shift, fitted = _refitted(model, frozen, own, now, batch)
        tries = now.adapting & is_in_doubt
        learns = now.adapting & view.has_variety & ~now.same_scene & bool(none.weights)
        learns &= (shift.images_learnt < learn_for) | (learn_for == 0)
        changed = _behind(model, _scaled(fitted, tries | shift.evidence.favours_the_map))
        given = weights | choose(tries, none.weights, shift.weights)
        mapped = _only_if(tries | (now.adapting & ~learns), lambda: changed(given, images), blank)

        merit = partial(_merit, model, frozen, own.past, now.same_scene)
        changes = merit(mapped) - merit(plain)
        evidence = choose(tries, shift.evidence.added(changes, view.shares, rows), shift.evidence)
        recolours = now.adapting & evidence.favours_the_map
        logits = jnp.where(recolours | (now.adapting & ~tries), mapped.logits, plain.logits)

        recalled = method.init(frozen._replace(weights=weights | shift.weights))
        inner = choose(now.adapting & now.is_switch, recalled, state.inner)
        learn = jax.jit(build(_behind(model, _scaled(fitted, recolours))).step)  # traced once
        idle = StepInfo(logits, idle_metrics(learn, frozen, inner, batch))
        inner, info = jax.lax.cond(
            learns, lambda: learn(frozen, inner, batch), lambda: (inner, idle)
        )

        has_learnt = now.adapting & ~tries & (shift.images_learnt > 0)
        shift = shift.placed(view)._replace(
            evidence=evidence,
            weights=method.adapted_weights(frozen, inner),
            images_learnt=shift.images_learnt + learns * rows.count(),
        )
        memory = own.memory.with_latest(now.place, shift)
        adapted = own._replace(memory=memory, loaded=shift.number, fitted=fitted)
        own = choose(now.adapting, adapted, own)._replace(adapting=now.adapting)
        is_new_scene = ~now.adapting & ~view.has_variety & ~now.same_scene
        with_past = partial(_with_new_past, model, frozen, own, view, batch, plain)
        after = jax.lax.cond(is_new_scene, with_past, lambda: own)

        choice = choice_number(recolours, shift.of_own_past, learns, has_learnt)
        metrics = info.metrics | _metrics(now, shift, choice)
        return state.replace(own=after, inner=inner), info._replace(metrics=metrics)

    def in_force(frozen: Frozen, state: Wrapped) -> tuple[Weights, AffineMap]:
        own, unadapted = state.own, no_shift(frozen).weights
        shift = own.memory.at(own.memory.latest)
        patch_map = _scaled(own.fitted, own.adapting & shift.evidence.favours_the_map)
        return choose(own.adapting, shift.weights, unadapted), patch_map

    def predict(frozen: Frozen, state: Wrapped, images: Images) -> Logits:
        adapted, patch_map = in_force(frozen, state)
        return _behind(model, patch_map)(frozen.weights | adapted, images).logits

    def adapted_weights(frozen: Frozen, state: Wrapped) -> Weights:
        adapted, patch_map = in_force(frozen, state)
        return adapted | folded_embedding(frozen.weights | adapted, patch_map)

    return Method(init, step, predict, adapted_weights)
