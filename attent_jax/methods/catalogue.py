"""Methods by name, with their published settings."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple

from attent_jax.core.contracts import Loss, Method, Model
from attent_jax.core.errors import InputError, unknown_name
from attent_jax.core.settings import MethodSettings
from attent_jax.losses.attent import attent
from attent_jax.losses.tent import tent
from attent_jax.methods.descent import descent
from attent_jax.methods.source import source

PAPER_SETTINGS: dict[str, Any] = {
    "lr": 0.001,
    "momentum": 0.9,
    "clip_norm": 1.0,
    "moments": 3,
    "attent_weight": 1.0,
}

# Losses add, as in "attent+tent". Each entry gives a weight and a loss.
LOSSES: dict[str, Callable[[dict[str, Any]], tuple[float, Loss]]] = {
    "attent": lambda values: (values["attent_weight"], attent(values["moments"])),
    "tent": lambda values: (1.0, tent()),
}

# Methods that descend no loss.
STANDALONE: dict[str, Callable[[Model], Method]] = {"source": source}


class MethodChoice(NamedTuple):
    """What can be known of a method before the model loads."""

    settings: MethodSettings  # with the published values filled in
    needs: frozenset[str]  # names of source statistics
    build: Callable[[Model], Method]


def choose_method(settings: MethodSettings) -> MethodChoice:
    names = [name.strip() for name in settings.method.lower().split("+")]
    if len(names) == 1 and names[0] in STANDALONE:
        return MethodChoice(MethodSettings(names[0]), frozenset(), STANDALONE[names[0]])
    if not set(names) <= set(LOSSES):
        raise unknown_name("method", settings.method, [*STANDALONE, *LOSSES, "attent+tent"])
    if len(set(names)) < len(names):
        raise InputError(f"method {settings.method!r} names a loss twice: name each once")

    given = {name: value for name, value in asdict(settings).items() if value is not None}
    values = PAPER_SETTINGS | given | {"method": "+".join(names)}
    losses = [LOSSES[name](values) for name in names]
    optimizer = {name: values[name] for name in ("lr", "momentum", "clip_norm")}
    return MethodChoice(
        MethodSettings(**values),
        needs=frozenset().union(*(loss.needs for _, loss in losses)),
        build=lambda model: descent(model, losses, **optimizer),
    )
