"""Recolouring: affine maps that give the patches, and the tokens, the source's mean and covariance.

It takes no gradient, and any method can work behind it. Aligning covariances is the idea of CORAL
(Sun, Feng and Saenko 2016). The map is that of optimal transport between two Gaussians, which moves
each vector the least.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.contracts import Batch, Build, Frozen, Images, Method, StepInfo, Weights
from attent_jax.core.rows import Rows
from attent_jax.core.states import Wrapped, choose
from attent_jax.methods.wrappers.variety import is_varied
from attent_jax.models.edits import AffineMap, Edits, as_weights
from attent_jax.models.vit.sliced import SlicedViT, folded_embedding
from attent_jax.stats import early
from attent_jax.stats.early import PATCHES, TOKENS, MeanAndCovariance

Matrix = Float[Array, "width width"]
Vectors = Float[Array, "batch each width"]

WINDOW = 256  # images; older ones fade from the moments
_FLOOR = 1e-3  # of the mean variance, added in every direction
PATCH_SHRINKAGE, _TOKEN_SHRINKAGE = 0.05, 0.15


class Recoloured(NamedTuple):
    moments: MeanAndCovariance  # of the stream
    images: Float[Array, ""]
    map: AffineMap


def transport(
    stream: MeanAndCovariance, source: MeanAndCovariance, shrinkage: float
) -> tuple[Matrix, Float[Array, "width"]]:
    """Returns the kernel and bias of the map x → x + x·kernel + bias.

    The stream's covariance is shrunk towards the source's, which is first scaled down to it, so
    that a faint image can still be made many times stronger.
    """
    identity = jnp.eye(source.shape[1])
    variance = jnp.trace(source[1:]) / len(identity)
    floor = _FLOOR * variance * identity
    scale = jnp.clip(jnp.trace(stream[1:]) / jnp.trace(source[1:]), 1e-4, 1)
    goal = source[1:] + floor
    start = (1 - shrinkage) * (stream[1:] + scale * floor) + shrinkage * scale * goal
    # R (Rᵀ start R)^-½ Rᵀ is the same map for any R with R Rᵀ = goal, and Cholesky's is the
    # cheapest. The SVD spares squaring the condition number.
    with jax.default_matmul_precision("highest"):
        root = jnp.linalg.cholesky(goal)
        left, values, _ = jnp.linalg.svd(root.T @ jnp.linalg.cholesky(start))
        half = root @ left
        linear = (half / values) @ half.T
        return linear - identity, source[0] - stream[0] @ linear


def blend(old: MeanAndCovariance, new: MeanAndCovariance, weight: Array) -> MeanAndCovariance:
    gap = new[0] - old[0]
    return (old + weight * (new - old)).at[1:].add(weight * (1 - weight) * jnp.outer(gap, gap))


def _refit(
    old: Recoloured, source: MeanAndCovariance, shrinkage: float, vectors: Vectors, rows: Rows
) -> Recoloured:
    images = jnp.minimum(old.images + rows.count(), jnp.maximum(WINDOW, rows.count()))
    moments = blend(old.moments, early.pooled_moments(vectors, rows), rows.count() / images)
    fitted = AffineMap(*transport(moments, source, shrinkage), old.map.place)
    return choose(jnp.isfinite(fitted.kernel).all(), Recoloured(moments, images, fitted), old)


def _behind(build: Build, model: SlicedViT, own: Recoloured) -> Method:
    return build(model.edited(Edits(maps=(own.map,))))


def _recolouring(build: Build, model: SlicedViT, statistic: str, place: int, step: Any) -> Method:
    unmapped = build(model)

    def init(frozen: Frozen) -> Wrapped:
        zeros = jnp.zeros_like(frozen.statistics[statistic])
        own = Recoloured(zeros, jnp.zeros(()), AffineMap(zeros[1:], zeros[0], place))
        return Wrapped(f"recolour_{statistic}", own, unmapped.init(frozen))

    def predict(frozen: Frozen, state: Wrapped, images: Images) -> Float[Array, "batch classes"]:
        return _behind(build, model, state.own).predict(frozen, state.inner, images)

    def adapted_weights(frozen: Frozen, state: Wrapped) -> Weights:
        adapted = _behind(build, model, state.own).adapted_weights(frozen, state.inner)
        if place:
            return adapted | as_weights(Edits(maps=(state.own.map,)))
        return adapted | folded_embedding(frozen.weights | adapted, state.own.map)

    return Method(init, step, predict, adapted_weights)


def recolouring_patches(build: Build, model: SlicedViT) -> Method:
    """Maps the patches, by moments that include the batch that is about to be answered."""

    def step(frozen: Frozen, state: Wrapped, batch: Batch) -> tuple[Wrapped, StepInfo]:
        patches = model.patches(frozen.weights, batch.images)
        own = _refit(state.own, frozen.statistics[PATCHES], PATCH_SHRINKAGE, patches, batch.rows)
        inner, info = _behind(build, model, own).step(frozen, state.inner, batch)
        return state.replace(own=own, inner=inner), info

    return _recolouring(build, model, PATCHES, 0, step)


def recolouring_tokens(build: Build, model: SlicedViT) -> Method:
    """Maps the tokens. They carry the subject, so only earlier, varied batches fit the map.

    It sees them through the source's weights, and so does not undo what the method learns.
    """

    def step(frozen: Frozen, state: Wrapped, batch: Batch) -> tuple[Wrapped, StepInfo]:
        def refit() -> Recoloured:
            seen = early.tokens_of(model, frozen.weights, batch.images)
            return _refit(state.own, frozen.statistics[TOKENS], _TOKEN_SHRINKAGE, seen, batch.rows)

        inner, info = _behind(build, model, state.own).step(frozen, state.inner, batch)
        varied = is_varied(info.logits, batch.rows, model.config.head)
        own = jax.lax.cond(varied, refit, lambda: state.own)
        return state.replace(own=own, inner=inner), info

    return _recolouring(build, model, TOKENS, early.recoloured_block(model.config), step)
