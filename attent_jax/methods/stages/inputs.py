"""Acting on the inputs: the stages that put the learner behind a recolouring map."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.choices import MapChoice
from attent_jax.core.contracts import Outputs, Scalar, Weights
from attent_jax.core.rows import Rows
from attent_jax.core.states import choose
from attent_jax.methods.chain import Done, Inner, Now, Stage
from attent_jax.methods.evidence import agreement, familiarity
from attent_jax.methods.recolouring import WINDOW, Vectors, pooled, tempered_transport, transport
from attent_jax.methods.stages.decide import pass_if
from attent_jax.methods.stages.reports import (
    POOLED_IMAGES,
    Answer,
    Decision,
    Drift,
    Flag,
    Recalled,
    Scene,
    Shift,
)
from attent_jax.methods.stages.weights import is_varied
from attent_jax.models.edits import AffineMap, Edits, as_weights
from attent_jax.models.heads.catalogue import head_of
from attent_jax.models.vit.sliced import folded_embedding
from attent_jax.stats.early import PATCHES, TOKENS, MeanAndCovariance, recoloured_block, tokens_of
from attent_jax.stats.sample import SAMPLE, sample_in

_PATCH_SHRINKAGE, _TOKEN_SHRINKAGE = 0.05, 0.15
_SHARPENING = 0.5


def _identity(source: MeanAndCovariance, place: int) -> AffineMap:
    return AffineMap(jnp.zeros_like(source[1:]), jnp.zeros_like(source[0]), place)


def _only_if(is_on: Flag, each: AffineMap) -> AffineMap:
    return jax.tree.map(lambda part: jnp.where(is_on, part, 0), each)


def _behind(each: AffineMap, now: Now) -> Now:
    return now._replace(model=now.model.edited(Edits(maps=(each,))))


class _Mapping(Stage):
    """A stage whose map stays in force between steps, and is exported with the weights."""

    def map_in_force(self, own: Any, now: Now) -> AffineMap:
        return own.map

    def in_force(self, own: Any, now: Now, inner: Inner) -> tuple[Now, Inner]:
        return _behind(self.map_in_force(own, now), now), inner

    def adapted_weights(self, own: Any, now: Now, inner: Inner) -> Weights:
        adapted, each = super().adapted_weights(own, now, inner), self.map_in_force(own, now)
        if each.place:
            return adapted | as_weights(Edits(maps=(each,)))
        return adapted | folded_embedding(now.frozen.weights | adapted, each)


class Recoloured(NamedTuple):
    moments: MeanAndCovariance  # of the stream, from which older images fade
    images: Scalar
    map: AffineMap

    @classmethod
    def none(cls, source: MeanAndCovariance, place: int) -> "Recoloured":
        return cls(jnp.zeros_like(source), jnp.zeros(()), _identity(source, place))

    def refitted(
        self, source: MeanAndCovariance, shrinkage: float, vectors: Vectors, rows: Rows
    ) -> "Recoloured":
        images = jnp.minimum(self.images + rows.count(), jnp.maximum(WINDOW, rows.count()))
        moments = pooled(self.moments, vectors, rows, images)
        fitted = AffineMap(*transport(moments, source, shrinkage), self.map.place)
        return choose(jnp.isfinite(fitted.kernel).all(), Recoloured(moments, images, fitted), self)


class RecolourPatches(_Mapping):
    """Maps the patches, by moments that include the batch that is about to be answered."""

    saved_as, flag, statistics = "recolour_patches", "recolour", (PATCHES,)

    def init(self, now: Now, inner: Inner) -> Recoloured:
        return Recoloured.none(now.frozen.statistics[PATCHES], 0)

    def step(self, own: Recoloured, now: Now, inner: Inner) -> tuple[Recoloured, Done]:
        patches = now.model.patches(now.frozen.weights, now.batch.images)
        own = own.refitted(
            now.frozen.statistics[PATCHES], _PATCH_SHRINKAGE, patches, now.batch.rows
        )
        return own, inner.step(_behind(own.map, now))


class RecolourTokens(_Mapping):
    """Maps the tokens. They carry the subject, so only earlier, varied batches fit the map.

    It sees them through the source's weights, and so does not undo what the learner learns.
    """

    saved_as, flag, statistics, fewest_images = "recolour_tokens", "--recolour tokens", (TOKENS,), 2

    def init(self, now: Now, inner: Inner) -> Recoloured:
        return Recoloured.none(now.frozen.statistics[TOKENS], recoloured_block(now.model.config))

    def step(self, own: Recoloured, now: Now, inner: Inner) -> tuple[Recoloured, Done]:
        def refit() -> Recoloured:
            tokens = tokens_of(now.model, now.frozen.weights, now.batch.images)
            return own.refitted(now.frozen.statistics[TOKENS], _TOKEN_SHRINKAGE, tokens, rows)

        done, rows = inner.step(_behind(own.map, now)), now.batch.rows
        varied = is_varied(done.info.logits, rows, head_of(now.model))
        return jax.lax.cond(varied, refit, lambda: own), done


class FitMap(_Mapping):
    """Fits the map of the batch's `Shift`, and reports it. Its state is the last one fitted."""

    saved_as, flag, statistics = "auto/fitted", "--drift auto", (PATCHES,)

    def init(self, now: Now, inner: Inner) -> AffineMap:
        return _identity(now.frozen.statistics[PATCHES], 0)

    def step(self, fitted: AffineMap, now: Now, inner: Inner) -> tuple[AffineMap, Done]:
        shift, adapting = now.reports[Shift], now.reports[Decision].adapting
        images, rows = now.batch[:2]

        def pool() -> tuple[MeanAndCovariance, Scalar]:
            total, patches = (
                shift.images + rows.count(),
                now.model.patches(now.frozen.weights, images),
            )
            return pooled(shift.patches, patches, rows, total), total

        pools = adapting & (shift.images < POOLED_IMAGES)
        moments, total = jax.lax.cond(pools, pool, lambda: (shift.patches, shift.images))

        def fit() -> AffineMap:
            past, source = now.reports[Scene].past.patches, now.frozen.statistics[PATCHES]
            goal = jnp.where(shift.of_own_past, past, source)
            # A scene's own past says exactly how sharp it should be.
            sharpening = jnp.where(shift.of_own_past, 1, _SHARPENING)
            new = AffineMap(*tempered_transport(moments, goal, _PATCH_SHRINKAGE, sharpening), 0)
            return _only_if(jnp.isfinite(new.kernel).all(), new)

        # A fit is slow, so it waits until the shift's images have doubled.
        is_due = adapting & (shift.doubles_with(rows.count()) | now.reports[Recalled].is_switch)
        new = jax.lax.cond(is_due, fit, lambda: fitted)
        return new, inner.step(now.reporting(shift._replace(patches=moments, images=total), new))

    def map_in_force(self, fitted: AffineMap, now: Now) -> AffineMap:
        is_used = now.reports[Decision].adapting & now.reports[Shift].evidence.favours_the_map
        return _only_if(is_used, fitted)


