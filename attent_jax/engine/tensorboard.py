"""`--tensorboard`: each step's metrics, as they come."""

import time
from collections.abc import Mapping
from numbers import Real
from typing import Any

from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path, copy_files, is_file, is_remote, temporary_folder


class TensorBoard:
    def __init__(self, folder: str, first_step: int) -> None:
        # SummaryWriter queues its events for a thread, and its `flush` does not wait for that.
        from tensorboardX.event_file_writer import EventsWriter  # slow to import
        from tensorboardX.proto.event_pb2 import SessionLog

        self._target = as_path(folder)
        if is_file(self._target):
            raise InputError(f"--tensorboard {folder} is a file: name a folder")
        self._local = temporary_folder() if is_remote(self._target) else self._target.absolute()
        self._local.mkdir(parents=True, exist_ok=True)
        self._writer = EventsWriter(str(self._local / "events"))
        # A start hides the steps that were logged after the checkpoint that it goes on from.
        self._write(first_step, session_log=SessionLog(status=SessionLog.START))

    def _write(self, step: int, **content: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._writer.write_event(Event(wall_time=time.time(), step=step, **content))

    def log(self, step: int, row: Any) -> None:
        """Takes a dictionary or a named tuple."""
        for name, value in (row if isinstance(row, Mapping) else row._asdict()).items():
            if isinstance(value, Real) and name != "step":
                self._write(step, summary={"value": [{"tag": name, "simple_value": float(value)}]})
        self._writer.flush()

    def flush(self) -> None:
        self._writer.flush()
        self._upload()

    def close(self) -> None:
        self._writer.close()
        self._upload()

    def _upload(self) -> None:
        if is_remote(self._target):
            copy_files(self._local.iterdir(), self._local, self._target)
