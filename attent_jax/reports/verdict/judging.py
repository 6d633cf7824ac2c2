"""The verdict on a run, from however many labels there are."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from attent_jax.reports.verdict.answers import Answer, Comparison
from attent_jax.reports.verdict.estimate import Pairs, estimated_gain, why_no_estimate
from attent_jax.reports.verdict.interval import Gain, measured_gain

_NO_CHANGE = 1  # points

Basis = Literal["estimated", "measured", "exact", "bounded"]


def verdict_on(gain: Gain) -> str:
    if gain.low > 0 or gain.high < 0:
        return "helped" if gain.low > 0 else "hurt"
    return "no change" if max(-gain.low, gain.high) <= _NO_CHANGE else "cannot tell"


class Judgement(NamedTuple):
    gain: Gain
    basis: Basis
    labels_used: int
    images: int
    changed: int
    obstacle: str | None = None  # why there is no estimate

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Judgement":
        counts = (stored[name] for name in ("labels_used", "images", "changed"))
        return cls(Gain(stored["gain"], *stored["interval"]), stored["basis"], *counts)

    def as_json(self, compared_with: str) -> dict[str, Any]:
        return {
            "verdict": verdict_on(self.gain),
            "gain": self.gain.value,
            "interval": [self.gain.low, self.gain.high],
            "labels_used": self.labels_used,
            "basis": self.basis,
            "images": self.images,
            "changed": self.changed,
            "compared_with": compared_with,
        }

    def in_a_sentence(self) -> str:
        verdict = verdict_on(self.gain).capitalize()
        if not self.changed:
            return f"{verdict}: all {self.images} answers are the same, as measured."
        value, low, high = (f"{x:+.1f}" for x in self.gain)
        labels = f"{self.labels_used} label{'s' * (self.labels_used != 1)}"
        finding = {
            "estimated": f"an estimated {value} points (likely {low} to {high}), with no labels",
            "measured": f"{value} points, measured with {labels} (95 % interval {low} to {high})",
            "exact": f"exactly {value} points, measured with {labels}",
            "bounded": f"between {low} and {high} points, with no labels and no estimate"
            + f", because {self.obstacle}" * bool(self.obstacle),
        }[self.basis]
        return f"{verdict}: {finding}. {self.changed} of {self.images} answers changed."


def judge(comparison: Comparison, labels: Mapping[str, Answer], obstacle: str | None) -> Judgement:
    """Takes the labels by file. With any of a changed image, it measures and does not estimate.

    An `obstacle` says why the kind of run allows no estimate.
    """
    changes, counts = comparison.changes, (comparison.images, comparison.changed)
    effects = [comparison.effect(x, labels[x.file]) if x.file in labels else None for x in changes]
    used = len(effects) - effects.count(None)
    gain = measured_gain(effects, [len(change.rows) for change in changes], comparison.images)
    if used or not changes:
        return Judgement(gain, "exact" if used == len(changes) else "measured", used, *counts)
    pairs = Pairs.of(comparison)
    if obstacle := obstacle or why_no_estimate(pairs):
        return Judgement(gain, "bounded", 0, *counts, obstacle)
    return Judgement(estimated_gain(pairs), "estimated", 0, *counts)
