"""Prints the figures of docs/recipe.md from what `recipe.py` has measured so far."""

from functools import partial

import numpy as np
from recipe import (
    ABLATIONS,
    CHANGES,
    CLEAN,
    FOUR,
    RATES,
    SORTED,
    STANDARD_NAMES,
    TUNING,
    best_rate,
    read_results,
    shuffled,
)

RESULTS = read_results()


def right(stream, method):
    """A longer run of the same stream begins with the shorter one."""
    head, images = stream.rsplit(" ", 1)
    for name in (stream, f"{head} 512"):
        if (name, method) in RESULTS:
            marks = np.array(list(RESULTS[name, method]["right"]), float) * 100
            return marks if " + " in stream else marks[: int(images)]
    raise KeyError(stream)


def paired(ours, theirs):
    """Rows are streams of the same photos, so the error is taken over photos."""
    gains = np.atleast_2d(np.subtract(ours, theirs)).mean(axis=0)
    return f"{gains.mean():+.1f} ± {gains.std(ddof=1) / len(gains) ** 0.5:.1f}"


def accuracy(streams, method):
    return f"{np.mean([right(stream, method) for stream in streams]):.1f}"


def gain(streams, method="fast", baseline="source"):
    return paired(*([right(x, name) for x in streams] for name in (method, baseline)))


def alarms(streams):
    scores = np.concatenate([RESULTS[stream, "fast"]["drift"] for stream in streams])
    return f"{(scores > 1).sum()} of {len(scores)}"


def by_corruption(names):
    severe = [f"{name}:5" for name in names]
    whole, first = shuffled(severe, 512), shuffled(severe, 64)
    mild = shuffled([f"{name}:1" for name in names], 128)
    at_5 = [accuracy(whole, "source"), accuracy(whole, "fast"), gain(whole), gain(first)]
    return [*at_5, alarms(whole), accuracy(mild, "source"), gain(mild), alarms(mild)]


def agreement(stream, method):
    ours, theirs = (RESULTS[stream, name]["answers"] for name in (method, "source"))
    return [f"{np.mean(np.equal(ours, theirs)):.1%}", gain([stream], method)]


def when_clean(stream):
    highest = max(RESULTS[stream, "fast"]["drift"], default="no score")
    return [*agreement(stream, "fast"), alarms([stream]), highest]


def when_sorted(stream):
    varied = RESULTS[stream, "fast"]["varied"]
    return [accuracy([stream], "source"), gain([stream]), f"{sum(varied)} of {len(varied)}"]


def after_a_change(stream):
    run, marks = RESULTS[stream, "fast"], right(stream, "fast")[128:384]
    fresh = right(stream.split(" + ")[1], "fast")
    same = np.equal(run["answers"][384:], RESULTS[CLEAN[0], "source"]["answers"][:64]).mean()
    halves = [paired(marks[half], fresh[half]) for half in (slice(128), slice(128, None))]
    return [*halves, f"{same:.1%}", np.flatnonzero(run["restarted"]).tolist()]


def each_and_mean(streams, method, baseline="source"):
    return [*(gain([x], method, baseline) for x in streams), gain(streams, method, baseline)]


def one_at_a_time(corruption):
    streams, single = shuffled([corruption], 256), "fast, one at a time"
    return [gain(streams), gain(streams, single), gain(streams, single, "fast")]


def show(title, cells, rows):
    print(f"\n{title}")
    for name in rows:
        try:
            print("|", " | ".join(map(str, [name, *cells(name)])), "|")
        except KeyError:
            print(f"| {name} | not run |")


def main() -> None:
    show(
        "Severity 5: source, fast, gain, gain on 64, alarms. Severity 1: source, gain, alarms",
        lambda name: by_corruption(STANDARD_NAMES if name == "mean" else [name]),
        [*STANDARD_NAMES, "mean"],
    )
    show("Clean: the source's answers, gain, alarms, highest score", when_clean, CLEAN)
    show("Sorted: source, gain, varied batches", when_sorted, SORTED)
    show("Gain batched, one at a time, and the difference", one_at_a_time, FOUR[:3])
    show(
        "Against a fresh start: 128 photos, the next 128; then the source's answers; restarts",
        after_a_change,
        CHANGES,
    )
    for title, streams, names in [
        ("256 photos", shuffled(FOUR, 256), ABLATIONS),
        ("512 photos", shuffled(FOUR, 512), ["without any guard"]),
        ("sorted", SORTED, ["learning from any batch"]),
    ]:
        cells = partial(each_and_mean, streams, baseline="fast")
        show(f"Against the recipe, {title}: {FOUR}, mean", cells, names)
    show(
        "Without steering: the source's answers, gain",
        lambda stream: agreement(stream, "without steering"),
        CLEAN,
    )
    show("Accuracy on the tuning streams", lambda name: [accuracy(TUNING, name)], RATES)
    three = shuffled(FOUR[:3], 512)
    show(
        f"Gain: {FOUR[:3]}, mean",
        lambda name: each_and_mean(three, best_rate() if name == "roid" else name),
        ["fast", "attent+tent", "roid"],
    )


if __name__ == "__main__":
    main()
