"""From a config's axes to the grid's points, each with one value for every key."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from itertools import product
from typing import Any, TypeVar

from attent_jax.core.errors import InputError
from attent_jax.core.settings import MethodSettings
from attent_jax.core.storage import digest
from attent_jax.data.corruptions.catalogue import STANDARD_NAMES, parse_corruption
from attent_jax.experiments.grids.keys import KEYS, Axes
from attent_jax.methods.catalogue import choose_method

MAX_CELLS = 100_000
DEFAULTS: dict[str, Any] = {name: key.default for name, key in KEYS.items()}
DEFAULTS |= {"model": "vit-b16", "data": "data"}
_IN_EVERY_FOLDER = ("model", "data", "method", "corruption", "severity", "seed")
_LONGEST_NAME = 100

Point = dict[str, Any]
Group = TypeVar("Group")


def group_at(point: Mapping[str, Any], group: type[Group], **others: Any) -> Group:
    """The settings of one kind that a point holds."""
    names = [field.name for field in fields(group) if field.name in point]  # type: ignore[arg-type]
    return group(**{name: point[name] for name in names} | others)


def names_in(blocks: Sequence[Axes], key: str) -> list[str]:
    return list(dict.fromkeys(name for block in blocks for name in block.get(key, [DEFAULTS[key]])))


def points_of(blocks: Sequence[Axes]) -> list[Point]:
    """Each once, however many blocks or unread settings lead to it. A method's stand together."""
    blocks = [_with_corruptions_spelt_out(block) for block in blocks]
    count = sum(math.prod(map(len, block.values())) for block in blocks)
    if count > MAX_CELLS:
        raise InputError(
            f"the grid has {count:,} cells: split it into grids of {MAX_CELLS:,} at most"
        )
    points = (point for block in blocks for point in _combinations(block))
    return list({folder_of(point): point for point in points}.values())


def _with_corruptions_spelt_out(block: Axes) -> Axes:
    names: list[str | None] = []
    for name in block.get("corruption", ["none"]):
        groups: dict[str, Sequence[str | None]] = {"standard": STANDARD_NAMES, "none": [None]}
        names += groups.get(name.lower(), [name])
    return block | {"corruption": names}


def _combinations(block: Axes) -> Iterator[Point]:
    fastest = ("severity", "corruption", "seed")
    keys = sorted(
        block, key=lambda key: (key in fastest and 1 + fastest.index(key), [*KEYS].index(key))
    )
    for values in product(*(block[key] for key in keys)):
        point = DEFAULTS | dict(zip(keys, values, strict=True))
        point |= asdict(choose_method(group_at(point, MethodSettings)).settings)
        name, severity = point["corruption"], point["severity"]
        if name is not None and ":" in name:
            raise InputError(
                f"the corruption {name!r} has a severity: give that as its own setting"
            )
        corruption = (None, None) if name is None else parse_corruption(f"{name}:{severity}")
        yield point | dict(zip(("corruption", "severity"), corruption, strict=True))


def departures(point: Point) -> dict[str, Any]:
    """The settings that are not at their published values. Skipping changes no whole run."""
    usual = DEFAULTS | asdict(choose_method(MethodSettings(point["method"])).settings)
    return {
        key: value
        for key, value in point.items()
        if key not in (*_IN_EVERY_FOLDER, "skip_unreadable") and value != usual[key]
    }


def folder_of(point: Point) -> str:
    """The same in every grid, so grids that share a folder share their common cells."""
    variant = [point["method"], *(f"{key}={value}" for key, value in departures(point).items())]
    corruption = "{corruption}-{severity}".format(**point) if point["corruption"] else "clean"
    parts = (point["model"], point["data"], ",".join(variant), corruption, f"seed-{point['seed']}")
    return "/".join(map(as_file_name, parts))


def as_file_name(text: str) -> str:
    """Different texts give different names."""
    name = re.sub(r"[^A-Za-z0-9_+=,.-]|^\.", "_", text)[-_LONGEST_NAME:].lstrip(".")
    return name if name == text else f"{name}-{digest(text)[:8]}"
