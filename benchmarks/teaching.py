"""What a few labels gain, and how well they measure, on the runs that `teaching_runs.py` has made.

    python benchmarks/teaching.py table    # or `curve`, `tuning` or `model-labelled`

Each split takes the labels from a random half of a run's images, and scores the other half. Both
halves have the features that the run kept, so no image goes through a model here.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
from results import NotRunError, write_table
from scipy.special import softmax
from teaching_runs import FIVE, REPORTED, TUNING, run_folder

from attent_jax.assembly.taught import sample_of
from attent_jax.commands.reopening import FinishedRun
from attent_jax.methods.linear_head import fit_head
from attent_jax.models.heads.linear import Linear
from attent_jax.reports.verdict.answers import read_answers
from attent_jax.teaching.choosing import choose
from attent_jax.teaching.lesson import Evidence, did_harm, learn
from attent_jax.teaching.seen import Labels, Seen

SPLITS, CURVE_SPLITS, COUNTS = 20, 10, (5, 10, 20, 30, 50, 100)
PLOT = Path(__file__).parent.parent / "docs" / "labels.png"


@cache
def opened(name, method):
    """Returns the run's images in the order of their names, their classes, its head and sample."""
    if not (run_folder(name, method) / "result.json").exists():
        raise NotRunError(name)
    run = FinishedRun(str(run_folder(name, method)), {})
    answers = read_answers(run.folder, run.result)
    order, head = (
        np.argsort(answers.files),
        tuple(map(np.asarray, Linear.of(run.checkpoint.weights))),
    )
    seen = Seen.under(np.load(run.folder / "features.npy")[order], *head)
    return (
        seen,
        np.array(answers.labels, int)[order],
        head,
        sample_of(run.statistics),
        run.has_adapted,
    )


def views(name, method):
    """Returns the images as the run saw them, and as the source model does, if that was run."""
    adapted, *_, has_adapted = opened(name, method)
    try:
        return adapted, opened(name, "source")[0] if has_adapted else adapted
    except NotRunError:
        return adapted, None


def taught(adapted, unadapted, classes, source, seed, count, wrong=0, at_random=False):
    """Does what `label` and `teach` do. Returns the lesson, its view, and the test images."""
    rng, total = np.random.default_rng(seed), adapted.logits.shape[1]
    half, test = np.array_split(rng.permutation(len(classes)), 2)
    places = np.arange(min(count, len(half))) if at_random else choose(adapted.at(half), [], count)
    given = classes[half[places]]
    given[:wrong] = (given[:wrong] + rng.integers(1, total, wrong)) % total
    answers, view = adapted.logits[half].argmax(axis=1), adapted
    if unadapted and did_harm(
        answers[places], unadapted.logits[half[places]].argmax(axis=1), given
    ):
        view = unadapted
    labels = Labels.among(view.at(half), places, given)
    return learn(Evidence(view.at(half), answers, labels, source, total)), view, test


@cache
def trials(name, count=30, wrong=0, at_random=False, splits=SPLITS, method="auto"):
    """Returns each figure in percent, for each split."""
    _, classes, head, sample, _ = opened(name, method)
    (adapted, unadapted), rows = views(name, method), []
    for seed in range(splits):
        drawn = (seed, count, wrong, at_random)
        lesson, view, test = taught(adapted, unadapted, classes, Seen.under(sample, *head), *drawn)
        logits = lesson.change.logits(view.at(test))
        is_right, confidence = (
            logits.argmax(axis=1) == classes[test],
            softmax(logits, axis=1).max(axis=1),
        )
        before, start = (
            np.mean(x.logits[test].argmax(1) == classes[test])
            for x in (adapted, unadapted or adapted)
        )
        row = {
            "start": start,
            "before": before,
            "after": is_right.mean(),
            "confidence": confidence.mean(),
        }
        for when, stated in (("before", lesson.before), ("after", lesson.after.accuracy)):
            row[f"error {when}"] = abs(stated.value - row[when])
            row[f"holds {when}"] = stated.low <= row[when] <= stated.high
        sure = next((x for x in lesson.after.thresholds if x.confidence == 0.9), None)
        has_sure = sure and np.any(confidence >= 0.9)
        row["threshold"] = (
            sure.accuracy - is_right[confidence >= 0.9].mean() if has_sure else np.nan
        )
        rows.append(row)
    return {key: 100 * np.array([row[key] for row in rows], float) for key in rows[0]}


def gain(name, **how):
    found = trials(name, **how)
    return found["after"] - found["start"]


