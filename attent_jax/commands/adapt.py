"""`attent adapt`: one pass over a stream, predicting each batch and then learning from it."""

import logging
import shlex
from dataclasses import replace
from functools import cache

from attent_jax.assembly.images import as_begun, open_images
from attent_jax.assembly.models import open_model, subject_of, with_classes_of
from attent_jax.assembly.planning import check_batch_size
from attent_jax.assembly.statistics import choose_statistics, read_statistics
from attent_jax.commands import runs
from attent_jax.commands.options import Adapt
from attent_jax.core.paths import as_path
from attent_jax.core.progress import say
from attent_jax.data.twins import CleanFolder
from attent_jax.engine.device_groups import all_devices
from attent_jax.engine.tasks import run_task
from attent_jax.engine.workspace import Workspace
from attent_jax.reports.choices import in_a_sentence
from attent_jax.reports.outcomes import outcome
from attent_jax.stored.jobs import Job
from attent_jax.stored.runs import RUN, read_result

log = logging.getLogger(__name__)


def adapt(settings: Adapt) -> None:
    workspace, corruptions = Workspace(as_path(settings.out), RUN), runs.corruptions_of(settings)
    begun = workspace.settings()
    if not begun:  # the folder is checked first, because listing the data can take long
        workspace.check(Job({}))
    reading, frost = as_begun(settings.reading, begun), settings.corruption.frost
    # Each is opened when it is first needed, so that a mistake is found as early as it can be.
    images = cache(lambda: open_images(settings.data, reading, corruptions, frost))
    model = cache(
        lambda: with_classes_of(images().datasets[0], open_model(settings.model), settings.model)
    )
    choice = runs.method_of(
        settings, lambda: subject_of(dataset=images().datasets[0], checkpoint=model())
    )
    if not begun:
        check_batch_size(settings.method, choice.settings, settings.compute.batch_size)
    opened = images().in_time_order() if settings.keeps_time_order else images()
    settings = replace(settings, method=choice.settings, reading=opened.settings)
    workspace.check(Job(runs.result_settings(settings)))
    clean = None if settings.scoring.clean is None else CleanFolder(settings.scoring.clean)
    given = read_statistics(settings.stats)

    checkpoint = model()
    runs.check_model(settings, choice, checkpoint)
    resize = opened.resize_for(checkpoint)
    statistics = choose_statistics(given, settings.stats, checkpoint, choice, resize)
    inputs, group = runs.Inputs(checkpoint, opened, statistics, clean), all_devices()
    runs.check_images(settings, inputs, is_begun=bool(begun))
    task = runs.as_task(settings, inputs, group)
    task = task._replace(tensorboard=settings.tensorboard)
    worked = run_task(task, workspace, settings.execution.checkpoint_every)
    if not group.leads:
        return

    result = read_result(workspace.out)
    if result["skipped_steps"] or result["unanswered"]:
        log.warning(
            "%d steps were skipped and %d images have no answer, because values were not finite: "
            "try a lower --lr",
            result["skipped_steps"],
            result["unanswered"],
        )
    if result["labels_in_doubt"]:
        log.warning(
            "the model is confident, and right only as often as by chance, so the labels may not "
            "be its classes: see `attent inspect DATA --model M`, --label-names and --first-label"
        )
    if len(result["segments"]) > 1:
        for segment in result["segments"]:
            say(f"{segment['corruption'] or 'clean'}: {outcome(segment)}")
    if "choices" in result:
        say(in_a_sentence(result["choices"]))
    if result["error"] is None and choice.settings.method != "source":
        say(f"To see whether it helped: attent score {shlex.quote(settings.out)}")
    state = "is" if worked else "was already finished, and is"
    say(f"{task.title}: {outcome(result)}. The run {state} in {workspace.out}")
