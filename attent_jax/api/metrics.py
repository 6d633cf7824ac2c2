"""An `Adapter`'s status as Prometheus metrics."""

import math
from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from attent_jax.api.feed import Status

# By the field of `Status`.
_METRICS = {
    "drift": (
        GaugeMetricFamily,
        "attent_drift",
        "The drift score. Above 1 is a shift",
    ),
    "adapting": (GaugeMetricFamily, "attent_adapting", "1 if the last step adapted to its batch"),
    "answered": (CounterMetricFamily, "attent_images_answered", "Images answered"),
    "learnt": (CounterMetricFamily, "attent_images_learnt", "Images that a step has taken"),
    "dropped": (CounterMetricFamily, "attent_images_dropped", "Images that no step will take"),
    "collapses": (CounterMetricFamily, "attent_collapses", "Collapses onto a few classes"),
    "failures": (CounterMetricFamily, "attent_failures", "Failed learning steps and saves"),
}


class StatusCollector(Collector):
    def __init__(self, status: Callable[[], Mapping[str, Status]]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        streams = self._status()
        for field, (kind, name, meaning) in _METRICS.items():
            family = kind(name, meaning, labels=["stream"])
            for stream, status in streams.items():
                value = getattr(status, field)
                family.add_metric([stream], math.nan if value is None else value)
            yield family
