"""Running a job through its stream: from its last checkpoint, on every host, to its output."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from attent_jax.core.contracts import Frozen
from attent_jax.core.errors import RunError
from attent_jax.core.progress import Advance, progress
from attent_jax.data import batches as loading
from attent_jax.data.batches import Segment, Unreadable, load_batches
from attent_jax.engine.agreement import check_agreement
from attent_jax.engine.device_groups import all_devices
from attent_jax.engine.loop import Engine, Init, Step, StepFunction, run_online
from attent_jax.engine.tensorboard import TensorBoard
from attent_jax.engine.workspace import Workspace, check_shared
from attent_jax.stored.checkpoints import Progress, Tables
from attent_jax.stored.jobs import Job
from attent_jax.stored.states import Totals

_SECONDS_BETWEEN_CHECKPOINTS = 60
_MOST_UNSAVED_ROWS = 20_000  # so that memory stays flat however fast the model is


class Outcome(NamedTuple):
    progress: Progress
    rows: Callable[[str], Iterator[Any]]  # of the named table, from the very first step
    unreadable: list[Unreadable]
    resumed_from_step: int


class Task(NamedTuple):
    title: str
    job: Job
    engine: Engine
    init: Init
    frozen: Frozen
    segments: Sequence[Segment]
    skip_unreadable: bool
    # These two run on the leading host alone. From the totals, a step and its number from 1:
    account: Callable[[Totals, Step, int], tuple[Totals, Tables]]
    write: Callable[[Path, Outcome], None]
    tensorboard: str | None = None  # a folder for the rows of the table "steps"


def run_task(
    task: Task,
    workspace: Workspace,
    checkpoint_every: int | None,
    show: Callable[..., AbstractContextManager[Advance]] = progress,
) -> bool:
    """Runs what is left of the task, and returns whether there was anything."""
    group = task.engine.group
    check_agreement(group, task.job)
    if group.share(group.leads and workspace.check(task.job))[0]:
        if group.leads:
            workspace.tidy()
        return False
    workspace.check_images(task.segments)
    with workspace.claimed() if group.leads else nullcontext():
        if group.share(group.leads and workspace.check(task.job))[0]:
            return False  # another command finished it in between
        check_shared(workspace.out, group)
        _run(task, workspace, checkpoint_every, show)
    return True


def _run(
    task: Task,
    workspace: Workspace,
    checkpoint_every: int | None,
    show: Callable[..., AbstractContextManager[Advance]],
) -> None:
    engine, group = task.engine, task.engine.group
    frozen = engine.replicate(task.frozen)
    initial = engine.initial_state(task.init, frozen)
    now = saved = resumed = workspace.restore(initial)
    if len(set(group.share(now.position))) > 1:
        raise RunError(f"the hosts see different checkpoints in {workspace.out}: start them again")
    if group.leads:
        workspace.save_images(task.segments)
    batches = load_batches(
        task.segments,
        engine.batch_size,
        start=now.position,
        share=group.own_rows(engine.batch_size),
        skip_unreadable=task.skip_unreadable,
    )
    total = sum(len(segment.order) for segment in task.segments)
    board = (
        TensorBoard(task.tensorboard, now.steps + 1) if task.tensorboard and group.leads else None
    )
    started = saved_at = time.perf_counter()

    def is_due() -> bool:
        unsaved_rows = (now.images - saved.images) * bool(now.unsaved)
        if checkpoint_every is None:
            due = time.perf_counter() - saved_at >= _SECONDS_BETWEEN_CHECKPOINTS
        else:
            due = now.steps // checkpoint_every > saved.steps // checkpoint_every
        return (due or unsaved_rows >= _MOST_UNSAVED_ROWS) and now.position < total

    try:
        with show(task.title, total, initial=now.position) as advance, closing(batches):
            for step in engine.run(frozen, initial, now.state, batches):
                if group.leads:
                    now = _after(task, now, step, resumed.seconds + time.perf_counter() - started)
                    if board and len(step.ids):
                        board.log(now.steps, now.unsaved[-1]["steps"][0])
                    if is_due():
                        if board:
                            board.flush()
                        now = saved = workspace.save(task.job, now)
                        saved_at = time.perf_counter()
                advance(len(step.batch.whole))
        if group.leads:
            rows = partial(workspace.rows, now)
            unreadable = [Unreadable(*row) for row in rows("unreadable")]
            loading.report_unreadable(unreadable, now.images)
            outcome = Outcome(now, rows, unreadable, resumed.steps)
            workspace.publish(lambda folder: task.write(folder, outcome))
    except BaseException as error:
        # Every host holds the whole state, so the leader can save without the others.
        if now.images > saved.images:
            with suppress(OSError, RunError):  # the first failure is the one to report
                saved = workspace.save(task.job, now)
        if isinstance(error, KeyboardInterrupt) and saved.steps:
            raise KeyboardInterrupt(f"{saved.steps} steps are saved") from None
        raise
    finally:
        if board:
            board.close()


def _after(task: Task, before: Progress, step: Step, seconds: float) -> Progress:
    totals, images = before.totals, len(step.ids)
    tables: dict[str, Sequence[Any]] = {}
    if images:
        totals, own_tables = task.account(totals, step, before.steps + 1)
        tables.update(own_tables)
    segment = task.segments[step.batch.segment]
    if unreadable := loading.unreadable_in(segment, step.batch, step.ids.tolist()):
        tables["unreadable"] = unreadable
    return Progress(
        step.state,
        totals,
        before.chunks,
        unsaved=(*before.unsaved, tables) if tables else before.unsaved,
        position=before.position + len(step.batch.whole),
        images=before.images + images,
        steps=before.steps + bool(images),
        seconds=seconds,
        checksum=before.checksum,
    )


def run_unsaved(
    init: Init, step: StepFunction, frozen: Frozen, stream: Sequence[Segment], size: int, skip: bool
) -> Iterator[Step]:
    """Yields the steps of a short stream that leaves no files, and then lists what was skipped."""
    unreadable: list[Unreadable] = []
    images, batches = 0, load_batches(stream, size, skip_unreadable=skip)
    for done in run_online(init, step, frozen, batches, size, all_devices().devices):
        unreadable += done.batch.unreadable.values()
        images += len(done.ids)
        yield done
    loading.report_unreadable(list(dict.fromkeys(unreadable)), images)
