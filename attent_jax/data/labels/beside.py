"""Tables of labels that lie among the images, under the names that their tools give them."""

import logging
from collections.abc import Sequence
from pathlib import Path

from attent_jax.core.errors import InputError
from attent_jax.data.dataset import Numbering
from attent_jax.data.labels import tables
from attent_jax.data.labels.columns import Columns
from attent_jax.data.labels.image_names import image_finder
from attent_jax.data.labels.label_files import LabelsFile, read_labels, read_rows
from attent_jax.data.labels.names import fold

log = logging.getLogger(__name__)

NO_TABLE = "none"  # as `--labels`: no table is read
# Hugging Face's may hold captions or boxes instead. Roboflow's and Tiny ImageNet's hold labels.
_METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_NAMES = (*_METADATA, "_classes.csv", "val_annotations.txt")
_FIFTYONES = "labels.json"  # beside a folder named data


def is_table(name: str) -> bool:
    return name in (*_NAMES, _FIFTYONES)


def labels_beside(
    root: Path, found: Sequence[str], files: Sequence[str], columns: Columns
) -> tuple[list[str], Numbering] | None:
    """Returns the label of each of `files`, if the tables that were `found` under `root` have any.

    A table labels the images under its own folder.
    """
    texts: dict[str, str] = {}
    names: set[tuple[int, str]] = set()
    try:
        for table in found:
            folder = table[: table.rfind("/") + 1]
            own = [file.removeprefix(folder) for file in files if file.startswith(folder)]
            if own and _has_labels(root / table, own, columns):
                labels, numbering = read_labels(LabelsFile(root / table, columns), own)
                names.update(numbering.names)
                for file, label in zip(own, labels, strict=True):
                    if texts.setdefault(folder + file, label) != label:
                        raise InputError(
                            f"{root / table} and another table label {file} differently: name one "
                            "with --labels"
                        )
        if texts and (missing := [file for file in files if file not in texts]):
            raise InputError(f"no table in {root} has a label for {missing[0]}: add one")
        if len(dict(names)) < len(names):
            raise InputError(f"the tables in {root} number their classes differently: mend them")
    except InputError as error:
        raise InputError(f"{error}; or give --labels {NO_TABLE} to read no table") from error
    return ([texts[file] for file in files], Numbering(tuple(sorted(names)))) if texts else None


def _has_labels(table: Path, files: Sequence[str], columns: Columns) -> bool:
    if table.name == _FIFTYONES:
        return all(file.startswith("data/") for file in files)
    if table.name not in _METADATA or columns.label:
        return True
    titles = [fold(cell) for row in read_rows(table, image_finder(files))[:6] for cell in row]
    if any(tables.is_class_title(title) and title != "name" for title in titles):
        return True
    log.warning(
        f"{table} has no column such as `label`; if one has the labels, give --label-column"
    )
    return False
