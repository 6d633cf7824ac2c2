"""Online gradient descent on a weighted sum of losses (Algorithm 1 of the Attent paper).

A method with a loss or a rule of its own, such as SAR, writes its step from the parts of `Descent`,
and so takes any other loss on top.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from attent_jax.core.contracts import Batch, Frozen, Loss, Method, Model, Outputs, StepInfo, Weights
from attent_jax.core.rows import Rows
from attent_jax.core.settings import Optimizer
from attent_jax.core.states import choose
from attent_jax.methods.optimizers import Hyperparameters, Moments, descend, zero_moments

Scalar = Float[Array, ""]
# A method's own loss, of the adapted parameters and their outputs, and whatever else it found out.
OwnLoss = Callable[[Weights, Outputs], tuple[Scalar, Any]]


class DescentState(NamedTuple):
    """Hyperparameters are leaves of the state, so a sweep over them can share one compilation."""

    params: Weights
    moments: Moments
    hyperparameters: Hyperparameters
    loss_weights: Float[Array, "losses"]
    loss_hyperparameters: list[dict[str, Scalar]]  # of each loss
    memories: list[Any]  # the same
    seed: UInt32[Array, ""]
    steps: Int[Array, ""]
    own: Any  # what the method itself remembers

    def keys(self, ids: Int[Array, "batch"]) -> PRNGKeyArray:
        """Returns a random key for each image, whichever device it is on."""
        key = jax.random.fold_in(jax.random.key(self.seed), self.steps)
        return jax.vmap(jax.random.fold_in, (None, 0))(key, ids)

    def restarted(self, params: Weights, slower: float = 1) -> "DescentState":
        """Returns the state at these parameters, with an optimiser that remembers no gradient."""
        rule = self.hyperparameters._replace(lr=self.hyperparameters.lr / slower)
        moments = optax.tree.zeros_like(self.moments)
        return self._replace(params=params, moments=moments, hyperparameters=rule)


class Derivative(NamedTuple):
    """The loss's gradient at one point, and what was seen on the way."""

    gradient: Weights
    outputs: Outputs
    own: Any
    memories: list[Any]
    metrics: dict[str, Array]


@dataclass(frozen=True)
class Descent:
    model: Model
    losses: Sequence[Loss]
    select: Callable[[Weights], Weights]  # the parameters that learn
    lr: float
    momentum: float
    clip_norm: float  # 0 never clips
    optimizer: Optimizer = "sgd"
    nesterov: bool = False
    seed: int = 0

    def differentiate(
        self, frozen: Frozen, state: DescentState, batch: Batch, own: OwnLoss | None = None
    ) -> Derivative:
        """Differentiates the sum of the losses and the method's own, at `state.params`."""
        rows, source = batch.rows, frozen.statistics
        entropy = any(loss.reads_entropy for loss in self.losses)

        def total_loss(params: Weights) -> tuple[Scalar, Any]:
            outputs = self.model(frozen.weights | params, batch.images, entropy=entropy, rows=rows)
            total, found = own(params, outputs) if own else (jnp.zeros(()), None)
            memories = list(state.memories)
            for n, loss in enumerate(self.losses):
                numbers = state.loss_hyperparameters[n]
                if loss.first_memory is None:
                    term = loss.evaluate(outputs, source, rows, **numbers)
                else:
                    term, memories[n] = loss.evaluate(outputs, source, rows, memories[n], **numbers)
                total += state.loss_weights[n] * term
            return total, (outputs, found, memories)

        differentiated = jax.value_and_grad(total_loss, has_aux=True)
        (total, (outputs, found, memories)), gradient = differentiated(state.params)
        metrics = {"loss": total}
        for loss in self.losses:
            metrics |= loss.observe(outputs, source, rows)
        return Derivative(rows.whole_gradient(gradient), outputs, found, memories, metrics)

    def step_down(
        self,
        state: DescentState,
        derivative: Derivative,
        kept: Rows | None = None,
        coasts: bool = False,
    ) -> tuple[DescentState, StepInfo]:
        """Follows the gradient, unless the method has `kept` no image and has no other loss.

        One that `coasts` moves even then, by its momentum.
        """
        before = (state.params, state.moments)
        after, metrics = descend(*before, derivative.gradient, state.hyperparameters, self.nesterov)
        metrics = derivative.metrics | metrics
        if kept is not None:
            learns = (kept.count() > 0) | bool(self.losses)
            after = choose(learns | coasts, after, before)
            metrics = blank_unless(learns, metrics) | {"kept": kept.count()}
        memories = choose(metrics["skipped"], state.memories, derivative.memories)
        state = state._replace(params=after[0], moments=after[1], memories=memories)
        info = StepInfo(derivative.outputs.logits, metrics, derivative.outputs.features)
        return state._replace(steps=state.steps + 1), info

    def method(self, step: Any = None, own: Callable[[Frozen], Any] = lambda _: None) -> Method:
        """Returns the method with this `step`, which by default answers and then descends."""

        def init(frozen: Frozen) -> DescentState:
            # Only this subtree is differentiated, which also spares the other weights' gradients.
            params, losses, source = self.select(frozen.weights), self.losses, frozen.statistics
            rule = map(jnp.float32, (self.lr, self.momentum, self.clip_norm or math.inf))
            return DescentState(
                params,
                zero_moments(params, adam=self.optimizer == "adam"),
                Hyperparameters(*rule),
                jnp.array([loss.weight for loss in losses], jnp.float32),
                [{name: jnp.float32(x) for name, x in loss.knobs.items()} for loss in losses],
                [loss.first_memory(source) if loss.first_memory else None for loss in losses],
                jnp.uint32(self.seed),
                jnp.int32(0),
                own(frozen),
            )

        def plain_step(frozen: Frozen, state: DescentState, batch: Batch) -> Any:
            return self.step_down(state, self.differentiate(frozen, state, batch))

        def answer(frozen: Frozen, state: DescentState, images: Array) -> StepInfo:
            every_row = Rows(jnp.ones(len(images), bool))
            return StepInfo.of(self.model(frozen.weights | state.params, images, rows=every_row))

        return Method.answering(init, step or plain_step, answer, lambda _, state: state.params)


def blank_unless(learnt: Bool[Array, ""], metrics: dict[str, Array]) -> dict[str, Array]:
    """Makes the loss and the gradient's norm NaN for a step that learnt nothing."""
    blanks = {name: jnp.where(learnt, metrics[name], jnp.nan) for name in ("loss", "grad_norm")}
    return metrics | blanks


def entropy_margin(classes: int) -> float:
    """Returns E₀, the entropy under which EATA, SAR and DeYO trust a prediction."""
    return 0.4 * math.log(classes)
