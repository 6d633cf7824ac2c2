"""Carrying a job through its stream: from its last checkpoint, on every host, to its output."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from attent_jax.core.contracts import Frozen
from attent_jax.core.errors import RunError
from attent_jax.core.progress import Advance, progress
from attent_jax.data.batches import (
    Segment,
    Unreadable,
    load_batches,
    report_unreadable,
    unreadable_in,
)
from attent_jax.engine.checkpoints import Progress, Tables, Totals
from attent_jax.engine.jobs import Job, check_agreement
from attent_jax.engine.loop import Engine, Init, Step
from attent_jax.engine.workspace import Workspace, check_shared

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


def carry_out(
    task: Task,
    workspace: Workspace,
    checkpoint_every: int | None,
    show: Callable[..., AbstractContextManager[Advance]] = progress,
) -> bool:
    """Returns whether there was anything to do."""
    team = task.engine.team
    check_agreement(team, task.job)
    if team.share(team.leads and workspace.check(task.job))[0]:
        if team.leads:
            workspace.tidy()
        return False
    with workspace.claimed() if team.leads else nullcontext():
        if team.share(team.leads and workspace.check(task.job))[0]:
            return False  # another command finished it in between
        check_shared(workspace.out, team)
        _run(task, workspace, checkpoint_every, show)
    return True


def _run(
    task: Task,
    workspace: Workspace,
    checkpoint_every: int | None,
    show: Callable[..., AbstractContextManager[Advance]],
) -> None:
    engine, team = task.engine, task.engine.team
    frozen = engine.replicate(task.frozen)
    initial = engine.initial_state(task.init, frozen)
    now = saved = resumed = workspace.restore(initial)
    if len(set(team.share(now.position))) > 1:
        raise RunError(f"the hosts see different checkpoints in {workspace.out}: start them again")
    batches = load_batches(
        task.segments,
        engine.batch_size,
        start=now.position,
        share=team.own_rows(engine.batch_size),
        skip_unreadable=task.skip_unreadable,
    )
    total = sum(len(segment.order) for segment in task.segments)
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
                if team.leads:
                    now = _after(task, now, step, resumed.seconds + time.perf_counter() - started)
                    if is_due():
                        now = saved = workspace.save(task.job, now)
                        saved_at = time.perf_counter()
                advance(len(step.batch.whole))
        if team.leads:
            rows = partial(workspace.rows, now)
            unreadable = [Unreadable(*row) for row in rows("unreadable")]
            report_unreadable(unreadable, now.images)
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


def _after(task: Task, before: Progress, step: Step, seconds: float) -> Progress:
    totals, images = before.totals, len(step.ids)
    tables: dict[str, Sequence[Any]] = {}
    if images:
        totals, own_tables = task.account(totals, step, before.steps + 1)
        tables.update(own_tables)
    segment = task.segments[step.batch.segment]
    if unreadable := unreadable_in(segment, step.batch, step.ids.tolist()):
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
    )
