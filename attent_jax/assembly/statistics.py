"""Choosing the statistics for a run: refusing those of another model, and doubting weak ones."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path
from attent_jax.core.recipes import RECIPES
from attent_jax.core.settings import DEFAULT_MODEL
from attent_jax.methods.choice import MethodChoice
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.stats.early import SIGNATURE
from attent_jax.stats.measure import OF_THE_FEATURES, OF_THE_HEAD
from attent_jax.stats.sample import SAMPLE, check_size
from attent_jax.stats.statistics import (
    MANIFEST,
    SHIPPED,
    SHIPPED_SAMPLE,
    Identity,
    Statistics,
    load_statistics,
)

log = logging.getLogger(__name__)

_IMAGES_A_FEATURE = 10  # with fewer, a covariance is mostly sampling noise
_IMAGES_IF_CALIBRATED = 4  # thresholds that come from the sample allow for that noise


def identity_of(checkpoint: Checkpoint) -> Identity:
    config = checkpoint.config
    pixels = (config.image_size, config.pixel_mean, config.pixel_std)
    return Identity(checkpoint.fingerprint, *pixels, checkpoint.head_fingerprint)


def read_statistics(path: str | None) -> Statistics | None:
    return None if path is None else load_statistics(as_path(path))


@cache
def _load_shipped() -> Statistics:
    statistics = load_statistics(SHIPPED)
    sample = load_statistics(SHIPPED_SAMPLE).entries[SAMPLE]
    return replace(statistics, entries=statistics.entries | {SAMPLE: sample})


def shipped_statistics_fit(checkpoint: Checkpoint) -> bool:
    return not _load_shipped().identity.mismatch(identity_of(checkpoint))


def _own_statistics(checkpoint: Checkpoint) -> Statistics:
    folder = checkpoint.statistics_folder
    return load_statistics(folder) if folder and (folder / MANIFEST).exists() else _load_shipped()


def fitting_statistics(
    checkpoint: Checkpoint, given: Statistics | None = None, path: str | None = None
) -> Statistics | None:
    """Returns those `given`, which must fit, or else any that are stored with the model or ship."""
    statistics, identity = given or _own_statistics(checkpoint), identity_of(checkpoint)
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
    given: Statistics | None, path: str | None, checkpoint: Checkpoint, choice: MethodChoice
) -> Statistics | None:
    """Returns statistics that fit the model and have all that the method reads."""
    if given is None and not choice.statistics:
        return None
    if (statistics := fitting_statistics(checkpoint, given, path)) is None:
        raise InputError(
            f"source statistics are needed, and the shipped ones fit only {DEFAULT_MODEL} "
            "as published: run `attent collect` with this model and give --stats"
        )
    if missing := sorted(choice.statistics - set(statistics.entries)):
        own = "the model's statistics" if checkpoint.statistics_folder else "the shipped statistics"
        which = own if given is None else f"--stats {path}"
        texts = " for these classes and prompts" * bool(checkpoint.head_fingerprint)
        labelled = " on labelled images, or leave cfa out of --method" * ("class_means" in missing)
        raise InputError(
            f"{which} have no {' or '.join(missing)}{texts}, which {choice.settings.method} "
            f"needs: run `attent collect --for {choice.collect_for}`{labelled}"
        )
    if SAMPLE in choice.statistics:
        check_size(statistics.arrays())
    return statistics


def needed_arrays(
    statistics: Statistics | None, needs: frozenset[str], class_subset: Sequence[int] | None = None
) -> dict[str, Any]:
    stored = {} if statistics is None else statistics.arrays()
    arrays = {name: stored[name] for name in needs}
    if class_subset and "prediction_entropy" in arrays:
        raise InputError(
            "the source's prediction entropy is over all classes, and this data set allows only "
            f"{len(class_subset)}: choose another --method"
        )
    if class_subset and "class_means" in arrays:
        arrays["class_means"] = arrays["class_means"][list(class_subset)]
    return arrays


def warn_of_weak_statistics(
    statistics: Statistics, choice: MethodChoice, preprocessing: str
) -> None:
    needs, measured = choice.statistics, statistics.preprocessing
    # Images that need no preprocessing were prepared elsewhere, and how is not known.
    if preprocessing != measured and "none" not in (preprocessing, measured):
        log.warning("the statistics were measured after %s, and not %s", measured, preprocessing)
    more = "which is too few; run `attent collect` on more"
    if "class_means" in needs:
        typical = np.median(statistics.entries["class_means"].values[:, 0])
        if typical < RECIPES[choice.settings.recipe].images_a_class:
            log.warning("the class means come from about %g image(s) a class, %s", typical, more)
    for name in sorted(needs & {"feature_covariance", SIGNATURE}):
        images, values = statistics.entries[name]
        each = _IMAGES_IF_CALIBRATED if SAMPLE in needs else _IMAGES_A_FEATURE
        if images < each * values.shape[1]:
            what = "numbers for the drift score" if name == SIGNATURE else "features"
            size = values.shape[1]
            log.warning(f"the covariance of {size} {what} comes from {images} images, {more}")
