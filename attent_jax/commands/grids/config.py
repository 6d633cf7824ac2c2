"""Reading a config file."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec

import attent_jax
from attent_jax.commands.grids.keys import KEYS, Axes
from attent_jax.core.errors import InputError, unknown_name
from attent_jax.core.flags import checked_value, value_type
from attent_jax.core.paths import as_path, is_file
from attent_jax.core.schemas import schema
from attent_jax.data.labels.tables import read_text

_MOST_MEBIBYTES = 1
# The parser's time grows with the square of a key's parts.
_LONG_DOTTED_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){64}""")
_NOT_EMPTY = msgspec.Meta(min_length=1)
_AXES = schema(**{name: Annotated[list[value_type(key)], _NOT_EMPTY] for name, key in KEYS.items()})  # type: ignore[misc]
_Column: Any = Literal[*(key for key in KEYS if key not in ("corruption", "seed"))]


class _Layout(msgspec.Struct):
    title: str | int | float | None = None
    columns: _Column | list[_Column] = []
    each_corruption: bool = False
    grid: Annotated[list[dict[str, Any]], _NOT_EMPTY] = msgspec.field(default_factory=lambda: [{}])


_LAYOUT_KEYS = _Layout.__struct_fields__


@dataclass(frozen=True)
class Config:
    name: str
    title: str
    columns: list[str]  # the keys that run across the report's table
    each_corruption: bool  # whether that has a row for each, and not only their mean
    blocks: list[Axes]  # the grid is each block's every combination


def shipped_configs() -> dict[str, Path]:
    package = Path(attent_jax.__file__).parent  # a wheel has them inside, and a checkout beside
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def _find(config: str) -> Path:
    path, shipped = as_path(config), shipped_configs()
    if is_file(path):
        return path
    name = config.removeprefix("configs/").removesuffix(".toml")
    if name not in shipped:
        raise InputError(f"{config} is no file, and an {unknown_name('config', name, shipped)}")
    return shipped[name]


def read_config(config: str) -> Config:
    """Reads a TOML file, or the shipped config of this name."""
    path = _find(config)
    text = read_text(path, _MOST_MEBIBYTES)
    if _LONG_DOTTED_KEY.search(text):
        raise InputError(f"{path} is nested too deeply: give keys with values or lists of values")
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply: give values, or lists of values") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML ({error}): correct that line") from error
    if not table:
        raise InputError(f"{path} is empty: give it a grid, as in configs/quick.toml")
    layout = _checked(path, {key: table.pop(key) for key in _LAYOUT_KEYS if key in table}, _Layout)
    shared = _axes(path, table)
    blocks = [shared | _axes(path, block) for block in layout.grid]
    title = path.stem if layout.title is None else str(layout.title)
    return Config(path.stem, title, _as_list(layout.columns), layout.each_corruption, blocks)


def _as_list(given: Any) -> list:
    return given if isinstance(given, list) else [given]


def _checked(path: Path, table: dict[str, Any], kind: Any) -> Any:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        key = re.findall(r"`\$\.(\w+)", str(error))[-1]
        raise _refusal(path, key, _as_list(table[key]), str(error)) from error


def _refusal(path: Path, key: str, values: list, cause: str) -> InputError:
    """Words what the schema has found as a flag's refusal is worded, with the fix."""
    if key == "grid":
        return InputError(f"{path}: grid is not a list of tables: head each block with [[grid]]")
    if not values:
        return InputError(f"{path}: {key} is empty: give a value, or a list of values")
    for value in values:
        if key in KEYS:
            checked_value(KEYS[key], value, f"{path}: {key} =")
        elif key == "columns" and value not in get_args(_Column):
            return InputError(f"{path}: {unknown_name('column', str(value), get_args(_Column))}")
    return InputError(f"{path}: {key} is of the wrong kind ({cause}): correct it")


def _axes(path: Path, table: dict[str, Any]) -> Axes:
    values = {}
    for spelling, given in table.items():
        name = spelling.lower().replace("-", "_")
        if spelling in _LAYOUT_KEYS:
            raise InputError(f"{path}: {spelling} is inside a block: move it above any [[grid]]")
        if name not in KEYS:
            raise InputError(f"{path}: {unknown_name('key', spelling, [*KEYS, *_LAYOUT_KEYS])}")
        if name in values:
            raise InputError(f"{path}: {spelling} is repeated: give one list of values")
        values[name] = _as_list(given)
    return _checked(path, values, _AXES)
