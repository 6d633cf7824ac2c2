"""Fits and judges `attent score`'s estimate and interval, on the runs that auto.py has saved.

python benchmarks/verdict.py fit      # on the fitting streams; rewrites estimate.json
python benchmarks/verdict.py judge    # on all the others; rewrites results/verdict_*.csv
"""

import argparse
import json
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

import auto_plan as plan
import numpy as np
from results import runs_folder, write_table
from sklearn.linear_model import LogisticRegression

from attent_jax.reports.verdict import estimate
from attent_jax.reports.verdict.answers import Answers, Comparison
from attent_jax.reports.verdict.interval import Gain, measured_gain
from attent_jax.reports.verdict.judging import verdict_on

DRAWS, LABELS, COVERED = 1000, 30, 0.8


class Case(NamedTuple):
    model: str
    stream: str
    method: str
    comparison: Comparison
    effects: np.ndarray  # of the changed answers

    @property
    def pairs(self):
        # The saved logits are too coarse to tell a repeat, and these streams have none.
        return estimate.Pairs.of(self.comparison, repeats_count_once=False)

    @property
    def gain(self):
        return 100 * self.effects.sum() / self.comparison.images


def case(model, stream, method, rows=slice(None)):
    def answers(name):
        run = np.load(plan.file_of(model, stream, name))
        confidences = np.exp(run["logits"][rows, 0].astype(float) - run["log_sum_exp"][rows])
        files = [str(row) for row in range(len(confidences))]
        return Answers(
            files, [], run["classes"][rows, 0], confidences.clip(0, 1), run["labels"][rows], []
        )

    ours, theirs = answers(method), answers("source")
    effects = (ours.answers == ours.labels).astype(int) - (theirs.answers == ours.labels)
    return Case(
        model, stream, method, Comparison(ours, theirs), effects[ours.answers != theirs.answers]
    )


def fitted_to(cases):
    features = np.concatenate([estimate.features_of(x.pairs) for x in cases])[:, :-1]
    scale = features.std(axis=0)
    model = LogisticRegression(C=0.1, solver="newton-cholesky")
    model.fit(features / scale, np.concatenate([x.effects for x in cases]))
    return np.column_stack([model.coef_ / scale, model.intercept_])


def conditions_of(cases, fewest_images):
    seen = [x.pairs.conditions() for x in cases]
    lowest, highest = (
        {k: round(pick(x[k] for x in seen), 3) for k in seen[0]} for pick in (min, max)
    )
    return {
        "images": [fewest_images, None],
        "commonest_answer": [0, highest["commonest_answer"]],
        "changed": [0, highest["changed"]],
        "confidence": [lowest["confidence"], highest["confidence"]],
    }


def fit():
    runs = [run for run in plan.FITTING if run[2] != "source"]
    whole = [case(*run) for run in runs]
    one_class = [case(*x, slice(n, n + 50)) for x in runs if "sorted" in x[1] for n in (50, 100)]
    cases, errors = [x for x in whole + one_class if len(x.effects)], []
    for held in (x for x in whole if len(x.effects) > 20):
        weights = fitted_to([x for x in cases if x.stream != held.stream])
        guess = estimate.expected_gain(held.pairs, weights)
        errors.append(abs(guess - held.effects.sum()) / len(held.effects))
    fitted = {
        "weights": fitted_to(cases).round(3).tolist(),
        "error_a_change": round(np.quantile(errors, COVERED), 3),
        "conditions": conditions_of(whole, fewest_images=min(x.comparison.images for x in cases)),
    }
    Path(estimate.__file__).with_name(estimate.FITTED).write_text(json.dumps(fitted) + "\n")
    print(f"Fitted to {len(whole)} runs:", fitted)


def held_out():
    """Leaves out what would flatter: runs that change next to nothing, and the camera clips."""
    runs = {run for part in plan.PARTS.values() for run in part if run[2] != "source"}
    for model, stream, method in sorted(runs):
        is_saved = all(plan.file_of(model, stream, x).exists() for x in (method, "source"))
        if is_saved and model != "siglip" and " + " not in stream:
            found = case(model, stream, method)
            if len(found.effects) > 0.05 * found.comparison.images:
                yield found


def by_estimate(pairs):
    most = 100 * pairs.changed.mean()
    return (
        Gain(0, -most, most) if estimate.why_no_estimate(pairs) else estimate.estimated_gain(pairs)
    )


def by_confidence(pairs):
    change = 100 * (pairs.ours - pairs.theirs).mean()
    return Gain(change, change, change)


def judged(guess, cases):
    truth, gains = np.array([x.gain for x in cases]), [guess(x.pairs) for x in cases]
    (values, lows, highs), said = np.transpose(gains), np.array(list(map(verdict_on, gains)))
    right, wrong = (np.where(sign * truth > 0, "helped", "hurt") for sign in (1, -1))
    is_large, is_loss = abs(truth) > 5, truth < -3

    def share(holds, among):
        return f"{holds[among].sum()} of {among.sum()}"

    return [
        f"{abs(values - truth).mean():.1f}",
        *(share(x, is_large) for x in (said == right, said == wrong, values * truth > 0)),
        share(said == "helped", is_loss),
        f"{np.sum((lows <= truth) & (truth <= highs))} of {len(cases)}",
    ]


def judge_estimates(cases):
    outside = sum(bool(estimate.why_no_estimate(x.pairs)) for x in cases)
    print(f"Runs: {dict(Counter(x.model for x in cases))}, of which {outside} have no estimate")
    header = ["guess", "mean error", "large changes named", "named wrongly", "right sign"]
    guesses = {"estimate": by_estimate, "confidence": by_confidence}
    rows = {name: partial(judged, guess, cases) for name, guess in guesses.items()}
    write_table("verdict_estimate", [*header, "losses called helped", "range holds"], rows)


def judge_intervals(cases):
    rng, held, held_on_stopping, settled = np.random.default_rng(0), [], [], []
    for draw in range(DRAWS):
        each = cases[draw % len(cases)]
        effects, images = rng.permutation(each.effects).tolist(), each.comparison.images
        gains = [
            measured_gain([*effects[:n], *[None] * len(effects[n:])], [1] * len(effects), images)
            for n in range(1, LABELS + 1)
        ]
        stopped = next((x for x in gains if verdict_on(x) != "cannot tell"), gains[-1])
        for found, gain in ((held, gains[-1]), (held_on_stopping, stopped)):
            found.append(gain.low - 1e-9 <= each.gain <= gain.high + 1e-9)
        if abs(each.gain) > 5:
            settled.append(verdict_on(gains[-1]) == ("helped" if each.gain > 0 else "hurt"))
    shares = [f"{np.mean(x):.1%}" for x in (held, held_on_stopping, settled)]
    header = ["draws", "holds", "holds on stopping early", "large changes settled"]
    write_table("verdict_interval", header, {f"{DRAWS} of {LABELS} labels": lambda: shares})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["fit", "judge"])
    if parser.parse_args().work == "fit":
        fit()
    elif cases := list(held_out()):
        judge_estimates(cases)
        judge_intervals(cases)
    else:
        parser.error(f"{runs_folder()} has no runs to judge: run auto.py first")
