"""Choosing the statistics for a run: refusing those of another model, and doubting weak ones."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from attent_jax.core.errors import InputError
from attent_jax.core.settings import DEFAULT_MODEL
from attent_jax.experiments.inputs import identity_of
from attent_jax.methods.choice import MethodChoice
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.stats.early import SIGNATURE
from attent_jax.stats.statistics import SHIPPED, Statistics, load_statistics

log = logging.getLogger(__name__)

# Under this many images for each class, or for each feature, a statistic is mostly sampling noise.
_ENOUGH_IMAGES = 10


@cache
def _load_shipped() -> Statistics:
    return load_statistics(SHIPPED)


def fits_shipped_statistics(checkpoint: Checkpoint) -> bool:
    return _load_shipped().identity.mismatch(identity_of(checkpoint)) is None


def shipped_statistics(checkpoint: Checkpoint) -> Statistics:
    if not fits_shipped_statistics(checkpoint):
        raise InputError(
            f"source statistics are needed, and the shipped ones fit only {DEFAULT_MODEL} "
            "as published: run `attent collect` with this model and give --stats"
        )
    return _load_shipped()


def check_identity(statistics: Statistics, which: str, checkpoint: Checkpoint) -> None:
    if mismatch := statistics.identity.mismatch(identity_of(checkpoint)):
        raise InputError(
            f"{which} were measured with {mismatch}: run `attent collect` with this model"
        )


def choose_statistics(
    given: Statistics | None, path: str | None, checkpoint: Checkpoint, choice: MethodChoice
) -> Statistics | None:
    if given is None and not choice.needs:
        return None
    statistics = given or shipped_statistics(checkpoint)
    which = "the shipped statistics" if given is None else f"--stats {path}"
    check_identity(statistics, which, checkpoint)
    if missing := sorted(choice.needs - set(statistics.entries)):
        labelled = " on labelled images, or leave cfa out of --method"
        data = labelled if "class_means" in missing else ""
        raise InputError(
            f"{which} have no {' or '.join(missing)}, which {choice.settings.method} needs: run "
            f"`attent collect --for {choice.collect_for}`{data}"
        )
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
    needs = choice.needs
    # Images that need no preprocessing were prepared elsewhere, and how is not known.
    if preprocessing != statistics.preprocessing and "none" not in (
        preprocessing,
        statistics.preprocessing,
    ):
        log.warning(
            "the statistics were measured after %s, and this run uses %s",
            statistics.preprocessing,
            preprocessing,
        )
    more = "which is too few; run `attent collect` on more"
    if "class_means" in needs and choice.settings.recipe != "fast":  # tuned with one a class
        typical = np.median(statistics.entries["class_means"].values[:, 0])
        if typical < _ENOUGH_IMAGES:
            log.warning("the class means come from about %g image(s) a class, %s", typical, more)
    for name in sorted(needs & {"feature_covariance", SIGNATURE}):
        images, values = statistics.entries[name]
        if images < _ENOUGH_IMAGES * values.shape[1]:
            log.warning(
                "the covariance of %d %s comes from %d images, %s",
                values.shape[1],
                "numbers for the drift score" if name == SIGNATURE else "features",
                images,
                more,
            )
