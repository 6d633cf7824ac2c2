"""Arrays in Orbax's checkpoint folders."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from attent_jax.core.errors import reading
from attent_jax.core.paths import (
    local_copy,
    plainly_named,
)

_BOOKKEEPING_BYTES = 2**17  # Orbax's own files, with room to spare


def _checkpointer() -> Any:
    """Returns Orbax's checkpointer for this host alone. By default it waits for the others."""
    import orbax.checkpoint as ocp  # slow to import, and many commands never need it

    host = ocp.multihost.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _check_room(folder: Path, tree: Mapping[str, Any]) -> None:
    """Fails on a full disk before Orbax does, whose other writes would each print a traceback."""
    import jax

    with tempfile.TemporaryFile(dir=folder) as probe:
        probe.write(bytes(_BOOKKEEPING_BYTES))
        for array in jax.tree.leaves(tree):
            probe.write(bytes(np.asarray(array).nbytes))
        probe.flush()


def save_arrays(path: Path, tree: Mapping[str, Any]) -> None:
    """Writes nested dictionaries of NumPy arrays as an Orbax checkpoint, on host 0's disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _check_room(path.parent, tree)
    _checkpointer().save(plainly_named(path.parent) / path.name, tree)
    if (note := path / "commit_success.txt").exists():  # Orbax writes the absolute path into it
        note.write_text("Checkpoint commit was successful")


def load_arrays(path: Path, fix: str) -> Any:
    """Reads an Orbax checkpoint into NumPy, whatever devices it was saved from."""
    import jax
    import orbax.checkpoint as ocp

    checkpointer, folder = _checkpointer(), plainly_named(local_copy(path))
    with reading(path, fix):
        saved = checkpointer.metadata(folder).item_metadata.tree
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), saved)
        return checkpointer.restore(folder, restore_args=as_numpy)
