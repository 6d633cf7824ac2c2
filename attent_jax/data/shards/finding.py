"""Finding the parquet or WebDataset shards that `--data` means."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from attent_jax.core.errors import InputError
from attent_jax.data.dataset import Dataset
from attent_jax.data.labels.columns import Columns
from attent_jax.data.listing import list_files
from attent_jax.data.shards.webdataset import read_webdataset

log = logging.getLogger(__name__)

_SHARD = re.compile(r".*\.(parquet|tar|tar\.gz|tgz)", re.I)
_SPLIT = re.compile(r"(?<![a-z])(train|test|val)(?:ing|id|idation)?(?![a-z])", re.I)
_ONE_OF = re.compile(r"-of-(\d+)")


def find_shards(path: Path) -> list[Path]:
    """Finds those under a folder, those that fit a name with * in it, or the one that is named."""
    if path.is_dir():
        return [
            path / x for x in list_files(path, lambda _, entry: bool(_SHARD.fullmatch(entry.name)))
        ]
    fitting = [path] if path.exists() else path.parent.glob(path.name) if "*" in path.name else []
    return sorted(file for file in fitting if _SHARD.fullmatch(file.name))


def read_shards(root: Path, shards: Sequence[Path], columns: Columns, training: bool) -> Dataset:
    splits = defaultdict(list)
    for shard in shards if root.is_dir() else ():
        words = _SPLIT.findall("/".join(shard.parts[len(root.parts) :]))
        splits[words[-1].lower() if words else "other"].append(shard)
    if len(splits) < 2:
        return _read(shards, columns, "")
    usual = ["train", "val", "test"] if training else ["test", "val", "train"]
    for split in (split for split in usual if split in splits):
        dataset = _read(splits[split], columns, f", split {split}")
        if dataset.labelled or split != "test" or "val" not in splits:  # or they are withheld
            break
    log.warning(
        f"{root} has the splits {', '.join(splits)}, and only {split} is read; to choose, give a "
        f"pattern such as --data '{splits[split][0].parent}/*{split}*'"
    )
    return dataset


def _read(shards: Sequence[Path], columns: Columns, split: str) -> Dataset:
    first = shards[0]
    for shard in shards:
        if (shard.parent, shard.suffix) != (first.parent, first.suffix):
            raise InputError(
                f"{first} and {shard} seem to be of different sets: give the folder of one, "
                "or a pattern"
            )
    if (total := _ONE_OF.search(first.name)) and len(shards) < int(total[1]):
        log.warning(
            f"reading only {len(shards)} of the {int(total[1])} shards that {first.name} counts"
        )
    if first.suffix.lower() != ".parquet":
        return read_webdataset(shards, columns, f"WebDataset shards{split}")
    from attent_jax.data.shards.parquet import read_parquet  # pyarrow is slow to import

    return read_parquet(shards, columns, f"parquet shards{split}")
