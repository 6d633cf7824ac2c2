"""Online gradient descent on a weighted sum of losses (Algorithm 1 of the Attent paper).

A method with a loss or a rule of its own, such as SAR, writes its step from the parts of `Descent`,
and so takes any other loss on top.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from attent_jax.core.contracts import (
    Batch,
    Frozen,
    Images,
    Loss,
    Method,
    Model,
    Outputs,
    StepInfo,
    Weights,
)
from attent_jax.core.rows import Rows
from attent_jax.core.settings import LearnFrom, OnCollapse, Optimizer
from attent_jax.core.trees import choose
from attent_jax.methods.collapse import Watch, start_watch, watched
from attent_jax.methods.variety import is_varied

_SLOWER_AFTER_A_COLLAPSE = 10  # or the same rate would bring the same collapse

Scalar = Float[Array, ""]
# A method's own loss, of the adapted parameters and their outputs, and whatever else it found out.
OwnLoss = Callable[[Weights, Outputs], tuple[Scalar, Any]]


class DescentState(NamedTuple):
    """Hyperparameters are leaves of the state, so a sweep over them can share one compilation."""

    params: Weights
    optimizer: optax.ApplyIfFiniteState
    loss_weights: Float[Array, "losses"]
    knobs: list[dict[str, Scalar]]  # of each loss
    memories: list[Any]  # the same
    seed: UInt32[Array, ""]
    steps: Int[Array, ""]
    own: Any  # what the method itself remembers
    watch: Watch | None

    def keys(self, ids: Int[Array, "batch"]) -> PRNGKeyArray:
        """One for each image, whichever device it is on."""
        key = jax.random.fold_in(jax.random.key(self.seed), self.steps)
        return jax.vmap(jax.random.fold_in, (None, 0))(key, ids)


Step = Callable[[Frozen, DescentState, Batch], tuple[DescentState, StepInfo]]


class Slope(NamedTuple):
    """The loss at one point, and what was seen on the way."""

    gradient: Weights
    outputs: Outputs
    own: Any
    memories: list[Any]
    metrics: dict[str, Array]


def clipped_sgd(
    lr: optax.ScalarOrSchedule, momentum: float, clip_norm: float, nesterov: bool = False
) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(clip_norm), optax.sgd(lr, momentum, nesterov))


def clipped_adam(lr: float, momentum: float, clip_norm: float) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(clip_norm), optax.adam(lr, momentum))


def skipping_bad_steps(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """A gradient that is not finite changes nothing, however many come in a row."""
    return optax.apply_if_finite(optimizer, max_consecutive_errors=jnp.iinfo(jnp.int32).max)


def descend(
    optimizer: optax.GradientTransformation, params: Weights, state: Any, gradient: Weights
) -> tuple[Weights, Any, dict[str, Array]]:
    """One step of an optimiser that is `skipping_bad_steps`, and its metrics."""
    updates, state = optimizer.update(gradient, state)
    metrics = {"grad_norm": optax.tree.norm(gradient), "skipped": ~state.last_finite}
    return optax.apply_updates(params, updates), state, metrics


class Descent:
    """A `clip_norm` of 0 never clips."""

    def __init__(
        self,
        model: Model,
        losses: Sequence[Loss],
        select: Callable[[Weights], Weights],
        *,
        lr: float,
        momentum: float,
        clip_norm: float,
        optimizer: Optimizer = "sgd",
        on_collapse: OnCollapse = "ignore",
        learn_from: LearnFrom = "any",
        nesterov: bool = False,
        seed: int = 0,
    ) -> None:
        self.model, self.select, self._losses, self._seed = model, select, losses, seed
        self._on_collapse, self._learn_from = on_collapse, learn_from
        numbers = (float(lr), float(momentum), float(clip_norm or math.inf))
        if optimizer == "adam":
            rule = optax.inject_hyperparams(clipped_adam)(*numbers)
        else:
            rule = optax.inject_hyperparams(clipped_sgd, static_args="nesterov")(*numbers, nesterov)
        self._optimizer = skipping_bad_steps(rule)

    def slope(
        self, frozen: Frozen, state: DescentState, batch: Batch, own: OwnLoss | None = None
    ) -> Slope:
        """Of the losses and the method's own together, at `state.params`."""
        rows, source = batch.rows, frozen.statistics
        entropy = any(loss.reads_entropy for loss in self._losses)

        def total_loss(params: Weights) -> tuple[Scalar, Any]:
            outputs = self.model(frozen.weights | params, batch.images, entropy=entropy, rows=rows)
            total, found = own(params, outputs) if own else (jnp.zeros(()), None)
            memories = list(state.memories)
            for n, (loss, knobs) in enumerate(zip(self._losses, state.knobs, strict=True)):
                if loss.first_memory is None:
                    term = loss.evaluate(outputs, source, rows, **knobs)
                else:
                    term, memories[n] = loss.evaluate(outputs, source, rows, memories[n], **knobs)
                total += state.loss_weights[n] * term
            return total, (outputs, found, memories)

        differentiated = jax.value_and_grad(total_loss, has_aux=True)
        (total, (outputs, found, memories)), gradient = differentiated(state.params)
        metrics = {"loss": total}
        for loss in self._losses:
            metrics |= loss.observe(outputs, source, rows)
        return Slope(rows.whole_gradient(gradient), outputs, found, memories, metrics)

    def step_down(
        self, state: DescentState, slope: Slope, kept: Rows | None = None
    ) -> tuple[DescentState, StepInfo]:
        """If the method's filter has `kept` no image and it has no other loss, nothing moves."""
        *after, metrics = descend(self._optimizer, state.params, state.optimizer, slope.gradient)
        if kept is not None:
            metrics["kept"] = kept.count()
            moves = (kept.count() > 0) | bool(self._losses)
            after = choose(moves, after, [state.params, state.optimizer])
        memories = choose(metrics["skipped"], state.memories, slope.memories)
        state = state._replace(
            params=after[0], optimizer=after[1], memories=memories, steps=state.steps + 1
        )
        return state, StepInfo(slope.outputs.logits, slope.metrics | metrics)

    def at_rest(self, state: DescentState, params: Weights, slower: float = 1) -> DescentState:
        """At these parameters, with an optimiser that remembers nothing but its settings."""
        rule = state.optimizer.inner_state
        rule = rule._replace(
            hyperparams=rule.hyperparams | {"lr": rule.hyperparams["lr"] / slower},
            inner_state=optax.tree.zeros_like(rule.inner_state),
        )
        return state._replace(params=params, optimizer=state.optimizer._replace(inner_state=rule))

    def _watching(self, step: Step) -> Step:
        """Adds what is decided by how varied the answers are."""

        def watched_step(frozen: Frozen, before: DescentState, batch: Batch) -> Any:
            def answer(params: Weights) -> Array:
                return self.model(frozen.weights | params, batch.images, rows=batch.rows).logits

            state, info = step(frozen, before, batch)
            if self._learn_from == "varied":
                varied = is_varied(info.logits, batch.rows)
                state = choose(varied, state, before)
                info = info._replace(metrics=info.metrics | {"varied": varied})
            if before.watch is None:
                return state, info
            watch, collapsed = watched(before.watch, before.params, info.logits, batch.rows, answer)
            state = state._replace(watch=watch)
            if self._on_collapse == "undo":
                undone = self.at_rest(state, watch.healthy, _SLOWER_AFTER_A_COLLAPSE)
                undone = undone._replace(watch=start_watch(watch.healthy))
                state = choose(collapsed, undone, state)
            return state, info._replace(metrics=info.metrics | {"collapsed": collapsed})

        return watched_step

    def method(
        self,
        step: Step | None = None,
        own: Callable[[Frozen], Any] = lambda frozen: None,
    ) -> Method:
        """By default a step predicts the batch, and then goes down the losses' gradient."""

        def init(frozen: Frozen) -> DescentState:
            # Only this subtree is differentiated, which also spares the other weights' gradients.
            params, losses = self.select(frozen.weights), self._losses
            return DescentState(
                params,
                self._optimizer.init(params),
                jnp.array([loss.weight for loss in losses], jnp.float32),
                [{name: jnp.float32(x) for name, x in loss.knobs.items()} for loss in losses],
                [
                    loss.first_memory(frozen.statistics) if loss.first_memory else None
                    for loss in losses
                ],
                jnp.uint32(self._seed),
                jnp.int32(0),
                own(frozen),
                None if self._on_collapse == "ignore" else start_watch(params),
            )

        def plain_step(frozen: Frozen, state: DescentState, batch: Batch) -> Any:
            return self.step_down(state, self.slope(frozen, state, batch))

        def predict(frozen: Frozen, state: DescentState, images: Images) -> Array:
            every_row = Rows(jnp.ones(len(images), bool))
            return self.model(frozen.weights | state.params, images, rows=every_row).logits

        return Method(init, self._watching(step or plain_step), predict, lambda _, now: now.params)


def entropy_margin(classes: int) -> float:
    """E₀, under which EATA, SAR and DeYO trust a prediction."""
    return 0.4 * math.log(classes)
