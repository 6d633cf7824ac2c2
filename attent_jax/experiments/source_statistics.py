"""Choosing the statistics for a run, and refusing those of another model."""

import logging

from attent_jax.core.errors import InputError
from attent_jax.experiments.inputs import identity_of
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.stats.statistics import SHIPPED, Statistics, load_statistics

log = logging.getLogger(__name__)


def shipped_statistics(checkpoint: Checkpoint) -> Statistics:
    statistics = load_statistics(SHIPPED)
    if statistics.identity.mismatch(identity_of(checkpoint)):
        raise InputError(
            f"Attent needs source statistics, and the shipped ones fit only {statistics.model} as "
            "published: run `attent collect` with this model and give --stats, or use --method tent"
        )
    return statistics


def check_statistics(
    statistics: Statistics, path: str, checkpoint: Checkpoint, needs: frozenset[str]
) -> None:
    if mismatch := statistics.identity.mismatch(identity_of(checkpoint)):
        raise InputError(
            f"--stats {path} were measured with {mismatch}: run `attent collect` with this model"
        )
    if missing := needs - set(statistics.entries):
        raise InputError(f"--stats {path} have no {min(missing)}: run `attent collect` again")


def warn_of_other_preprocessing(statistics: Statistics, preprocessing: str) -> None:
    # Images that need none were prepared elsewhere, and how is not known.
    if (
        "none" not in (preprocessing, statistics.preprocessing)
        and preprocessing != statistics.preprocessing
    ):
        log.warning(
            "the statistics were measured after %s, and this run uses %s",
            statistics.preprocessing,
            preprocessing,
        )