def _merit(source: Outputs, mapped: Outputs, now: Now) -> Float[Array, "batch"]:
    """Returns what the map did for each image. A scene seen clean has an answer to come back to."""
    (past, is_same, *_), head = now.reports[Scene], head_of(now.model)
    clean = jnp.vstack([sample_in(now.frozen.statistics).features, past.features])
    before, after = (agreement(each.logits, head, past.answer) for each in (source, mapped))
    nearer = familiarity(mapped.features, clean) - familiarity(source.features, clean)
    return jnp.where(is_same, after - before, nearer)


class TryMap(Stage):
    """Weighs the evidence for the fitted map, and puts the learner behind it if that is good.

    A trial compares the source model's outputs with and without the map. The same pass answers a
    shifted batch that is not learnt from, because each further pass is slow to compile.
    """

    flag, statistics = "--drift auto", (SAMPLE,)

    def step(self, own: None, now: Now, inner: Inner) -> tuple[None, Done]:
        adapting, tries, learns = now.reports[Decision]
        shift, fitted = now.reports[Shift], now.reports[AffineMap]
        source, (images, rows) = now.reports[Answer].outputs, now.batch[:2]

        model = _behind(_only_if(tries | shift.evidence.favours_the_map, fitted), now).model
        weights = now.frozen.weights | choose(tries, inner.source_weights(now), shift.weights)
        mapped = pass_if(tries | (adapting & ~learns), now, lambda: model(weights, images))

        changes, shares = _merit(source, mapped, now), now.reports[Drift].view.shares
        evidence = choose(tries, shift.evidence.added(changes, shares, rows), shift.evidence)
        recolours = adapting & evidence.favours_the_map
        answer = Answer(choose(recolours | (adapting & ~tries), mapped, source))

        now = now.reporting(shift._replace(evidence=evidence), answer)
        done = inner.step(_behind(_only_if(recolours, fitted), now))
        goal = jnp.where(shift.of_own_past, MapChoice.TO_OWN_PAST, MapChoice.TO_SOURCE)
        return own, done.recording(
            evidence=jnp.where(adapting, evidence.mean, jnp.nan),
            map_choice=jnp.where(recolours, goal, MapChoice.NONE),
        )
