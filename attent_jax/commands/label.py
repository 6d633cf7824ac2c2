"""`attent label`: choose the images of a run that are worth a label, and show them in a page."""

import shlex
from contextlib import nullcontext

from attent_jax.assembly.taught import check_teachable
from attent_jax.commands.label_page import LabelPage, examples_in
from attent_jax.commands.mask_teaching import choose_frames
from attent_jax.commands.options import Label
from attent_jax.commands.reopening import FinishedRun
from attent_jax.commands.run_features import RunFeatures
from attent_jax.commands.run_labels import RunLabels
from attent_jax.core.progress import say
from attent_jax.models.heads.linear import Linear
from attent_jax.reports.teaching import counted
from attent_jax.teaching.choosing import choose
from attent_jax.teaching.seen import Seen
from attent_jax.web.labelling import listening, serve_page

USUAL_COUNT = 30


def label(settings: Label) -> None:
    run = FinishedRun(settings.run, vars(settings.moved))
    if run.is_pixelwise:
        return choose_frames(run, settings)
    with nullcontext() if settings.no_page else listening(settings.port) as listener:
        check_teachable(checkpoint := run.checkpoint, "to measure the run, use `attent score`")
        labels = RunLabels(run)
        listed, known, features = labels.sheet.read(), labels.known(), RunFeatures(labels)
        examples = {} if settings.examples is None else examples_in(settings.examples, checkpoint)
        if listener:
            run.place_of(0)  # finds out now whether the images are still there

        images = features.pool(known.asked, features.are_kept)
        values = (features.kept if features.are_kept else features.of_the_source)(images)
        pool = Seen.under(values, *Linear.of(checkpoint.weights))
        waiting = sum(not text and image not in known.classes for image, text in listed.items())
        # Without --count, an unfinished list is taken up again as it is.
        count = (settings.count or (waiting or USUAL_COUNT)) - waiting
        asked = sum(image in features.rows for image in known.asked)  # which lead the pool
        chosen = [images[place] for place in choose(pool, range(asked), max(count, 0))]
        labels.sheet.add(chosen)

        command = f"attent teach {shlex.quote(settings.run)} --out MODEL"
        say(_what_is_listed(len(chosen), waiting, len(known.classes), labels))
        if listener is None:
            return say(f"Fill in its column `label`, and then run: {command}")
        listed = labels.sheet.read()
        shown = {image: place for place, image in enumerate(images) if image in listed}
        places = {image: run.place_of(features.rows[image]) for image in shown}
        logits = {image: pool.logits[place] for image, place in shown.items()}
        page = LabelPage(labels, places, logits, examples, command)
        stop = "Each label is saved at once. Press Finish there, or Ctrl-C here, to stop."
        serve_page(page, listener, lambda address: say(f"Open {address}", stop))
    given = counted(len(labels.known().classes), "label")
    return say(f"The run has {given}. Next: {command}")


def _what_is_listed(chosen: int, waiting: int, labelled: int, labels: RunLabels) -> str:
    lists = f"{labels.sheet.path} lists {counted(chosen + waiting, 'image')} to label"
    if not chosen + waiting:
        lists = "No image is left to label"
    return lists + f", and the run has {counted(labelled, 'label')} already" * bool(labelled) + "."
