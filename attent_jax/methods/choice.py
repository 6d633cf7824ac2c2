"""From `--method` and its flags to one method."""

from collections.abc import Callable, Hashable
from dataclasses import asdict
from typing import Any, NamedTuple

from attent_jax.core.contracts import Loss, Method, Model
from attent_jax.core.errors import InputError, unknown_name
from attent_jax.core.settings import MethodSettings
from attent_jax.methods.catalogue import (
    LEARNERS,
    LOSSES,
    PAPERS_DESCENT,
    STANDALONE,
    Conditions,
    Listed,
)
from attent_jax.methods.descent import Descent
from attent_jax.methods.outside import load_outside
from attent_jax.models.parameters import PARAMETER_SETS

_THE_PAPERS = Conditions()


class MethodChoice(NamedTuple):
    """What can be known of a method before the model loads."""

    settings: MethodSettings  # those that the method reads, with the published values filled in
    needs: frozenset[str]  # names of source statistics
    build: Callable[[Model], Method]
    reads_entropy: bool = False
    outside_code: tuple[str, ...] = ()  # digests of the user's own modules

    @property
    def program(self) -> Hashable:
        """Equal for choices whose steps differ only in numbers that the state holds."""
        settings = self.settings
        return settings.method, settings.params, bool(settings.moment_window), self.needs


class _Parts(NamedTuple):
    losses: dict[str, Listed]
    learners: dict[str, Listed]
    standalone: dict[str, Listed]
    code: list[str]


def _look_up(method: str) -> tuple[list[str], _Parts]:
    names = [name.strip() for name in method.split("+")]
    names = [name if ":" in name else name.lower().replace("_", "-") for name in names]
    parts = _Parts({}, {}, {}, [])
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"method {method!r} names {name} twice: name each loss once")
        if ":" in name:
            found, code = load_outside(name)
            parts.code.append(code)
            if isinstance(found, Loss):
                parts.losses[name] = Listed("", "", lambda loss=found: loss)
            else:
                parts.standalone[name] = Listed("", "", found, needs=getattr(found, "needs", ()))
        elif name in LOSSES:
            parts.losses[name] = LOSSES[name]
        elif name in LEARNERS:
            parts.learners[name] = LEARNERS[name]
        elif name in STANDALONE:
            parts.standalone[name] = STANDALONE[name]
        else:
            raise unknown_name("method", name, [*STANDALONE, *LOSSES, *LEARNERS])
    if parts.standalone and len(names) > 1:
        raise InputError(f"method {method!r}: {min(parts.standalone)} is no loss, so give it alone")
    if len(parts.learners) > 1:
        raise InputError(
            f"method {method!r}: {' and '.join(parts.learners)} each have a step: keep one"
        )
    return names, parts


def choose_method(settings: MethodSettings, conditions: Conditions = _THE_PAPERS) -> MethodChoice:
    (names, parts), given, used = _look_up(settings.method), asdict(settings), {}

    def fill(listed: Listed) -> dict[str, Any]:
        values = listed.settings(conditions)
        values |= {key: given[key] for key in values if given.get(key) is not None}
        used.update({key: value for key, value in values.items() if key in given})
        return values

    def choice(needs: Any, build: Callable[[Model], Method], entropy: bool) -> MethodChoice:
        filled = MethodSettings("+".join(names), **used)
        return MethodChoice(filled, frozenset(needs), build, entropy, tuple(parts.code))

    if parts.standalone:
        [alone] = parts.standalone.values()
        arguments = fill(alone)
        return choice(alone.needs, lambda model: _checked(alone.build(model, **arguments)), False)

    losses: list[Loss] = [listed.build(**fill(listed)) for listed in parts.losses.values()]
    learner = next(iter(parts.learners.values()), PAPERS_DESCENT)
    optimizer = fill(learner)
    if "fisher" in learner.needs and optimizer["params"] != "ln":
        raise InputError("eata's Fisher term is of the LayerNorms: give --params ln, or use eta")
    select = PARAMETER_SETS[optimizer.pop("params")]
    return choice(
        set(learner.needs).union(*(loss.needs for loss in losses)),
        lambda model: learner.build(Descent(model, losses, select, **optimizer)),
        any(loss.reads_entropy for loss in losses),
    )


def _checked(built: object) -> Method:
    if not isinstance(built, Method):
        raise InputError(f"--method gave a {type(built).__name__}: return an attent_jax.Method")
    return built
