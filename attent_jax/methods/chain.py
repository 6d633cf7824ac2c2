"""The contract of a stage, and the chain that makes one method of a list of stages.

A batch passes down the list to the learner, which is the method that `--method` names, and the
answer comes back up. A stage calls the stages inside it, so it can act before them, act after them,
or skip them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from attent_jax.core.contracts import Batch, Build, Frozen, Images, Method, Model, StepInfo, Weights
from attent_jax.core.offers import Offer
from attent_jax.core.states import Wrapped

Report = TypeVar("Report")


class Reports(dict):
    """What the stages have found in one step. A report is looked up by its type."""

    def __getitem__(self, kind: type[Report]) -> Report:
        return super().__getitem__(kind)


class Now(NamedTuple):
    """What a stage is given. It may pass a changed one to the stages inside it."""

    model: Any
    frozen: Frozen
    batch: Batch = None  # type: ignore[assignment]  # only a step has one
    reports: Reports = Reports()

    def reporting(self, *reports: Any) -> "Now":
        """Adds these reports. Each replaces any earlier one of its type."""
        return self._replace(reports=Reports(self.reports | {type(x): x for x in reports}))


class Done(NamedTuple):
    """What comes back from the inner stages: their next state, the answer, and all reports."""

    state: Any
    info: StepInfo
    reports: Reports

    def recording(self, **metrics: Array) -> "Done":
        """Adds metrics. A run writes each scalar one as a column of `steps.csv`."""
        return self._replace(info=self.info._replace(metrics=self.info.metrics | metrics))


@dataclass(frozen=True)
class Stage:
    """One part of a recipe. Its fields are its settings, and its functions are pure.

    A stage defines `step`. One that keeps a state also defines `saved_as` and `init`, and one that
    changes the model defines `in_force`.
    """

    saved_as: ClassVar[str | None] = None  # the prefix of its state's arrays in stored files
    flag: ClassVar[str] = "the recipe"  # what a refusal calls it
    statistics: ClassVar[tuple[str, ...]] = ()  # the source statistics that it reads
    needs: ClassVar[tuple[Offer, ...]] = ()  # of the model, beside what those statistics need
    fewest_images: ClassVar[int] = 1  # in a step; with fewer it would never act
    restarts: ClassVar[bool] = False  # whether `step` calls `inner.init`, which compiles rates in

    def init(self, now: Now, inner: "Inner") -> Any:
        """Returns the stage's first state."""

    def step(self, own: Any, now: Now, inner: "Inner") -> tuple[Any, Done]:
        """Returns the stage's next state, and what came of `inner.step`."""
        raise NotImplementedError

    def in_force(self, own: Any, now: Now, inner: "Inner") -> tuple[Now, "Inner"]:
        """Returns what the inner stages answer with between two steps."""
        return now, inner

    def answer(self, own: Any, now: Now, inner: "Inner", images: Images) -> StepInfo:
        now, inner = self.in_force(own, now, inner)
        return inner.answer(now, images)

    def adapted_weights(self, own: Any, now: Now, inner: "Inner") -> Weights:
        now, inner = self.in_force(own, now, inner)
        return inner.adapted_weights(now)


class Inner(NamedTuple):
    """The stages inside a stage and the learner inside those, with their state."""

    stages: Sequence[Stage]
    learner: Build
    state: Any = None

    def at(self, state: Any) -> "Inner":
        return self._replace(state=state)

    def init(self, now: Now) -> Any:
        if not self.stages:
            return self.learner(now.model).init(now.frozen)
        inner = Inner(self.stages[1:], self.learner)
        inner = inner.at(inner.init(now))
        return self._joined(self.stages[0].init(now, inner), inner.state)

    def step(self, now: Now) -> Done:
        if not self.stages:
            state, info = self.learner(now.model).step(now.frozen, self.state, now.batch)
            return Done(state, info, now.reports)
        own, inner = self._split()
        own, done = self.stages[0].step(own, now, inner)
        return done._replace(state=self._joined(own, done.state))

    def step_if(
        self, condition: Bool[Array, ""], now: Now, otherwise: Callable[[], StepInfo] | None = None
    ) -> Done:
        """Takes the step only if `condition` holds. The inner stages' reports do not come back.

        If it does not hold, the state stays, `otherwise` answers, and the metrics are NaN or zero.
        """

        @jax.jit  # so that it is traced once
        def take(frozen: Frozen, batch: Batch, state: Any) -> tuple[Any, StepInfo]:
            return self.at(state).step(now._replace(frozen=frozen, batch=batch))[:2]

        arguments = (now.frozen, now.batch, self.state)

        def skip() -> tuple[Any, StepInfo]:
            blank = jax.tree.map(_blank, jax.eval_shape(take, *arguments)[1])
            answer = otherwise() if otherwise else blank
            # A user's own learner may give no features, and the two branches must be alike.
            lacks = blank.features is None or answer.features is None
            features = blank.features if lacks else answer.features
            return self.state, StepInfo(answer.logits, blank.metrics, features)

        state, info = jax.lax.cond(condition, lambda: take(*arguments), skip)
        return Done(state, info, now.reports)

    def answer(self, now: Now, images: Images) -> StepInfo:
        """Answers from the present state, and learns nothing."""
        if self.stages:
            own, inner = self._split()
            return self.stages[0].answer(own, now, inner, images)
        learner, arguments = self.learner(now.model), (now.frozen, self.state, images)
        if learner.answer is None:
            return StepInfo(learner.predict(*arguments), {})
        return learner.answer(*arguments)

    def adapted_weights(self, now: Now) -> Weights:
        if not self.stages:
            return self.learner(now.model).adapted_weights(now.frozen, self.state)
        own, inner = self._split()
        return self.stages[0].adapted_weights(own, now, inner)

    def source_weights(self, now: Now) -> Weights:
        """Returns the weights that the learner adapts, as they are before it has learnt."""
        learner = self.learner(now.model)
        return learner.adapted_weights(now.frozen, learner.init(now.frozen))

    def _split(self) -> tuple[Any, "Inner"]:
        inner = self._replace(stages=self.stages[1:])
        if self.stages[0].saved_as is None:
            return None, inner
        return self.state.own, inner.at(self.state.inner)

    def _joined(self, own: Any, inner: Any) -> Any:
        name = self.stages[0].saved_as
        return inner if name is None else Wrapped(name, own, inner)


def _blank(like: jax.ShapeDtypeStruct) -> Array:
    is_float = jnp.issubdtype(like.dtype, jnp.floating)
    return jnp.full(like.shape, jnp.nan if is_float else 0, like.dtype)


def chain(stages: Sequence[Stage], learner: Build, model: Model) -> Method:
    """Returns the method that runs `stages`, from the outermost, around the learner."""
    whole = Inner(stages, learner)
    return Method.answering(
        lambda frozen: whole.init(Now(model, frozen)),
        lambda frozen, state, batch: whole.at(state).step(Now(model, frozen, batch))[:2],
        lambda frozen, state, images: whole.at(state).answer(Now(model, frozen), images),
        lambda frozen, state: whole.at(state).adapted_weights(Now(model, frozen)),
    )