def old_conditions(name):
    """Returns the change of accuracy on source images that neither fit has seen."""
    if name not in FIVE:
        raise NotRunError(name)
    seen, classes, head, sample, _ = opened(name, "auto")
    changes = []
    for fold in range(5):
        if name in ("sketch", "art"):  # which have photos of their own for a test
            (old, truth, *_), own, kept = opened("clean", "auto"), head, sample
        else:  # the head is fitted again without a fifth of its images
            labels, is_out = (
                (sample @ head[0] + head[1]).argmax(axis=1),
                np.arange(len(sample)) % 5 == fold,
            )
            own, kept = fit_head(sample[~is_out], labels[~is_out], fold)[:2], sample[~is_out]
            old, truth = Seen.under(sample[is_out], *own), labels[is_out]
        shifted = Seen.under(seen.features, *own)
        lesson, *_ = taught(shifted, None, classes, Seen.under(kept, *own), fold, 30)
        answers = (x.argmax(axis=1) for x in (lesson.change.logits(old), old.logits))
        changes.append(np.subtract(*(np.mean(x == truth) for x in answers)))
    return f"{100 * np.mean(changes):+.1f}"


def model_labelled(name):
    """Returns what teaching gains if SigLIP's zero-shot answers stand in for the 30 labels."""
    seen, classes, head, sample, _ = opened(name, "auto")
    guesses, gains = opened(f"siglip-{name}", "source")[0].logits.argmax(axis=1), []
    for seed in range(SPLITS):
        lesson, _, test = taught(seen, None, guesses, Seen.under(sample, *head), seed, 30)
        answers = (x.argmax(axis=1) for x in (lesson.change.logits(seen), seen.logits))
        gains.append(100 * np.subtract(*(np.mean((x == classes)[test]) for x in answers)))
    return [f"{100 * np.mean(guesses == classes):.1f}", with_error(np.array(gains))]


def with_error(values):
    return f"{values.mean():+.1f} ± {values.std(ddof=1) / len(values) ** 0.5:.1f}"


def row_of(name, method="auto", splits=SPLITS):
    how = {"method": method, "splits": splits}
    found = {key: np.nanmean(values) for key, values in trials(name, **how).items()}
    is_against_source = views(name, method)[1] is not None
    gains = [gain(name, **how), *(gain(name, **how, **x) for x in ({"count": 10}, {"wrong": 3}))]
    return [
        f"{found['start']:.1f}" if is_against_source else "not run",
        *(f"{found[key]:.1f}" for key in ("before", "after")),
        *map(with_error, gains),
        *(
            f"{found[f'{x} {when}']:.1f}"
            for x in ("error", "holds")
            for when in ("before", "after")
        ),
        f"{found['confidence'] - found['after']:+.1f}",
        f"{found['threshold']:+.1f}",
        old_conditions(name) if name in FIVE and method == "auto" else "not run",
    ]


HEADER = ["shift", "unadapted", "the run", "taught", "gain", "gain with 10", "gain with 3 wrong"]
HEADER += ["error before", "error after", "interval holds before", "interval holds after"]
HEADER += ["confidence less accuracy", "stated less true accuracy over 0.9", "old conditions"]


def curve():
    import matplotlib.pyplot as plt

    def means(count, at_random):
        how = {"count": count, "at_random": at_random, "splits": CURVE_SPLITS}
        return [trials(name, **how)["after"].mean() for name in FIVE]

    start = [
        trials(name, count=COUNTS[0], at_random=False, splits=CURVE_SPLITS)["before"].mean()
        for name in FIVE
    ]
    lines = {
        way: np.array([start, *(means(n, way == "at random") for n in COUNTS)])
        for way in ("chosen", "at random")
    }
    rows = {
        f"{count} {way}": lambda values=values: [f"{x:.1f}" for x in (*values, values.mean())]
        for way, table in lines.items()
        for count, values in zip((0, *COUNTS), table, strict=True)
    }
    write_table("teaching-curve", ["labels", *FIVE, "mean"], rows)
    figure, panels = plt.subplots(2, 3, figsize=(9, 5), sharex=True, layout="constrained")
    for place, (panel, title) in enumerate(
        zip(panels.flat, ["mean of the five", *FIVE], strict=True)
    ):
        for (way, table), style in zip(lines.items(), ("o-", "x--"), strict=True):
            values = table[:, place - 1] if place else table.mean(axis=1)
            panel.plot((0, *COUNTS), values, style, markersize=4, label=way)
        panel.set_title(title)
        panel.grid(alpha=0.3)
    panels[0, 0].legend()
    figure.supxlabel("Labels")
    figure.supylabel("Accuracy, %")
    figure.savefig(PLOT, dpi=90)


if __name__ == "__main__":
    if sys.argv[1] == "tuning":
        print(HEADER)
        for name in TUNING:
            print(name, *row_of(name, "source", splits=6), sep=" | ", flush=True)
    elif sys.argv[1] == "model-labelled":
        rows = {name: lambda name=name: model_labelled(name) for name in ("aerial", "street")}
        write_table("teaching-model-labelled", ["shift", "SigLIP's accuracy", "gain"], rows)
    elif sys.argv[1] == "curve":
        curve()
    else:
        asked = sys.argv[2:] or REPORTED

        def row(name):
            if name not in asked:
                raise NotRunError(name)
            method = "source" if name.startswith("siglip") else "auto"
            return row_of(name, method, 10 if name.startswith(("vit", "fifty")) else SPLITS)

        write_table("teaching", HEADER, {name: lambda name=name: row(name) for name in REPORTED})
