"""Updates the tables `results/fast_*.csv` from the runs that `recipe.py` has saved."""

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
from results import NotRunError, write_table


class Runs(dict):
    def __missing__(self, key):
        raise NotRunError(key)


RESULTS = Runs(read_results())


def right(stream, method):
    """A longer run of the same stream begins with the shorter one."""
    head, images = stream.rsplit(" ", 1)
    for name in (stream, f"{head} 512"):
        if (name, method) in RESULTS:
            marks = np.array(list(RESULTS[name, method]["right"]), float) * 100
            return marks if " + " in stream else marks[: int(images)]
    raise NotRunError(stream)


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


def show(name, header, cells, rows):
    write_table(f"fast_{name}", header.split(", "), {row: partial(cells, row) for row in rows})


def beside_others(name):
    if name == "roid":
        for rate in RATES:  # the best is chosen among all of them
            accuracy(TUNING, rate)
    return each_and_mean(shuffled(FOUR[:3], 512), best_rate() if name == "roid" else name)


def main() -> None:
    show(
        "corruptions",
        "corruption, source, fast, gain, gain on the first 64, shifted batches, "
        "source at severity 1, gain at severity 1, shifted batches at severity 1",
        lambda name: by_corruption(STANDARD_NAMES if name == "mean" else [name]),
        [*STANDARD_NAMES, "mean"],
    )
    show("clean", "stream, same answers, gain, shifted batches, highest score", when_clean, CLEAN)
    show("sorted", "stream, source, gain, varied batches", when_sorted, SORTED)
    show("single", "corruption, batched, one at a time, difference", one_at_a_time, FOUR[:3])
    against_fresh = "first 128 against a fresh start, next 128, same answers when clean"
    show("changes", f"stream, {against_fresh}, restarts", after_a_change, CHANGES)
    for name, streams, variants in [
        ("ablation", shuffled(FOUR, 256), ABLATIONS),
        ("unguarded", shuffled(FOUR, 512), ["without any guard"]),
        ("unvaried", SORTED, ["learning from any batch"]),
    ]:
        cells = partial(each_and_mean, streams, baseline="fast")
        show(name, f"change from the recipe, {', '.join(streams)}, mean", cells, variants)
    unsteered = partial(agreement, method="without steering")
    show("unsteered", "stream, same answers, gain", unsteered, CLEAN)
    show("roid_rates", "method, accuracy in tuning", lambda x: [accuracy(TUNING, x)], RATES)
    others = ["fast", "attent+tent", "roid"]
    show("others", f"gain of, {', '.join(FOUR[:3])}, mean", beside_others, others)


if __name__ == "__main__":
    main()
