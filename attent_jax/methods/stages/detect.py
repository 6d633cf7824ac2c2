"""Has the input shifted?"""

from attent_jax.methods import drift
from attent_jax.methods.chain import Done, Inner, Now, Stage
from attent_jax.methods.drift import Limits
from attent_jax.methods.stages.reports import Drift
from attent_jax.stats.early import SIGNATURE, signatures_of
from attent_jax.stats.sample import SAMPLE


class Detect(Stage):
    """Runs the source model's early blocks, and reports the batch's `Drift`."""

    saved_as, flag = "auto/limits", "--drift auto"
    statistics, fewest_images = (SIGNATURE, SAMPLE), drift.FEWEST_IMAGES

    def init(self, now: Now, inner: Inner) -> Limits:
        return drift.limits_in(now.frozen.statistics)

    def step(self, limits: Limits, now: Now, inner: Inner) -> tuple[Limits, Done]:
        signatures, partway = signatures_of(now.model, now.frozen.weights, now.batch.images)
        view = drift.calibrated_view_of(now.batch, signatures, now.frozen.statistics)
        report = Drift(view, limits, drift.score(view, limits), partway)
        return limits, inner.step(now.reporting(report)).recording(drift=report.score)


class RecordDrift(Stage):
    """Records the drift score, and changes nothing."""

    flag, statistics, fewest_images = "--drift", (SIGNATURE,), drift.FEWEST_IMAGES

    def step(self, own: None, now: Now, inner: Inner) -> tuple[None, Done]:
        score = drift.measure_drift(now.model, now.frozen, now.batch)
        return own, inner.step(now).recording(drift=score)
