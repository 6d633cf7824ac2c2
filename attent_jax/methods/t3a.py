"""T3A (Iwasawa and Matsuo 2021): class prototypes from the most certain features. No gradient."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from attent_jax.core.contracts import Batch, Frozen, Images, Method, Model, StepInfo, Weights
from attent_jax.core.quantities import prediction_entropy, unit_length
from attent_jax.models.heads.linear import Linear


class Supports(NamedTuple):
    directions: Float[Array, "classes slots width"]  # unit vectors; zero in an empty slot
    entropies: Float[Array, "classes slots"]  # infinite in an empty slot


def _admit(
    supports: Supports,
    features: Float[Array, "count width"],
    logits: Float[Array, "count classes"],
    valid: Bool[Array, "count"],
) -> Supports:
    """Puts each feature in the place of its class's least certain support, if that is worse."""

    def admit_one(supports: Supports, candidate: tuple[Array, ...]) -> tuple[Supports, None]:
        label, *newcomer = candidate
        slot = (label, supports.entropies[label].argmax())
        better = newcomer[1] < supports.entropies[slot]
        kept = (
            old.at[slot].set(jnp.where(better, new, old[slot]))
            for old, new in zip(supports, newcomer, strict=True)
        )
        return Supports(*kept), None

    entropies = jnp.where(valid, prediction_entropy(logits), jnp.inf)
    return jax.lax.scan(admit_one, supports, (logits.argmax(-1), unit_length(features), entropies))[
        0
    ]


def _prototypes(supports: Supports) -> Float[Array, "width classes"]:
    return unit_length(supports.directions.sum(axis=1)).T


def _classify(supports: Supports, features: Float[Array, "batch width"]) -> Array:
    return jnp.dot(features, _prototypes(supports), precision="highest")


def t3a(model: Model, slots: int = 100) -> Method:
    """Returns T3A. A batch joins the supports, labelled by the source, before it is predicted."""

    def init(frozen: Frozen) -> Supports:
        kernel = Linear.of(frozen.weights).kernel
        width, classes = kernel.shape
        empty = Supports(jnp.zeros((classes, slots, width)), jnp.full((classes, slots), jnp.inf))
        own_logits = Linear.of(frozen.weights).logits(kernel.T)
        return _admit(empty, kernel.T, own_logits, jnp.ones(classes, bool))

    def step(frozen: Frozen, supports: Supports, batch: Batch) -> tuple[Supports, StepInfo]:
        outputs, rows = model(frozen.weights, batch.images), batch.rows
        gathered = map(rows.gather, (outputs.features, outputs.logits, rows.mask))
        supports = _admit(supports, *gathered)
        return supports, StepInfo(_classify(supports, outputs.features), {}, outputs.features)

    def answer(frozen: Frozen, supports: Supports, images: Images) -> StepInfo:
        features = model(frozen.weights, images).features
        return StepInfo(_classify(supports, features), {}, features)

    def adapted_weights(frozen: Frozen, supports: Supports) -> Weights:
        kernel = _prototypes(supports)
        return Linear(kernel, jnp.zeros(kernel.shape[1])).as_weights()

    return Method.answering(init, step, answer, adapted_weights)
