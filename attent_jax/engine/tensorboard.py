"""`--tensorboard`: each step's metrics, as they come."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path, copy_files, is_file, is_remote, temporary_folder


class TensorBoard:
    def __init__(self, folder: str, first_step: int) -> None:
        from tensorboardX import SummaryWriter  # slow to import

        self._target = as_path(folder)
        if is_file(self._target):
            raise InputError(f"--tensorboard {folder} is a file: name a folder")
        self._local = temporary_folder() if is_remote(self._target) else self._target.absolute()
        # A start hides the steps that were logged after the checkpoint that it goes on from.
        self._writer = SummaryWriter(str(self._local), purge_step=first_step, flush_secs=10)

    def log(self, step: int, row: Any) -> None:
        """Takes a dictionary or a named tuple."""
        for name, value in (row if isinstance(row, Mapping) else row._asdict()).items():
            if isinstance(value, Real) and name != "step":
                self._writer.add_scalar(name, float(value), step)

    def flush(self) -> None:
        self._writer.flush()
        self._upload()

    def close(self) -> None:
        self._writer.close()
        self._upload()

    def _upload(self) -> None:
        if is_remote(self._target):
            copy_files(self._local.iterdir(), self._local, self._target)
