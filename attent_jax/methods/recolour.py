"""Recolouring: affine maps that give the patches, and the tokens, the source's mean and covariance.

It takes no gradient, and any method can work behind it. Aligning covariances is the idea of CORAL
(Sun, Feng and Saenko 2016). The map is that of optimal transport between two Gaussians, which moves
each vector the least.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.contracts import Batch, Frozen, Images, Method, StepInfo, Weights
from attent_jax.core.rows import Rows
from attent_jax.core.trees import choose
from attent_jax.methods.variety import is_varied
from attent_jax.models.fast_vit import FastViT, patches_of
from attent_jax.models.maps import fold_patch_map, map_name
from attent_jax.stats.early import (
    PATCHES,
    TOKENS,
    MeanAndCovariance,
    pooled_moments,
    recoloured_block,
    tokens_of,
)

Matrix = Float[Array, "width width"]
Vectors = Float[Array, "batch each width"]

_WINDOW = 256  # images; older ones fade from the moments
_FLOOR = 1e-3  # of the mean variance, added in every direction


class Recoloured(NamedTuple):
    inner: Any
    moments: MeanAndCovariance  # of the stream
    images: Float[Array, ""]
    map: Weights


def transport(
    stream: MeanAndCovariance, source: MeanAndCovariance, shrinkage: float
) -> tuple[Matrix, Float[Array, "width"]]:
    """The kernel and bias of the map x → x + x·kernel + bias.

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


def _blend(old: MeanAndCovariance, new: MeanAndCovariance, weight: Array) -> MeanAndCovariance:
    gap = new[0] - old[0]
    return (old + weight * (new - old)).at[1:].add(weight * (1 - weight) * jnp.outer(gap, gap))


class _Site(NamedTuple):
    """Where a map is put, and what it is fitted to."""

    place: int
    statistic: str
    shrinkage: float

    def start(self, frozen: Frozen, inner: Any) -> Recoloured:
        nothing = jnp.zeros_like(frozen.statistics[self.statistic])
        return Recoloured(inner, nothing, jnp.zeros(()), self._named(nothing[1:], nothing[0]))

    def refit(self, frozen: Frozen, state: Recoloured, vectors: Vectors, rows: Rows) -> Recoloured:
        images = jnp.minimum(state.images + rows.count(), jnp.maximum(_WINDOW, rows.count()))
        moments = _blend(state.moments, pooled_moments(vectors, rows), rows.count() / images)
        kernel, bias = transport(moments, frozen.statistics[self.statistic], self.shrinkage)
        after = Recoloured(state.inner, moments, images, self._named(kernel, bias))
        return choose(jnp.isfinite(kernel).all(), after, state)

    def _named(self, kernel: Matrix, bias: Float[Array, "width"]) -> Weights:
        return {f"{map_name(self.place)}/kernel": kernel, f"{map_name(self.place)}/bias": bias}


def _behind(frozen: Frozen, state: Recoloured) -> Frozen:
    return frozen._replace(weights=frozen.weights | state.map)


def _recolouring(method: Method, site: _Site, step: Any) -> Method:
    def predict(frozen: Frozen, state: Recoloured, images: Images) -> Float[Array, "batch classes"]:
        return method.predict(_behind(frozen, state), state.inner, images)

    def adapted_weights(frozen: Frozen, state: Recoloured) -> Weights:
        adapted = method.adapted_weights(_behind(frozen, state), state.inner) | state.map
        embedding = {path: w for path, w in frozen.weights.items() if path.startswith("embedding/")}
        return adapted if site.place else fold_patch_map(embedding | adapted)

    def init(frozen: Frozen) -> Recoloured:
        return site.start(frozen, method.init(frozen))

    return Method(init, step, predict, adapted_weights)


def recolouring_patches(method: Method, model: FastViT) -> Method:
    """The map includes the batch that it is about to answer."""
    site = _Site(0, PATCHES, shrinkage=0.05)

    def step(frozen: Frozen, state: Recoloured, batch: Batch) -> tuple[Recoloured, StepInfo]:
        state = site.refit(frozen, state, patches_of(model.config, batch.images), batch.rows)
        inner, info = method.step(_behind(frozen, state), state.inner, batch)
        return state._replace(inner=inner), info

    return _recolouring(method, site, step)


def recolouring_tokens(method: Method, model: FastViT) -> Method:
    """Tokens carry the subject, so the map is fitted to earlier batches, and only to varied ones.

    It sees them through the source's weights, and so does not undo what `method` learns.
    """
    site = _Site(recoloured_block(model.config), TOKENS, shrinkage=0.15)

    def step(frozen: Frozen, state: Recoloured, batch: Batch) -> tuple[Recoloured, StepInfo]:
        def refit() -> Recoloured:
            tokens = tokens_of(model, frozen.weights, batch.images)
            return site.refit(frozen, state, tokens, batch.rows)

        inner, info = method.step(_behind(frozen, state), state.inner, batch)
        after = jax.lax.cond(is_varied(info.logits, batch.rows), refit, lambda: state)
        return after._replace(inner=inner), info

    return _recolouring(method, site, step)
