"""Finding the shards that `--data` means, and which of them make one split."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import takewhile
from pathlib import Path

from attent_jax.core.errors import DoubtError, InputError
from attent_jax.data.dataset import Dataset
from attent_jax.data.labels.columns import Columns
from attent_jax.data.shards.webdataset import read_webdataset
from attent_jax.data.splits import NO_SPLITS, WantedSplit, no_splits, read_split

# `datasets` leaves what its `map` computed in files named cache-….arrow.
_SHARD = re.compile(r".*\.(parquet|tar|tar\.gz|tgz)|(?!cache-).*\.arrow", re.I)
_ONE_OF = re.compile(r"(?P<name>.*?)[-_]?(?P<number>\d+)-of-(?P<total>\d+).*")
_NUMBERED = re.compile(r"(?P<name>.*?)(?P<number>\d{3,})\.\w+")
# What tells the shards of one split apart: numbers, and the hashes that Spark and others add.
_SERIAL = re.compile(r"(?<![a-z\d])(?=[a-f]*\d)[a-f\d]{4,}(?![a-z\d])|(?<![a-z\d])\d+\b|\d+$", re.I)


def is_shard(name: str) -> bool:
    return bool(_SHARD.fullmatch(name))


def is_tar(shard: Path) -> bool:
    return shard.suffix.lower() not in (".parquet", ".arrow")


def shards_named(path: Path) -> list[Path]:
    """Finds those that fit a name with * in it, or the one that is named."""
    fitting = [path] if path.exists() else path.parent.glob(path.name) if "*" in path.name else []
    return sorted(file for file in fitting if is_shard(file.name))


def without_tables(shards: Sequence[Path]) -> list[Path]:
    """Leaves out the parquet files that only describe images, as img2dataset's beside its tars."""
    parquets = [shard for shard in shards if shard.suffix.lower() == ".parquet"]
    if not parquets:
        return list(shards)
    from attent_jax.data.shards.parquet import holds_images  # pyarrow is slow to import

    kinds: dict[tuple[Path, str], bool] = {}  # one of each series of files is opened
    for shard in parquets:
        if (series := (shard.parent, _series_of(shard))) not in kinds:
            kinds[series] = holds_images(shard)
    tables = {shard for shard in parquets if not kinds[shard.parent, _series_of(shard)]}
    return [shard for shard in shards if shard not in tables]


def read_shards(
    root: Path,
    shards: Sequence[Path],
    columns: Columns,
    wanted: WantedSplit,
    accepted: Collection[str],
) -> Dataset:
    """Reads one split of a folder's shards, or all the shards that `root` names."""

    def read(chosen: Sequence[Path]) -> Dataset:
        if "partial" not in accepted and [root] != list(chosen):
            _refuse_missing(chosen, are_all=root.is_dir())
        return _read(chosen, columns, "repeated-names" in accepted)

    if not root.is_dir():
        if wanted.name not in (None, NO_SPLITS):
            raise no_splits(root, str(wanted.name))
        return read(shards)
    splits = _by_split(root, shards)
    return read_split(
        root, splits, wanted, lambda names: read(sorted(x for name in names for x in splits[name]))
    )


def _series_of(shard: Path) -> str:
    """Returns "ood_test" for "ood_test-00003-of-00008.parquet", and "" for "0003.tar"."""
    if counted := _ONE_OF.fullmatch(shard.name):
        return counted["name"]
    return re.sub(r"([-_. ])[-_. ]+", r"\1", _SERIAL.sub("", shard.stem)).strip("-_. ")


def _by_split(root: Path, shards: Sequence[Path]) -> dict[str, list[Path]]:
    """Names each series of shards by those parts of its path that the others do not share."""
    series = defaultdict(list)
    for shard in shards:
        series[(*shard.parts[len(root.parts) : -1], _series_of(shard))].append(shard)
    if len(series) == 1:
        return {"/".join(filter(None, parts)): own for parts, own in series.items()}
    start = _shared_start(series)
    end = _shared_start([parts[start:][::-1] for parts in series])
    return {
        "/".join(filter(None, parts[start : len(parts) - end])) or ".": own
        for parts, own in series.items()
    }


def _shared_start(paths: Collection[Sequence[str]]) -> int:
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))


def _refuse_missing(shards: Sequence[Path], are_all: bool) -> None:
    """Goes by the files' names. A pattern may pick only some, as long as the others are there."""
    numbers, totals = defaultdict(set), {}
    for shard in (
        shards if are_all else filter(lambda x: is_shard(x.name), shards[0].parent.iterdir())
    ):
        if found := _ONE_OF.fullmatch(shard.name) or _NUMBERED.fullmatch(shard.name):
            series = (shard.parent, found["name"], shard.suffix)
            numbers[series].add(int(found["number"]))
            if shard in shards or series in totals:
                totals[series] = (shard, int(found.groupdict().get("total", 0)))
    for series, (shard, total) in totals.items():
        first, last = min(numbers[series]), max(numbers[series])
        # Without a total, only a gap tells, and only in a count that starts at 0 or 1.
        if len(numbers[series]) < (total := total or (last - first + 1) * (first <= 1)):
            raise DoubtError(
                f"only {len(numbers[series])} of the {total} shards are there that {shard} belongs "
                "to: copy the others, or give --accept partial",
                accept="partial",
            )


def _read(shards: Sequence[Path], columns: Columns, repeats_names: bool) -> Dataset:
    first = shards[0]
    if other := next((shard for shard in shards if shard.suffix != first.suffix), None):
        raise InputError(
            f"{first} and {other} seem to be of different sets: give a pattern for one"
        )
    if is_tar(first):
        return read_webdataset(shards, columns, repeats_names)
    from attent_jax.data.shards import arrow, parquet  # pyarrow is slow to import

    read = arrow.read_arrow if first.suffix.lower() == ".arrow" else parquet.read_parquet
    return read(shards, columns, repeats_names)
