"""What models, losses, methods and the engine expect of each other."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from attent_jax.core.pixels import Images, is_scaled_down
from attent_jax.core.rows import Rows

# Arrays by path, such as "block_0/mlp_norm/scale". `weights | adapted` overrides a few of them.
Weights = dict[str, Array]

# Source statistics by name.
SourceStatistics = dict[str, Array]

Logits = Float[Array, "batch classes"]
Scalar = Float[Array, ""]


class Batch(NamedTuple):
    """A device's share of a batch. It has no labels, so no method can see them."""

    images: Images
    rows: Rows
    # Each image's place in its data set. Random draws derive from this, never from the device.
    ids: Int[Array, "batch"]
    # Targets, which no method gets: each image's class in fine-tuning, or its clean twin.
    companions: Shaped[Array, "batch *shape"] | None = None

    @classmethod
    def of(cls, images: Images, axis_name: str | None = None) -> "Batch":
        """Returns a batch with no padding. `axis_name` is that of an enclosing `pmap`."""
        is_known = not isinstance(images, jax.core.Tracer) and jnp.issubdtype(
            images.dtype, jnp.floating
        )
        rows = Rows(
            jnp.ones(len(images), bool), axis_name, is_known and bool(is_scaled_down(images))
        )
        return cls(images, rows, rows.places())


class Outputs(NamedTuple):
    # Under a pixel-wise head, these two have axes of rows and columns after the batch's.
    logits: Float[Array, "batch classes"]
    features: Float[Array, "batch width"]
    attention_entropy: Float[Array, "batch layers heads tokens"] | None = None
    # After each block, through the LayerNorm that comes next.
    class_tokens: Float[Array, "batch layers width"] | None = None
    # Under a pixel-wise head: each channel's mean and deviation over the late blocks' patches.
    token_moments: Float[Array, "batch 2 layers width"] | None = None


class Model(Protocol):
    def __call__(
        self,
        weights: Weights,
        images: Images,
        *,
        entropy: bool = False,
        class_tokens: bool = False,
        rows: Rows | None = None,
    ) -> Outputs:
        """Returns the outputs for these images, with entropies and class tokens if asked.

        Given `rows`, a BatchNorm uses their statistics in place of those that it has stored. Any
        `Method.adapted_weights` may lie over the weights: "prompts" join a ViT's input as tokens.
        """


class Frozen(NamedTuple):
    """What adaptation never changes.

    It is an argument of each step: closed over it would be compiled in, and inside the state it
    would be saved with it.
    """

    weights: Weights
    statistics: SourceStatistics


class Loss(NamedTuple):
    """A scalar function of the global batch, and what it must be given."""

    evaluate: Callable[..., Any]  # of outputs, source statistics, rows and **knobs
    needs: frozenset[str] = frozenset()  # names of source statistics
    reads_entropy: bool = False
    weight: float = 1.0  # in a sum
    # Hyperparameters. They reach `evaluate` through the state, so that a sweep compiles once.
    knobs: Mapping[str, float] = MappingProxyType({})
    # For a loss that remembers. Then `evaluate` also takes the memory, and also returns the next.
    first_memory: Callable[[SourceStatistics], Any] | None = None
    # Metrics to record beside the loss.
    observe: Callable[[Outputs, SourceStatistics, Rows], dict[str, Array]] = lambda *_: {}


class StepInfo(NamedTuple):
    logits: Float[Array, "batch classes"]
    metrics: dict[str, Array]  # of the global batch, so the same on every device
    features: Float[Array, "batch width"] | None = None  # of the pass that gave the logits

    @classmethod
    def of(cls, outputs: Outputs) -> "StepInfo":
        return cls(outputs.logits, {}, outputs.features)


def _no_weights(frozen: Frozen, state: Any) -> Weights:
    return {}


class Method(NamedTuple):
    """An online adaptation method, as pure functions of a state of its own choosing."""

    init: Callable[[Frozen], Any]
    step: Callable[[Frozen, Any, Batch], tuple[Any, StepInfo]]
    predict: Callable[[Frozen, Any, Images], Float[Array, "batch classes"]]
    # Laid over the frozen weights, these make the plain model give what `predict` gives.
    adapted_weights: Callable[[Frozen, Any], Weights] = _no_weights
    # The logits of `predict`, with the features of the same pass.
    answer: Callable[[Frozen, Any, Images], StepInfo] | None = None

    @classmethod
    def answering(
        cls, init: Callable, step: Callable, answer: Callable, adapted_weights: Any = _no_weights
    ) -> "Method":
        """Returns a method whose `predict` gives the logits of `answer`."""

        def predict(frozen: Frozen, state: Any, images: Images) -> Logits:
            return answer(frozen, state, images).logits

        return cls(init, step, predict, adapted_weights, answer)


# Stages take this, and not a finished method, so that they can give it an edited model.
Build = Callable[[Model], Method]
