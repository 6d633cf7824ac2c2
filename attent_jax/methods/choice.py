"""From `--method` and its flags to one method."""

import logging
import math
from collections.abc import Callable, Collection, Hashable
from dataclasses import asdict
from typing import Any, NamedTuple

from attent_jax.core.contracts import Loss, Method, Model
from attent_jax.core.errors import InputError, unknown_name
from attent_jax.core.settings import MethodSettings
from attent_jax.methods.catalogue import (
    LEARNERS,
    LOSSES,
    PAPERS_DESCENT,
    RECOLOUR,
    STANDALONE,
    Conditions,
    Listed,
)
from attent_jax.methods.descent import Descent
from attent_jax.methods.drift import FEWEST_SCENES, recording_drift
from attent_jax.methods.outside import load_outside
from attent_jax.methods.pacing import for_a_while, gathering
from attent_jax.methods.steering import steered
from attent_jax.models.fast_vit import FastViT
from attent_jax.models.parameters import PARAMETER_SETS
from attent_jax.stats.early import PATCHES, SIGNATURE, TOKENS, has_stages

log = logging.getLogger(__name__)

_THE_PAPERS = Conditions()


class MethodChoice(NamedTuple):
    """What can be known of a method before the model loads."""

    settings: MethodSettings  # those that the method reads, with the published values filled in
    needs: frozenset[str]  # names of source statistics
    build: Callable[[Model], Method]
    reads_entropy: bool = False
    outside_code: tuple[str, ...] = ()  # digests of the user's own modules
    staged_parts: tuple[str, ...] = ()  # those that work between a ViT's blocks
    conditions: Conditions = _THE_PAPERS

    @property
    def program(self) -> Hashable:
        """Equal for choices whose steps differ only in numbers that the state holds."""
        settings = self.settings
        if settings.drift == "steer":  # its step holds the fresh state that it starts over from
            return settings, self.conditions
        words = [value for value in asdict(settings).values() if isinstance(value, str)]
        switches = (bool(settings.moment_window), bool(settings.learn_for), settings.gather)
        return *words, *switches, self.needs

    @property
    def collect_for(self) -> str:
        """The `--for` of a `collect` that measures what it needs."""
        return self.settings.method + ",drift" * (SIGNATURE in self.needs)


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
        elif name != "recolour":
            raise unknown_name("method", name, [*STANDALONE, *LOSSES, *LEARNERS, "recolour"])
    if parts.standalone and len(set(names) - {"recolour"}) > 1:
        raise InputError(f"method {method!r}: {min(parts.standalone)} is no loss, so give it alone")
    if len(parts.learners) > 1:
        raise InputError(
            f"method {method!r}: {' and '.join(parts.learners)} each have a step: keep one"
        )
    return names, parts


def choose_method(settings: MethodSettings, conditions: Conditions = _THE_PAPERS) -> MethodChoice:
    (names, parts), given = _look_up(settings.method), asdict(settings)
    used = {key: given[key] for key in ("drift", "learn_for", "gather", "recipe")}
    step_images = images_a_step(settings, conditions.batch_size)

    def fill(listed: Listed) -> dict[str, Any]:
        values = listed.settings(conditions._replace(batch_size=step_images))
        values |= {key: given[key] for key in values if given.get(key) is not None}
        used.update({key: value for key, value in values.items() if key in given})
        return values

    needs, build_core, reads_entropy = _core(parts, fill)
    recolour = fill(RECOLOUR)["recolour"] if "recolour" in names else None
    if settings.recolour and not recolour:
        log.warning("--recolour is read only by the method recolour, as in recolour+attent")
    staged = {
        "recolour": {None: set(), "patches": {PATCHES}, "tokens": {PATCHES, TOKENS}}[recolour],
        "--drift": {SIGNATURE} if settings.drift != "off" else set(),
    }
    gathers = step_images > conditions.batch_size
    staged_parts = [part for part, own in staged.items() if own] + ["--gather"] * gathers

    def build(model: Model) -> Method:
        method = build_core(model)
        if recolour:
            method = RECOLOUR.build(method, staged_vit(model, "recolour"), recolour)
        if settings.learn_for:
            method = for_a_while(method, settings.learn_for)
        if settings.drift != "off":
            use_drift = steered if settings.drift == "steer" else recording_drift
            method = use_drift(method, staged_vit(model, "--drift"))
        if gathers:
            side = staged_vit(model, "--gather").config.image_size
            method = gathering(method, step_images, conditions.batch_size, side)
        return method

    filled = MethodSettings("+".join(names), **used)
    _check_step_size(filled, step_images)
    all_needs = frozenset(needs).union(*staged.values())
    return MethodChoice(
        filled, all_needs, build, reads_entropy, tuple(parts.code), tuple(staged_parts), conditions
    )


def images_a_step(settings: MethodSettings, batch_size: int) -> int:
    """That are learnt from together: whole batches, until `--gather` is reached."""
    return batch_size * max(-(-settings.gather // batch_size), 1)


def staged_vit(model: Model, part: str) -> FastViT:
    if not (isinstance(model, FastViT) and has_stages(model.config)):
        raise no_stages(part)
    return model


def no_stages(part: str) -> InputError:
    return InputError(
        f"{part} needs a ViT of two or more blocks that attent-jax has loaded, not a ResNet or a "
        "Flax model of your own: give such a model, or leave that out"
    )


def _check_step_size(settings: MethodSettings, images: int) -> None:
    """Some parts compare a step's images with each other, and would never act."""
    for part, is_on, fewest in (
        ("--drift", settings.drift != "off", math.ceil(FEWEST_SCENES)),
        ("--learn-from varied", settings.learn_from == "varied", 2),
        ("recolouring the tokens", settings.recolour == "tokens", 2),
    ):
        if is_on and images < fewest:
            raise InputError(f"{part} needs {fewest} images a step or more: add --gather 16")


def _core(
    parts: _Parts, fill: Callable[[Listed], dict[str, Any]]
) -> tuple[Collection[str], Callable[[Model], Method], bool]:
    """What the method needs, how it is built, and whether it reads attention entropies."""
    if not (parts.losses or parts.learners):
        alone = next(iter(parts.standalone.values()), STANDALONE["source"])
        arguments = fill(alone)
        return alone.needs, lambda model: _checked(alone.build(model, **arguments)), False

    losses: list[Loss] = [listed.build(**fill(listed)) for listed in parts.losses.values()]
    learner = next(iter(parts.learners.values()), PAPERS_DESCENT)
    optimizer = fill(learner)
    if "fisher" in learner.needs and optimizer["params"] != "ln":
        raise InputError("eata's Fisher term is of the LayerNorms: give --params ln, or use eta")
    select = PARAMETER_SETS[optimizer.pop("params")]
    return (
        set(learner.needs).union(*(loss.needs for loss in losses)),
        lambda model: learner.build(Descent(model, losses, select, **optimizer)),
        any(loss.reads_entropy for loss in losses),
    )


def _checked(built: object) -> Method:
    if not isinstance(built, Method):
        raise InputError(f"--method gave a {type(built).__name__}: return an attent_jax.Method")
    return built
