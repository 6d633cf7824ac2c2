"""`attent collect`: source statistics in one streaming pass."""

import logging
from dataclasses import dataclass

import numpy as np

from attent_jax.core.contracts import Frozen
from attent_jax.core.errors import InputError
from attent_jax.core.settings import (
    ComputeSettings,
    DataSettings,
    ExecutionSettings,
    ModelSettings,
    required,
    setting,
)
from attent_jax.core.storage import check_unused, local_path, staged
from attent_jax.experiments.inputs import check_preprocessing, identity_of, open_images, open_model
from attent_jax.experiments.running import Tally, plan_run, run_plan
from attent_jax.stats.measure import measuring_step
from attent_jax.stats.moments import Moments, merge
from attent_jax.stats.statistics import MANIFEST, Statistics, save_statistics

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Collect:
    """Measure a model's statistics on the data that it was trained on."""

    data: str = required("clean images like the training set's; labels are not needed", "DIR")
    out: str = required("a new folder for the statistics", "STATS")
    note: str = setting("", "a remark to store with them", "TEXT")
    model: ModelSettings = ModelSettings()
    reading: DataSettings = DataSettings()
    compute: ComputeSettings = ComputeSettings()
    execution: ExecutionSettings = ExecutionSettings()


def collect(settings: Collect) -> None:
    out = local_path(settings.out)
    check_unused(out)
    opened = open_images(settings.data, settings.reading)
    if corruption := opened.datasets[0].corruption:
        log.warning(
            "%s is corrupted (%s), and a source is usually clean", settings.data, corruption
        )
    with staged(out, last=MANIFEST) as folder:
        checkpoint = open_model(settings.model)
        segments = opened.segments(checkpoint.config.image_size, checkpoint.resize)
        preprocessing = check_preprocessing(segments[0])
        plan, tally = (
            plan_run(checkpoint.config, segments, settings.compute, settings.execution),
            Tally(),
        )
        entries: dict[str, Moments] = {}
        for step in run_plan(
            "collect",
            plan,
            lambda frozen: None,
            measuring_step(plan.model),
            Frozen(checkpoint.weights, {}),
            tally,
            skip_unreadable=settings.reading.skip_unreadable,
        ):
            for name, values in step.metrics.items():
                if not np.isfinite(values).all():
                    raise InputError(f"--model {settings.model.model} overflows: check its weights")
                batch = Moments(len(step.predictions), values)
                entries[name] = merge(entries[name], batch) if name in entries else batch
        statistics = Statistics(
            entries, identity_of(checkpoint), settings.model.model, preprocessing, settings.note
        )
        save_statistics(statistics, folder)
    print(f"Measured {tally.images} images. Statistics are in {out}")
