"""The verdict, and `score.json`."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from attent_jax.reports.verdict.answers import Answer, Comparison
from attent_jax.reports.verdict.estimate import estimated_gain
from attent_jax.reports.verdict.interval import Gain, measured_gain

SCORE, FORMAT_VERSION = "score.json", 1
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

    def as_json(self, compared_with: str) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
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
            "bounded": f"between {low} and {high} points, with no labels and no estimate",
        }[self.basis]
        return f"{verdict}: {finding}. {self.changed} of {self.images} answers changed."


def judge(comparison: Comparison, labels: Mapping[str, Answer], can_estimate: bool) -> Judgement:
    """Takes the labels by file. With any of a changed image, it measures and does not estimate."""
    changes, counts = comparison.changes, (comparison.images, comparison.changed)
    effects = [comparison.effect(x, labels[x.file]) if x.file in labels else None for x in changes]
    used = len(effects) - effects.count(None)
    gain = measured_gain(effects, [len(change.rows) for change in changes], comparison.images)
    if used or not changes:
        return Judgement(gain, "exact" if used == len(changes) else "measured", used, *counts)
    if can_estimate:
        return Judgement(estimated_gain(comparison), "estimated", 0, *counts)
    return Judgement(gain, "bounded", 0, *counts)
