"""The verdict on a run, from however many labels there are."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from attent_jax.reports.verdict.answers import Answer, Comparison
from attent_jax.reports.verdict.estimate import Pairs, estimated_gain, why_no_estimate
from attent_jax.reports.verdict.interval import Gain, measured_gain

FEWEST_LABELS = 5  # of changed images, for a figure to count as measured
_NO_CHANGE = 1  # points

Basis = Literal["estimated", "measured", "exact", "bounded"]


def verdict_on(gain: Gain) -> str:
    if gain.low > 0 or gain.high < 0:
        return "helped" if gain.low > 0 else "hurt"
    return "no change" if max(-gain.low, gain.high) <= _NO_CHANGE else "cannot tell"


class Judgement(NamedTuple):
    gain: Gain
    basis: Basis
    labels_of_changes: int
    images: int
    changed: int
    obstacle: str | None = None  # why there is no estimate
    labels_of_others: int = 0  # which tell the accuracy, and cannot move the gain

    @property
    def labels_used(self) -> int:
        return self.labels_of_changes + self.labels_of_others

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
        if self.labels_of_others and self.basis != "exact":
            labels += f", {self.labels_of_changes} of them on changed answers"
        few = f"only {labels}" if self.labels_used else "no labels"
        finding = {
            "estimated": f"an estimated {value} points (likely {low} to {high}), with {few}",
            "measured": f"{value} points, measured with {labels} (95 % interval {low} to {high})",
            "exact": f"exactly {value} points, measured with {labels}",
            "bounded": f"between {low} and {high} points, with {few} and no estimate"
            + f", because {self.obstacle}" * bool(self.obstacle),
        }[self.basis]
        return f"{verdict}: {finding}. {self.changed} of {self.images} answers changed."


def judge(
    comparison: Comparison,
    labels: Mapping[str, Answer],
    obstacle: str | None,
    asked_first: Sequence[str] = (),
) -> Judgement:
    """Takes the labels by file. With enough of changed images, it measures and does not estimate.

    An `obstacle` says why the kind of run allows no estimate. The files in `asked_first` were
    chosen to stand for the whole run, so the sample starts with them and goes on down the list.
    """
    turn = {file: n for n, file in enumerate(asked_first) if file in labels}
    changes = sorted(comparison.changes, key=lambda change: turn.get(change.file, len(asked_first)))
    effects = [comparison.effect(x, labels[x.file]) if x.file in labels else None for x in changes]
    used, counts = len(effects) - effects.count(None), (comparison.images, comparison.changed)
    gain = measured_gain(effects, [len(change.rows) for change in changes], comparison.images)
    others = len(labels) - used
    if used == len(changes) or used >= FEWEST_LABELS:
        basis: Basis = "exact" if used == len(changes) else "measured"
        return Judgement(gain, basis, used, *counts, None, others)
    pairs = Pairs.of(comparison)
    if obstacle := obstacle or why_no_estimate(pairs):
        middle = gain._replace(value=(gain.low + gain.high) / 2)
        return Judgement(middle, "bounded", used, *counts, obstacle, others)
    # So few labels measure nothing, but the estimate must not contradict them.
    within = (min(max(x, gain.low), gain.high) for x in estimated_gain(pairs))
    return Judgement(Gain(*within), "estimated", used, *counts, None, others)
