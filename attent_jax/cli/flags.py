"""Flags from settings dataclasses, with argparse's complaints as one line."""

import argparse
import difflib
from dataclasses import MISSING, Field, fields, is_dataclass
from types import NoneType
from typing import Any, Literal, NoReturn, get_args, get_origin

from attent_jax.core.errors import InputError


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def add_flags(parser: Any, settings: Any) -> None:
    """A field that is a dataclass itself becomes a group of flags, titled by its docstring."""
    for field in fields(settings):
        if is_dataclass(field.type):
            add_flags(parser.add_argument_group(field.type.__doc__), field.type)
        elif field.metadata.get("positional"):
            parser.add_argument(field.name, **_options(field))
        else:
            parser.add_argument(
                _flag(field), dest=field.name, required=field.default is MISSING, **_options(field)
            )


def _flag(field: Field) -> str:
    return "--" + field.name.rstrip("_").replace("_", "-")


def _options(field: Field) -> dict[str, Any]:
    options = {"help": field.metadata["help"]}
    if field.default is not MISSING:
        options["default"] = field.default
    if field.type is bool:
        return options | {
            "action": argparse.BooleanOptionalAction if field.default else "store_true"
        }
    if field.default not in (MISSING, None, ""):
        options["help"] += f" (default: {field.default})"
    is_optional = NoneType in get_args(field.type)
    value_type = get_args(field.type)[0] if is_optional else field.type
    if get_origin(value_type) is Literal:
        return options | {"choices": get_args(value_type)}
    return options | {"type": value_type, "metavar": field.metadata["metavar"]}


def _all_flags(settings: Any) -> list[str]:
    return [
        flag
        for field in fields(settings)
        for flag in (_all_flags(field.type) if is_dataclass(field.type) else [_flag(field)])
    ]


def refuse_unknown(words: list[str], command: str, settings: Any) -> None:
    if words:
        nearest = difflib.get_close_matches(words[0].partition("=")[0], _all_flags(settings), n=1)
        fix = f"did you mean {nearest[0]}?" if nearest else f"see `attent {command} --help`"
        raise InputError(f"{command} does not take {words[0]!r}: {fix}")


def to_settings(values: argparse.Namespace, settings: Any) -> Any:
    return settings(
        *(
            to_settings(values, field.type)
            if is_dataclass(field.type)
            else getattr(values, field.name)
            for field in fields(settings)
        )
    )
