"""How a setting is declared, spelt as a flag, checked and gathered into its group."""

import os
from collections.abc import Mapping
from dataclasses import Field, field, fields, is_dataclass
from functools import cache
from numbers import Integral, Real
from types import NoneType
from typing import Any, Literal, TypeVar, get_args, get_origin

from attent_jax.core.errors import InputError

_IN_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_LARGEST_FLOAT = 1e38  # that float32 holds

Group = TypeVar("Group")


def setting(default: Any, help: str, metavar: str | None = None, *limits: float) -> Any:
    """Declares a flag. `limits` are the lowest and the highest number that it takes."""
    return field(default=default, metadata={"help": help, "metavar": metavar, "limits": limits})


def repeatable(help: str, metavar: str) -> Any:
    """Declares a flag that may be given several times. Its value has a line for each."""
    return field(default=None, metadata={"help": help, "metavar": metavar, "repeats": True})


def required(help: str, metavar: str, *, positional: bool = False) -> Any:
    return field(metadata={"help": help, "metavar": metavar, "positional": positional})


def optional_positional(help: str, metavar: str) -> Any:
    return field(default=None, metadata={"help": help, "metavar": metavar, "positional": True})


def value_type(setting: Field) -> Any:
    """Returns a setting's type, without the None that stands for "not given"."""
    return get_args(setting.type)[0] if NoneType in get_args(setting.type) else setting.type


def flag_of(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


def as_flags(settings: Mapping[str, Any]) -> str:
    """Spells settings as a user would type them."""

    def typed(name: str, value: Any) -> str:
        if isinstance(value, bool):
            return flag_of(name if value else f"no_{name}")
        return f"{flag_of(name)} {value}"

    return " ".join(typed(*each) for each in settings.items())


def checked_value(setting: Field, value: Any, where: str) -> Any:
    """Returns a value that has not come through a flag, once it is known to suit its setting."""
    kind = value_type(setting)
    if get_origin(kind) is Literal:
        if value not in get_args(kind):
            raise InputError(f"{where} {value!r} is unknown: give {', '.join(get_args(kind))}")
        return value
    if kind is str and isinstance(value, os.PathLike):
        value = os.fspath(value)
    is_list = isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
    if is_list and setting.metadata.get("repeats"):
        value = "\n".join(value)
    wanted = {int: Integral, float: Real}.get(kind, kind)
    if not isinstance(value, wanted) or (isinstance(value, bool) and kind is not bool):
        raise InputError(f"{where} {value!r} is of the wrong kind: give {_IN_WORDS[kind]}")
    return kind(value)


def check_range(flag: str, value: float | None, low: float, high: float = _LARGEST_FLOAT) -> None:
    if value is not None and not low <= value <= high:
        raise InputError(f"{flag} {value} is out of range: give a number from {low} to {high}")


class Checked:
    """The base of settings that have limits."""

    def __post_init__(self) -> None:
        for each in fields(self):  # type: ignore[arg-type]
            if limits := each.metadata.get("limits"):
                check_range(flag_of(each.name), getattr(self, each.name), *limits)


@cache
def _groups_in(group: Any) -> dict[str, Any]:
    return {each.name: each.type for each in fields(group) if is_dataclass(each.type)}


def group_at(values: Mapping[str, Any], group: type[Group], **others: Any) -> Group:
    """Returns the settings of one kind among `values`, with any groups that they hold."""
    found = {name: values[name] for name in group.__dataclass_fields__ if name in values}  # type: ignore[attr-defined]
    found |= {name: group_at(values, kind) for name, kind in _groups_in(group).items()}  # type: ignore[arg-type]
    return group(**found | others)
