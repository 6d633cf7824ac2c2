"""`attent adapt`: one pass over a stream, predicting each batch and then learning from it."""

import logging
import shlex
from dataclasses import replace

from attent_jax.assembly.images import as_begun
from attent_jax.assembly.library import Library
from attent_jax.assembly.plan import Plan, resolve
from attent_jax.assembly.taught import can_be_taught
from attent_jax.commands.options import Adapt
from attent_jax.commands.runs import as_task
from attent_jax.commands.watching import watch
from attent_jax.core.paths import as_path
from attent_jax.core.progress import say
from attent_jax.engine.device_groups import all_devices
from attent_jax.engine.tasks import run_task
from attent_jax.engine.workspace import Workspace
from attent_jax.reports.choices import in_a_sentence
from attent_jax.reports.outcomes import outcome
from attent_jax.stored.jobs import Job
from attent_jax.stored.runs import RUN, read_result

log = logging.getLogger(__name__)


def adapt(settings: Adapt) -> None:
    if settings.watch:
        watch(settings)
        return
    workspace = Workspace(as_path(settings.out), RUN)
    begun = workspace.settings()

    def planned(settings: Adapt, library: Library | None = None) -> Plan:
        return resolve(replace(settings, reading=as_begun(settings.reading, begun)), library)

    plan = planned(settings.for_pixelwise_head() if begun.get("pixelwise") else settings)
    if not begun:
        workspace.check(Job({}))
        plan.check_batch_size()
    # The settings alone come first, because a run of another method explains any other refusal.
    workspace.check(Job(plan.stored_settings))
    plan.library.statistics(settings.stats)  # a wrong path is found before a model loads
    if plan.is_pixelwise and not begun:
        plan = planned(settings.for_pixelwise_head(), plan.library)
    plan.check_model()
    plan.check_images(with_statistics=not begun)  # work that has begun keeps its statistics

    group = all_devices()
    task = as_task(plan, group, settings.execution.memory)._replace(
        tensorboard=settings.tensorboard
    )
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
        say(in_a_sentence(result["choices"], plan.is_pixelwise))
    run = shlex.quote(settings.out)
    if (result["error"] is None or plan.is_pixelwise) and plan.choice.settings.method != "source":
        say(f"To see whether it helped: attent score {run}")
    has_shifted = result.get("choices", {}).get("shifts")
    if (has_shifted or result["error"] is None) and can_be_taught(plan.checkpoint):
        say(
            "The images have shifted, and adapting alone may win little back. " * bool(has_shifted)
            + f"30 labels tell how accurate the model is, and teach it: attent label {run}"
        )
    state = "is" if worked else "was already finished, and is"
    say(f"{task.title}: {outcome(result)}. The run {state} in {workspace.out}")
