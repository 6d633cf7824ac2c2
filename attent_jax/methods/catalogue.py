"""Methods by name, with their published settings."""

from collections.abc import Callable, Hashable
from dataclasses import asdict
from typing import Any, NamedTuple

from attent_jax.core.contracts import Loss, Method, Model
from attent_jax.core.errors import InputError, unknown_name
from attent_jax.core.settings import MethodSettings
from attent_jax.losses.attent import attent
from attent_jax.losses.attention_entropy import attention_entropy
from attent_jax.losses.cfa import cfa
from attent_jax.losses.pseudo_label import pseudo_label
from attent_jax.losses.shot_im import shot_im
from attent_jax.losses.tent import tent
from attent_jax.losses.tent_cmd import tent_cmd
from attent_jax.losses.tfa import tfa
from attent_jax.methods.descent import descent
from attent_jax.methods.source import source
from attent_jax.methods.t3a import t3a
from attent_jax.models.parameters import PARAMETER_SETS

_PAPER = "Kojima, Iwasawa and Matsuo 2022"
_DESCENT_SETTINGS = {"params": "ln", "lr": 0.001, "momentum": 0.9, "clip_norm": 1.0}


class Listed(NamedTuple):
    summary: str
    paper: str
    build: Callable[..., Any]
    settings: dict[str, Any] = {}  # noqa: RUF012  # as published; `build` takes them by name


# Each builds a `Loss`. Losses add, as in "attent+tent".
LOSSES = {
    "attent": Listed(
        "match the moments of attention entropy to the source's",
        _PAPER,
        lambda moments, attent_weight: attent(moments)._replace(weight=attent_weight),
        {"moments": 3, "attent_weight": 1.0},
    ),
    "tent": Listed("minimise the entropy of the predictions", "Wang et al. 2021", tent),
    "pl": Listed("train on the model's own most probable class", "Lee 2013", pseudo_label),
    "shot-im": Listed(
        "Tent, while keeping the batch's classes diverse", "Liang et al. 2020", shot_im
    ),
    "tfa": Listed(
        "match the features' mean and covariance to the source's",
        "Liu et al. 2021",
        lambda tfa_mean_weight, tfa_covariance_weight: tfa(tfa_mean_weight, tfa_covariance_weight),
        {"tfa_mean_weight": 1.0, "tfa_covariance_weight": 1.0},
    ),
    "cfa": Listed(
        "match the features' moments, and each class's mean", "Kojima, Matsuo and Iwasawa 2022", cfa
    ),
    "attention-entropy": Listed(
        "minimise attention entropy; an ablation that should do harm", _PAPER, attention_entropy
    ),
    "tent-cmd": Listed("match the moments of prediction entropy; an ablation", _PAPER, tent_cmd),
}

# Each builds a `Method` from a model, and descends no loss.
STANDALONE = {
    "source": Listed("no adaptation", "", source),
    "t3a": Listed("classify by prototypes of certain features", "Iwasawa and Matsuo 2021", t3a),
}


class MethodChoice(NamedTuple):
    """What can be known of a method before the model loads."""

    settings: MethodSettings  # those that the method reads, with the published values filled in
    needs: frozenset[str]  # names of source statistics
    build: Callable[[Model], Method]
    reads_entropy: bool = False

    @property
    def program(self) -> Hashable:
        """Equal for choices whose steps differ only in numbers that the state holds."""
        return self.settings.method, self.settings.params, self.needs


def choose_method(settings: MethodSettings) -> MethodChoice:
    names = [name.strip().replace("_", "-") for name in settings.method.lower().split("+")]
    for name in names:
        if name not in LOSSES and name not in STANDALONE:
            raise unknown_name("method", name, [*STANDALONE, *LOSSES])
        if name in STANDALONE and len(names) > 1:
            raise InputError(f"method {settings.method!r}: {name} is no loss, so give it alone")
        if names.count(name) > 1:
            raise InputError(f"method {settings.method!r} names {name} twice: name each loss once")
    if names[0] in STANDALONE:
        return MethodChoice(MethodSettings(names[0]), frozenset(), STANDALONE[names[0]].build)

    given, used = asdict(settings), {}

    def fill(published: dict[str, Any]) -> dict[str, Any]:
        values = {
            key: usual if given[key] is None else given[key] for key, usual in published.items()
        }
        used.update(values)
        return values

    losses: list[Loss] = [LOSSES[name].build(**fill(LOSSES[name].settings)) for name in names]
    optimizer = fill(_DESCENT_SETTINGS)
    select = PARAMETER_SETS[optimizer.pop("params")]
    return MethodChoice(
        MethodSettings("+".join(names), **used),
        needs=frozenset().union(*(loss.needs for loss in losses)),
        build=lambda model: descent(model, losses, select, **optimizer),
        reads_entropy=any(loss.reads_entropy for loss in losses),
    )
