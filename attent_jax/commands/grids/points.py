"""From a config's axes to the grid's points, each with one value for every key."""

import math
import re
from collections.abc import Callable, Container, Iterator, Sequence
from functools import cache, partial
from itertools import product
from typing import Any

from attent_jax.assembly.plan import conditions_of
from attent_jax.commands.grids.keys import KEYS, Axes
from attent_jax.core.errors import InputError
from attent_jax.core.flags import group_at
from attent_jax.core.recipes import RECIPES
from attent_jax.core.settings import MethodSettings, with_recipe
from attent_jax.core.storage import digest
from attent_jax.data.corruptions.catalogue import STANDARD_NAMES, parse_corruption
from attent_jax.data.streams import ACROSS_CORRUPTIONS
from attent_jax.methods.catalogue import Conditions, Subject
from attent_jax.methods.choice import choose_method
from attent_jax.stored.grids import DEPARTURES, Point

MAX_CELLS = 10_000  # JAX keeps a little of each cell for as long as the process lives
DEFAULTS: dict[str, Any] = {name: key.default for name, key in KEYS.items()}
DEFAULTS |= {"model": "vit-b16", "data": "data"}
_IN_EVERY_FOLDER = ("model", "data", "method", "corruption", "severity", "seed")
_LONGEST_NAME = 100

SubjectAt = Callable[[Point], Subject]


def names_in(blocks: Sequence[Axes], key: str) -> list[str]:
    return list(dict.fromkeys(name for block in blocks for name in block.get(key, [DEFAULTS[key]])))


def points_of(
    blocks: Sequence[Axes], subject_at: SubjectAt = lambda _: Subject(), begun: Sequence[Point] = ()
) -> list[Point]:
    """Returns each point once, however many blocks lead to it. A method's stand together.

    `begun` has the points that were stored for this config before.
    """
    blocks = [_with_corruptions_spelt_out(block) for block in blocks]
    count = sum(math.prod(map(len, block.values())) for block in blocks)
    if count > MAX_CELLS:
        raise InputError(f"the grid has {count:,} cells: split it, into {MAX_CELLS:,} at most each")
    for block in blocks:
        _check_each_value(block)
    # A model whose cells began under the paper's protocol keeps it, unless the config says.
    stored = {x["model"] for x in begun if "preprocess" not in departures(x)}
    points = (point for block in blocks for point in _combinations(block, subject_at, stored))
    return list({folder_of(point): point for point in points}.values())


def _check_each_value(block: Axes) -> None:
    """Finds a misspelt value before a point's subject is asked for, which may download a model."""
    firsts = {key: values[:1] for key, values in block.items()}
    for key, values in block.items():
        list(_combinations(firsts | {key: values}, lambda _: Subject(), ()))


def _with_corruptions_spelt_out(block: Axes) -> Axes:
    names: list[str | None] = []
    for name in block.get("corruption", ["none"]):
        groups: dict[str, Sequence[str | None]] = {"standard": STANDARD_NAMES, "none": [None]}
        names += groups.get(name.lower(), [name])
    return block | {"corruption": names}


def _combinations(block: Axes, subject_at: SubjectAt, stored: Container[str]) -> Iterator[Point]:
    fastest = ("severity", "corruption", "seed")
    keys = sorted(block, key=[*(key for key in KEYS if key not in fastest), *fastest].index)
    for values in product(*(block[key] for key in keys)):
        point = DEFAULTS | with_recipe(dict(zip(keys, values, strict=True)))
        if point["stream"] != "dirichlet":
            point["dirichlet_alpha"] = None
        # A stream that runs through all the corruptions is one cell.
        across = point["stream"] in ACROSS_CORRUPTIONS
        names = block["corruption"] if across else [point["corruption"]]
        if names == [None]:
            point |= {"corruption": None, "severity": None}
        else:
            spelt = ",".join(_spelt(name, point["severity"]) for name in names)
            point["corruption"] = "standard" if spelt == ",".join(STANDARD_NAMES) else spelt
        given = (point["batch_size"], point["seed"], point["stream"])
        run = conditions_of(*given, cache(partial(subject_at, point)))
        # A cell's folder names its resizing only where that departs from the paper's protocol.
        subject = run.subject()
        papers = "paper" if subject.is_of_the_papers_kinds else "checkpoint"
        usual = papers if subject.is_corrupted or point["model"] in stored else "checkpoint"
        point["preprocess"] = point["preprocess"] or usual
        yield _filled(point, run, DEFAULTS | {"preprocess": papers})


def _spelt(name: str | None, severity: int) -> str:
    if name is not None and ":" in name:
        raise InputError(f"the corruption {name!r} has a severity: give that as its own setting")
    return parse_corruption(f"{name or 'none'}:{severity}").name


def _filled(point: Point, run: Conditions, defaults: Point) -> Point:
    """Adds the published values, and lists the keys that depart from those or from the recipe's.

    Skipping changes no whole run.
    """
    usual = defaults | RECIPES[point["recipe"]].defaults | {"method": point["method"]}
    point, usual = (
        x | vars(choose_method(group_at(x, MethodSettings), run).settings) for x in (point, usual)
    )
    keys = [key for key in point if key not in (*_IN_EVERY_FOLDER, "skip_unreadable")]
    return point | {DEPARTURES: ",".join(key for key in keys if point[key] != usual[key])}


def departures(point: Point) -> dict[str, Any]:
    return {key: point[key] for key in point[DEPARTURES].split(",") if key}


def folder_of(point: Point) -> str:
    """Returns a cell's folder. It is the same in every grid, so grids share their common cells."""
    variant = [point["method"], *(f"{key}={value}" for key, value in departures(point).items())]
    corruption = "{corruption}-{severity}".format(**point) if point["corruption"] else "clean"
    parts = (point["model"], point["data"], ",".join(variant), corruption, f"seed-{point['seed']}")
    return "/".join(map(as_file_name, parts))


def as_file_name(text: str) -> str:
    """Returns a safe file name, which differs for different texts."""
    name = re.sub(r"[^A-Za-z0-9_+=,.-]|^\.", "_", text)[-_LONGEST_NAME:].lstrip(".")
    return name if name == text else f"{name}-{digest(text)[:8]}"
