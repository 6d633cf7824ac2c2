"""NEO (2025): centre the features at the origin before the classifier. No gradient."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from attent_jax.core.contracts import Batch, Frozen, Images, Method, Model, StepInfo, Weights
from attent_jax.models.heads.linear import BIAS, Linear


class Centre(NamedTuple):
    mean: Float[Array, "width"]
    images: Float[Array, ""]
    rate: Float[Array, ""]


def neo(model: Model, neo_rate: float) -> Method:
    """Returns NEO. Its mean includes the current batch, and at a rate of 0 the whole stream."""

    def init(frozen: Frozen) -> Centre:
        width = len(Linear.of(frozen.weights).kernel)
        return Centre(jnp.zeros(width), jnp.zeros(()), jnp.float32(neo_rate))

    def step(frozen: Frozen, centre: Centre, batch: Batch) -> tuple[Centre, StepInfo]:
        features, images = model(frozen.weights, batch.images).features, batch.rows.count()
        weight = jnp.where(centre.rate > 0, centre.rate, images / (centre.images + images))
        mean = centre.mean + weight * (batch.rows.mean(features) - centre.mean)
        info = StepInfo(Linear.of(frozen.weights).logits(features - mean), {}, features)
        return Centre(mean, centre.images + images, centre.rate), info

    def answer(frozen: Frozen, centre: Centre, images: Images) -> StepInfo:
        features = model(frozen.weights, images).features
        return StepInfo(Linear.of(frozen.weights).logits(features - centre.mean), {}, features)

    def adapted_weights(frozen: Frozen, centre: Centre) -> Weights:
        return {BIAS: Linear.of(frozen.weights).logits(-centre.mean)}

    return Method.answering(init, step, answer, adapted_weights)
