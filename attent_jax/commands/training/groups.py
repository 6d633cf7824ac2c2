"""Each image's group, such as its camera, so that a head is tested on groups it has not seen."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from attent_jax.commands.options import Finetune
from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path
from attent_jax.data.dataset import Dataset
from attent_jax.data.labels.columns import Columns
from attent_jax.data.labels.label_files import LabelsFile, read_labels
from attent_jax.data.labels.names import fold


def groups_of(dataset: Dataset, settings: Finetune) -> Int[np.ndarray, "images"] | None:
    column, pattern = settings.training.group_column, settings.training.group_pattern
    if column is None and pattern is None:
        return None
    files = [record.name for record in dataset.records(range(dataset.size))]
    found = _in_names(files, pattern) if pattern else _in_table(files, str(column), settings)
    names, groups = np.unique(list(map(fold, found)), return_inverse=True)
    if len(names) < 2:
        raise InputError(f"all the images are in the group {found[0]!r}: give two groups or more")
    return groups


def _in_table(files: Sequence[str], column: str, settings: Finetune) -> list[str]:
    if (table := settings.reading.labels) is None:
        raise InputError("--group-column is a column of --labels: give that, or --group-pattern")
    try:
        columns = Columns(settings.reading.image_column, column)
        return read_labels(LabelsFile(as_path(table), columns), files)[0]
    except InputError as error:
        cause = (
            str(error).replace("--label-column", "--group-column").replace("no label", "no group")
        )
        raise InputError(cause) from None


def _in_names(files: Sequence[str], pattern: str) -> list[str]:
    try:
        matches = list(map(re.compile(pattern).search, files))
    except re.error as error:
        raise InputError(f"--group-pattern is no regular expression ({error}): mend it") from None
    if None in matches:
        raise InputError(
            f"--group-pattern {pattern} is not in the name {files[matches.index(None)]}: give one "
            r"that every name has, such as 'cam\d+'"
        )
    return [match[match.lastindex or 0] for match in matches if match]
