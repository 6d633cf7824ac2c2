"""Running cells on groups of devices, side by side."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from attent_jax.commands.grids.cells import Cell
from attent_jax.commands.runs import as_task
from attent_jax.core.errors import BucketError, explain, first_line
from attent_jax.core.progress import Advance, progress, say
from attent_jax.engine.device_groups import DeviceGroup
from attent_jax.engine.tasks import run_task
from attent_jax.reports.outcomes import outcome
from attent_jax.stored.runs import read_result


def images_in(cell: Cell) -> int:
    opened, limit = cell.plan.images, cell.settings.reading.limit
    sizes = [min(dataset.size, limit or dataset.size) for dataset in opened.datasets]
    applied = len(opened.corruptions) if opened.datasets[0].corruption is None else 1
    return sum(sizes) * max(applied, 1) * cell.settings.stream.passes


def run_groups(
    work: Sequence[tuple[DeviceGroup, Sequence[Cell]]], tensorboard: str | None
) -> dict[str, str]:
    """Returns the cause of each failure, by the cell's folder."""
    failures: dict[str, str] = {}
    lock, stop = threading.Lock(), threading.Event()
    total = sum(images_in(cell) for _, cells in work for cell in cells)

    with progress("evaluate", total) as advance_all:

        def advance(images: int) -> None:
            if stop.is_set():  # a signal reaches only the main thread
                raise KeyboardInterrupt
            with lock:
                advance_all(images)

        @contextmanager
        def show(title: str, total: int, initial: int) -> Iterator[Advance]:
            advance(initial)
            yield advance

        def run_group(group: DeviceGroup, cells: Sequence[Cell]) -> None:
            for cell in cells:
                workspace, settings = cell.workspace, cell.settings
                try:
                    task = as_task(cell.plan, group, settings.execution.memory, keeps_learnt=False)
                    task = task._replace(tensorboard=tensorboard and f"{tensorboard}/{cell.folder}")
                    run_task(task, workspace, settings.execution.checkpoint_every, show)
                    say(f"{cell.folder}: {outcome(read_result(workspace.out))}")
                except BucketError:  # which every other cell would wait for in turn
                    raise
                except Exception as error:  # whatever it is, the other cells may not have it
                    cause = explain(error) or f"{type(error).__name__}: {first_line(error)}"
                    failures[cell.folder] = cause
                    say(f"{cell.folder}: failed: {cause}")

        # The first group stays on this thread, where it stops at once and not after a step.
        with ThreadPoolExecutor(len(work)) as pool:
            others = [pool.submit(run_group, *group) for group in work[1:]]
            try:
                run_group(*work[0])
                for other in others:
                    other.result()
            finally:
                stop.set()
    return failures
