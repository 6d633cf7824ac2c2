"""Test-time feature alignment (Liu et al. 2021), as in Appendix A.1 of the Attent paper."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.contracts import Loss, Outputs, SourceStatistics
from attent_jax.core.rows import Rows


def tfa(mean_weight: float, covariance_weight: float) -> Loss:
    """β₁‖Δ mean‖² + β₂‖Δ covariance‖² of the features. Covariances are divided by n."""

    def evaluate(outputs: Outputs, source: SourceStatistics, rows: Rows) -> Float[Array, ""]:
        loss = mean_weight * jnp.sum((rows.mean(outputs.features) - source["features"][0]) ** 2)
        if covariance_weight:
            gap = rows.covariance(outputs.features) - source["feature_covariance"][1:]
            loss += covariance_weight * jnp.sum(gap**2)
        return loss

    needs = {"features", "feature_covariance"} if covariance_weight else {"features"}
    return Loss(evaluate, frozenset(needs))
