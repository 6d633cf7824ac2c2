"""Recolouring: the affine map that gives a stream of vectors the source's mean and covariance.

It takes no gradient, and any method can work behind it. Aligning covariances is the idea of CORAL
(Sun, Feng and Saenko 2016). The map is that of optimal transport between two Gaussians, which moves
each vector the least.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.contracts import Scalar
from attent_jax.core.rows import Rows
from attent_jax.stats.early import MeanAndCovariance, pooled_moments

Matrix = Float[Array, "width width"]
Vectors = Float[Array, "batch each width"]

WINDOW = 256  # the most images that a stream's moments stand for
_FLOOR = 1e-3  # of the mean variance, added in every direction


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


def tempered_transport(
    stream: MeanAndCovariance, source: MeanAndCovariance, shrinkage: float, sharpening: Scalar
) -> tuple[Matrix, Float[Array, "width"]]:
    """Returns a map that goes only this share of the way where `transport` would sharpen.

    Each patch is sharpened alone, which leaves seams, and some models mind those more than the
    blur. Weakening noise makes none, and neither does raising the whole contrast, so both stay.
    """
    kernel, _ = transport(stream, source, shrinkage)
    identity = jnp.eye(len(kernel))
    contrast = jnp.sqrt(jnp.maximum(jnp.trace(source[1:]) / jnp.trace(stream[1:]), 1))
    with jax.default_matmul_precision("highest"):
        gains, directions = jnp.linalg.eigh(identity + kernel)
        gains -= (1 - sharpening) * jnp.maximum(gains - contrast, 0)
        linear = (directions * gains) @ directions.T
        return linear - identity, source[0] - stream[0] @ linear


def pooled(
    old: MeanAndCovariance, vectors: Vectors, rows: Rows, total: Scalar
) -> MeanAndCovariance:
    """Takes a batch's vectors into the moments, which then stand for `total` images."""
    new, weight = pooled_moments(vectors, rows), rows.count() / total
    gap = new[0] - old[0]
    return (old + weight * (new - old)).at[1:].add(weight * (1 - weight) * jnp.outer(gap, gap))
