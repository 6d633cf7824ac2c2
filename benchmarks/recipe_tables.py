"""Prints the tables of docs/recipe.md from what `recipe.py` has measured so far."""

import numpy as np
from recipe import ABLATIONS, CHANGES, CLEAN, FOUR, RATES, STANDARD_NAMES, read_results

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


def against(streams, method="fast", baseline="source"):
    ours, theirs = ([right(x, name) for x in streams] for name in (method, baseline))
    return f"{np.mean(theirs):.1f} | {np.mean(ours):.1f} | {paired(ours, theirs)}"


def agreement(stream):
    ours, theirs = (RESULTS[stream, name]["answers"] for name in ("fast", "source"))
    return f"{np.mean(np.equal(ours, theirs)):.1%} the same"


def alarms(stream):
    scores = np.array(RESULTS[stream, "fast"]["drift"])
    if not len(scores):
        return "no score"
    return f"{(scores > 1).sum()} of {len(scores)} | {np.median(scores):.2f} | {scores.max():.2f}"


def after_a_change(stream):
    second, answers = stream.split(" + ")[1], RESULTS[stream, "fast"]["answers"]
    late, fresh = right(stream, "fast")[256:384], right(second, "fast")[128:]
    same = np.equal(answers[384:], RESULTS[CLEAN[0], "source"]["answers"][:64]).mean()
    return f"{paired(late, fresh)} against a fresh start; then {same:.1%} of the source's"


def show(title, measure, *arguments):
    try:
        print(f"| {title} | {measure(*arguments)} |")
    except KeyError:
        print(f"| {title} | not run |")


def main() -> None:
    for severity, images in ((5, 64), (5, 512), (1, 128)):
        print(f"\nSeverity {severity}, {images} photos: source, fast and the gain; alarms")
        streams = [f"shuffled {name}:{severity} {images}" for name in STANDARD_NAMES]
        for name, stream in zip(STANDARD_NAMES, streams, strict=True):
            show(name, lambda x: f"{against([x])} | {alarms(x)}", stream)
        show("mean", against, streams)
    print("\nClean: agreement; alarms, and the median and highest score")
    for stream in CLEAN:
        show(stream, lambda x: f"{agreement(x)} | {alarms(x)}", stream)
    print("\nHarder streams")
    for name in FOUR:
        show(f"sorted, {name}", against, [f"sorted {name} 300"])
    for stream in CHANGES:
        show(stream, after_a_change, stream)
    for method in ("fast", "fast, one at a time"):
        for name in FOUR[:3]:
            show(f"{method}, {name}", against, [f"shuffled {name} 256"], method)
    print("\nOther methods")
    for method in ("fast", "attent+tent", *RATES):
        for name in FOUR[:3]:
            show(f"{method}, {name}", against, [f"shuffled {name} 512"], method)
    print("\nAblation: the whole recipe, the part's, and the difference")
    for method in ABLATIONS:
        show(method, against, [f"shuffled {name} 256" for name in FOUR], method, "fast")


if __name__ == "__main__":
    main()
