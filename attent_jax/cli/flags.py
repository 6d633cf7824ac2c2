"""Flags from settings dataclasses, with argparse's complaints as one line."""

import argparse
import difflib
from collections.abc import Sequence
from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any, Literal, NoReturn, get_args, get_origin

from attent_jax.core.errors import InputError
from attent_jax.core.flags import flag_of, value_type


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


class _AddLine(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, line: Any, flag: str | None = None) -> None:
        before = getattr(namespace, self.dest, None)
        setattr(namespace, self.dest, f"{before}\n{line}" if isinstance(before, str) else line)


def add_flags(parser: Any, settings: Any) -> None:
    """Adds a flag for each field. A dataclass among them is a group, titled by its docstring."""
    for field in sorted(fields(settings), key=lambda field: field.default is not MISSING):
        if is_dataclass(field.type):
            add_flags(parser.add_argument_group(field.type.__doc__), field.type)
        elif not field.metadata:
            continue  # the command itself fills it in
        elif field.metadata.get("positional"):
            count = None if field.default is MISSING else "?"
            parser.add_argument(field.name, nargs=count, **_options(field))
        else:
            parser.add_argument(
                flag_of(field.name),
                dest=field.name,
                required=field.default is MISSING,
                **_options(field),
            )


def _options(field: Field) -> dict[str, Any]:
    # A flag that is not given stays absent, so that a recipe can give it another default.
    options = {"help": field.metadata["help"], "default": argparse.SUPPRESS}
    kind = value_type(field)
    if kind is bool:
        only_on = field.default is False
        return options | {"action": "store_true" if only_on else argparse.BooleanOptionalAction}
    if get_origin(kind) is Sequence:
        repeated = {"action": "extend", "nargs": "+"}
        return options | repeated | {"metavar": field.metadata["metavar"]}
    if field.metadata.get("repeats"):
        options["action"] = _AddLine
    if field.default not in (MISSING, None, "") and "default" not in options["help"]:
        options["help"] += f" (default: {field.default})"
    if get_origin(kind) is Literal:
        return options | {"choices": get_args(kind)}
    return options | {"type": kind, "metavar": field.metadata["metavar"]}


def _all_flags(settings: Any) -> list[str]:
    return [
        flag
        for field in fields(settings)
        if field.metadata or is_dataclass(field.type)
        for flag in (_all_flags(field.type) if is_dataclass(field.type) else [flag_of(field.name)])
    ]


def refuse_unknown(words: list[str], command: str, settings: Any) -> None:
    if words:
        nearest = difflib.get_close_matches(words[0].partition("=")[0], _all_flags(settings), n=1)
        fix = f"did you mean {nearest[0]}?" if nearest else f"see `attent {command} --help`"
        raise InputError(f"{command} does not take {words[0]!r}: {fix}")
