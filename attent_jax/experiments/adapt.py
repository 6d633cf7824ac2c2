"""`attent adapt`: one pass over a stream, predicting each batch and then learning from it."""

import logging

from attent_jax.core.paths import as_path
from attent_jax.data.twins import CleanFolder
from attent_jax.engine.jobs import Job
from attent_jax.engine.tasks import carry_out
from attent_jax.engine.team import everyone
from attent_jax.engine.workspace import Workspace
from attent_jax.experiments.inputs import open_images, open_model
from attent_jax.experiments.run_folder import RUN, outcome, read_result
from attent_jax.experiments.runs import (
    Adapt,
    Inputs,
    as_task,
    check_model,
    corruptions_of,
    method_of,
    result_settings,
)
from attent_jax.experiments.source_statistics import choose_statistics
from attent_jax.stats.statistics import load_statistics

log = logging.getLogger(__name__)


def adapt(settings: Adapt) -> None:
    choice, corruptions = method_of(settings), corruptions_of(settings)
    workspace = Workspace(as_path(settings.out), RUN)
    workspace.check(Job(settings=result_settings(settings), fingerprints={}))
    opened = open_images(settings.data, settings.reading, corruptions, settings.corruption.frost)
    clean = None if settings.scoring.clean is None else CleanFolder(settings.scoring.clean)
    given = None if settings.stats is None else load_statistics(as_path(settings.stats))

    checkpoint = open_model(settings.model)
    check_model(settings, choice, checkpoint)
    statistics = choose_statistics(given, settings.stats, checkpoint, choice)
    team = everyone()
    task = as_task(settings, Inputs(checkpoint, opened, statistics, clean), team, engines={})
    worked = carry_out(task, workspace, settings.execution.checkpoint_every)
    if not team.leads:
        return

    result = read_result(workspace.out)
    if result["skipped_steps"] or result["unanswered"]:
        log.warning(
            "%d steps were skipped and %d images have no answer, because values were not finite: "
            "try a lower --lr",
            result["skipped_steps"],
            result["unanswered"],
        )
    if len(result["segments"]) > 1:
        for segment in result["segments"]:
            print(f"{segment['corruption'] or 'clean'}: {outcome(segment)}")
    state = "is" if worked else "was already finished, and is"
    print(f"{choice.settings.method}: {outcome(result)}. The run {state} in {workspace.out}")
