"""Choosing the statistics for a run: refusing those of another model, and doubting weak ones."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path
from attent_jax.core.recipes import RECIPES
from attent_jax.core.resize import STRAIGHT_RESIZE, Resize
from attent_jax.core.settings import DEFAULT_MODEL, MAX_IMAGE_SIZE
from attent_jax.data.pipeline import Pipeline
from attent_jax.methods.choice import MethodChoice
from attent_jax.methods.drift import with_limits
from attent_jax.methods.stages.known_shifts import KNOWN_SHIFTS
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.stats.early import SIGNATURE
from attent_jax.stats.measure import OF_THE_FEATURES, OF_THE_HEAD
from attent_jax.stats.sample import SAMPLE, can_score_drift, check_sample
from attent_jax.stats.statistics import Identity, Statistics
from attent_jax.stored.statistics import (
    MANIFEST,
    load_shipped,
    load_statistics,
)

log = logging.getLogger(__name__)

_IMAGES_A_FEATURE = 10  # with fewer, a covariance is mostly sampling noise


def identity_of(checkpoint: Checkpoint) -> Identity:
    config = checkpoint.config
    pixels = (config.image_size, config.pixel_mean, config.pixel_std)
    return Identity(checkpoint.fingerprint, *pixels, checkpoint.head_fingerprint)


def read_statistics(path: str | None) -> Statistics | None:
    return None if path is None else load_statistics(as_path(path))


def shipped_statistics_fit(checkpoint: Checkpoint) -> bool:
    return not load_shipped().identity.mismatch(identity_of(checkpoint))


def _own_statistics(checkpoint: Checkpoint, resize: Resize | None) -> Statistics:
    folder = checkpoint.statistics_folder
    if folder and (folder / MANIFEST).exists():
        return load_statistics(folder)
    return load_shipped(resize == STRAIGHT_RESIZE and shipped_statistics_fit(checkpoint))


def fitting_statistics(
    checkpoint: Checkpoint,
    given: Statistics | None = None,
    path: str | None = None,
    resize: Resize | None = None,
) -> Statistics | None:
    """Returns those `given`, which must fit, or else any that are stored with the model or ship.

    `resize` is what the images will go through, and chooses among the shipped ones.
    """
    statistics, identity = given or _own_statistics(checkpoint, resize), identity_of(checkpoint)
    if mismatch := statistics.identity.mismatch(identity):
        if given is None:
            return None
        raise InputError(f"--stats {path} were measured with {mismatch}: run `attent collect` anew")
    if len(texts := {statistics.identity.texts, identity.texts}) == 1:
        return statistics
    # Only under a zero-shot head do the features have unit length.
    stale = OF_THE_HEAD | (OF_THE_FEATURES if None in texts else set())
    entries = {name: entry for name, entry in statistics.entries.items() if name not in stale}
    if not entries:
        raise InputError(
            f"--stats {path} are of other classes or prompts: run `attent collect` anew"
        )
    return replace(statistics, entries=entries)


def choose_statistics(
    given: Statistics | None,
    path: str | None,
    checkpoint: Checkpoint,
    choice: MethodChoice,
    resize: Resize | None = None,
) -> Statistics | None:
    """Returns statistics that fit the model and have all that the method reads."""
    if given is None and not choice.statistics:
        return None
    if (statistics := fitting_statistics(checkpoint, given, path, resize)) is None:
        raise InputError(
            f"source statistics are needed, and the shipped ones fit only {DEFAULT_MODEL} "
            "as published: run `attent collect` with this model and give --stats"
        )
    if missing := sorted(choice.statistics - set(statistics.entries)):
        own = "the model's statistics" if checkpoint.statistics_folder else "the shipped statistics"
        which = own if given is None else f"--stats {path}"
        texts = " for these classes and prompts" * bool(checkpoint.head_fingerprint)
        labelled = " on labelled images, or leave cfa out of --method" * ("class_means" in missing)
        is_auto = choice.settings.recipe == "auto"
        name = "the auto recipe" if is_auto else choice.settings.method
        paper = ", or give --method attent+tent" * (
            is_auto and "attention_entropy" in statistics.entries
        )
        raise InputError(
            f"{which} have no {' or '.join(missing)}{texts}, which {name} needs: run `attent "
            f"collect --for {choice.collect_for}`{labelled}{paper}"
        )
    if SAMPLE in choice.statistics:
        check_sample(statistics.arrays())
    return statistics


def needed_arrays(
    statistics: Statistics | None, needs: frozenset[str], class_subset: Sequence[int] | None = None
) -> dict[str, Any]:
    stored = {} if statistics is None else statistics.arrays()
    arrays = {name: stored[name] for name in needs}
    if SIGNATURE in needs and SAMPLE in stored:  # for the drift score, which changes no answer
        arrays[SAMPLE] = stored[SAMPLE]
    if SAMPLE in needs:
        arrays |= {name: stored[name] for name in KNOWN_SHIFTS if name in stored}
    if class_subset and "prediction_entropy" in arrays:
        raise InputError(
            "the source's prediction entropy is over all classes, and this data set allows only "
            f"{len(class_subset)}: choose another --method"
        )
    if class_subset and "class_means" in arrays:
        arrays["class_means"] = arrays["class_means"][list(class_subset)]
    return with_limits(arrays)


def resizing_conflict(
    statistics: Statistics, preprocess: str | None, pipeline: Pipeline, preprocessing: str
) -> str | None:
    """Says so, with the fix, if the statistics' images were resized in another way.

    Another crop looks like a shift, so a method would adapt to it on clean images.
    """
    measured = statistics.preprocessing
    # Images that need no resizing were prepared elsewhere, and how is not known.
    if preprocessing == measured or "none" in (preprocessing, measured, preprocess):
        return None
    # One --preprocess treats small images and photos differently.
    of_any_size = {pipeline.describe((side, side)) for side in (1, MAX_IMAGE_SIZE)}
    if statistics.preprocess == "none" or (
        statistics.preprocess == preprocess and of_any_size & {measured, "none"}
    ):
        return None
    other = f", or give --preprocess {statistics.preprocess}" * (
        statistics.preprocess != preprocess
    )
    return (
        f"the statistics were measured after {measured}, and these images get {preprocessing}: "
        f"run `attent collect` anew{other}"
    )


def warn_of_weak_statistics(statistics: Statistics, choice: MethodChoice) -> None:
    """These limit what a method can gain, and make nothing that it reports untrue."""
    needs, fix = choice.statistics, "run `attent collect` on more"
    if choice.settings.drift != "off" and not can_score_drift(statistics.arrays()):
        log.warning(
            "the drift score will be blank, because the statistics have no sample of clean images, "
            "or too small a one: run `attent collect` anew"
        )
    if "class_means" in needs:
        typical = np.median(statistics.entries["class_means"].values[:, 0])
        if typical < (wanted := RECIPES[choice.settings.recipe].images_a_class):
            log.warning(
                f"the class means are noisy with fewer than {wanted} images a class, and these "
                f"have about {typical:g}: {fix}"
            )
    # The limits that come from a sample allow for its noise, and `check_sample` has their floor.
    for name in sorted(needs & {"feature_covariance", *[SIGNATURE] * (SAMPLE not in needs)}):
        images, values = statistics.entries[name]
        if images < (wanted := _IMAGES_A_FEATURE * values.shape[1]):
            what = "attention signatures" if name == SIGNATURE else "features"
            log.warning(
                f"the covariance of the {what} comes from {images} images, and is noisy with fewer "
                f"than {wanted}: {fix}"
            )
