"""FOA (Niu et al. 2024): prompt tokens that CMA-ES evolves, and a shift of the features.

It takes no gradient, and 28 forward passes.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from attent_jax.core.contracts import Batch, Frozen, Images, Method, Model, StepInfo, Weights
from attent_jax.models.edits import Edits, as_weights, with_edits
from attent_jax.models.heads.catalogue import head_of
from attent_jax.models.heads.linear import BIAS, Linear

_PROMPTS, _CANDIDATES = 3, 28
_BATCH_OF_THE_WEIGHT = 64  # the published weights are for this many images
_STORED = "mean std p_std p_c C B D best_solution best_fitness generation_counter"

Prompts = Float[Array, "prompts width"]


class FoaState(NamedTuple):
    strategy: dict[str, Array]  # the `_STORED` fields of evosax's state
    best: Prompts
    mean: Float[Array, "width"]  # a moving average of the features
    seed: UInt32[Array, ""]
    steps: Int[Array, ""]


def _cma_es(width: int) -> tuple[Any, Any]:
    from evosax.algorithms import CMA_ES  # slow to import

    strategy = CMA_ES(_CANDIDATES, jnp.zeros((_PROMPTS, width)))
    return strategy, strategy.default_params  # which start from a step size of 1


def _stored(evolving: Any) -> dict[str, Array]:
    return {name: getattr(evolving, name) for name in _STORED.split()}


def _by_the_symmetric_root(candidates: Array, strategy: Any) -> Array:
    """Redraws the candidates as B·D·Bᵀ·z, where evosax draws B·D·z: the same distribution.

    Eigenvectors of equal eigenvalues turn freely under rounding, and would turn the draws.
    """
    mean, basis, lengths = strategy.mean, strategy.B, strategy.D
    noise = (candidates.reshape(len(candidates), -1) - mean) @ basis / lengths
    return (mean + (noise @ basis * lengths) @ basis.T).reshape(candidates.shape)


def foa(model: Model, seed: int, foa_weight: float) -> Method:
    def init(frozen: Frozen) -> FoaState:
        kernel, key = frozen.weights["embedding/kernel"], jax.random.key(jnp.uint32(seed))
        width, (strategy, constants) = kernel.shape[-1], _cma_es(kernel.shape[-1])
        reach = math.sqrt(6 / (kernel.size // width + width))
        first = jax.random.uniform(key, (_PROMPTS, width), minval=-reach, maxval=reach)
        evolving = strategy.init(key, jnp.zeros_like(first), constants)
        mean = frozen.statistics["features"][0]  # so the first batch is not shifted
        return FoaState(_stored(evolving), first, mean, jnp.uint32(seed), jnp.int32(0))

    def step(frozen: Frozen, state: FoaState, batch: Batch) -> tuple[FoaState, StepInfo]:
        rows, (source_mean, source_variance) = batch.rows, frozen.statistics["class_tokens"][:2]

        def fitness_of(prompts: Prompts) -> tuple[Float[Array, ""], Array, Array]:
            prompted = with_edits(model, Edits(prompts))
            outputs = prompted(frozen.weights, batch.images, class_tokens=True)
            assert outputs.class_tokens is not None
            mean, variance = rows.moments(outputs.class_tokens, 2)
            deviation = jnp.sqrt(variance * rows.count() / jnp.maximum(rows.count() - 1, 1))
            gap = jnp.sum((mean - source_mean) ** 2 + (deviation - jnp.sqrt(source_variance)) ** 2)
            entropy = rows.sum(head_of(model).entropy(outputs.logits))
            fitness = entropy + foa_weight / _BATCH_OF_THE_WEIGHT * rows.count() * gap
            return fitness, outputs.features, rows.mean(outputs.features)

        strategy, constants = _cma_es(state.best.shape[-1])
        key = jax.random.fold_in(jax.random.key(state.seed), state.steps)
        with jax.default_matmul_precision("highest"):
            evolving = strategy.init(key, state.best, constants).replace(**state.strategy)
            candidates, evolving = strategy.ask(key, evolving, constants)
            candidates = _by_the_symmetric_root(candidates, evolving)
        candidates = candidates.at[-1].set(state.best)
        fitness, features, means = jax.lax.map(fitness_of, candidates)
        with jax.default_matmul_precision("highest"):
            evolving, _ = strategy.tell(key, candidates, fitness, evolving, constants)

        best, mean = jnp.nanargmin(fitness), means.mean(axis=0)
        mean = jnp.where(state.steps > 0, 0.9 * state.mean + 0.1 * mean, mean)
        logits = _shifted_logits(frozen, state, features[best])
        info = StepInfo(logits, {"loss": fitness[best]}, features[best])
        after = FoaState(_stored(evolving), candidates[best], mean, state.seed, state.steps + 1)
        return after, info

    def answer(frozen: Frozen, state: FoaState, images: Images) -> StepInfo:
        features = with_edits(model, Edits(state.best))(frozen.weights, images).features
        return StepInfo(_shifted_logits(frozen, state, features), {}, features)

    def adapted_weights(frozen: Frozen, state: FoaState) -> Weights:
        bias = _shifted_logits(frozen, state, jnp.zeros_like(state.mean))
        return as_weights(Edits(state.best)) | {BIAS: bias}

    return Method.answering(init, step, answer, adapted_weights)


def _shifted_logits(
    frozen: Frozen, state: FoaState, features: Float[Array, "batch width"]
) -> Array:
    return Linear.of(frozen.weights).logits(
        features + frozen.statistics["features"][0] - state.mean
    )
