"""Prints the tables of docs/auto.md from the saved runs. What has not been run is a dash."""

import contextlib

import auto_plan as plan
import numpy as np
from auto_streams import CLEAN_FRAMES
from recipe import read_results

DASH = "—"


def saved(model, stream, method):
    return np.load(plan.file_of(model, stream, method))


def answers(model, stream, method):
    return saved(model, stream, method)["classes"][:, 0]


def right(model, stream, method):
    # The fast recipe's benchmark has the default model's unadapted answers to the same images.
    if (model, method) == ("vit-b", "source") and not plan.file_of(model, stream, method).exists():
        return 100.0 * np.array([*read_results()[stream, "source"]["right"]], int)
    return 100.0 * (answers(model, stream, method) == saved(model, stream, method)["labels"])


def signed(differences):
    """The mean and its standard error. Rows are of the same photos, and are averaged first."""
    each = np.atleast_2d(differences).mean(axis=0)
    error = each.std(ddof=1) / len(each) ** 0.5
    return f"{each.mean():+.1f} ± {error:.1f}".replace("-", "−") if error else "0"


def changes(model, streams, method="auto", over="source"):
    return np.array([right(model, x, method) - right(model, x, over) for x in streams])


def gain(*runs):
    return signed(changes(*runs))


def accuracy(model, streams, method="source"):
    return f"{np.mean([right(model, x, method) for x in streams]):.1f}"


def agreement(model, stream, method="auto"):
    return (
        f"{100 * np.mean(answers(model, stream, method) == answers(model, stream, 'source')):.1f}"
    )


def steps_that(model, stream, word):
    chosen = saved(model, stream, "auto")["steps"]["choice"]
    return f"{np.sum(chosen == 0 if word == 'source' else chosen >= 3)} of {len(chosen)}"


def won_back(streams, method="auto"):
    """Net, as a share of the answers that a scene had when clean and lost to the corruption."""
    lost, back = [], []
    for stream in streams:
        source = answers("vit-s", stream, "source")
        clean = np.bincount(source[:CLEAN_FRAMES]).argmax()
        before, after = (
            x[CLEAN_FRAMES:] == clean for x in (source, answers("vit-s", stream, method))
        )
        lost.append((~before).sum())
        back.append(after.sum() - before.sum())
    share = sum(back) / sum(lost)
    error = np.linalg.norm(np.array(back) - share * np.array(lost)) / sum(lost)
    return f"{100 * share:.0f} ± {100 * error:.0f} % of {sum(lost)}"


def by_scene(streams):
    return signed([changes("vit-s", [x])[0, CLEAN_FRAMES:].mean() for x in streams])


def worse_cameras():
    each = [changes("vit-s", [x])[0, CLEAN_FRAMES:] for x in plan.CAMERAS]
    return str(sum(x.mean() < -2 * x.std(ddof=1) / len(x) ** 0.5 for x in each))


def after_return(streams, method="auto"):
    """The first 32 photos after the return, less the same ones in the first visit."""
    first = [right("vit-s", x, "auto")[256:288] for x in streams]
    return signed(np.array([right("vit-s", x, method)[448:480] for x in streams]) - first)


def rare_images():
    found = []
    for stream in plan.SKEWED:
        labels = saved("vit-s", stream, "source")["labels"]
        found += changes("vit-s", [stream])[0, labels != np.bincount(labels).argmax()].tolist()
    return signed(found)


def cycles():
    each = right("vit-s", plan.LONG, "auto").reshape(plan.CYCLES, 5, -1)
    memory = np.array_split(saved("vit-s", plan.LONG, "auto")["steps"]["megabytes"], plan.CYCLES)
    source = right("vit-s", plan.CYCLE, "source").mean()
    return (
        f"source {source:.1f}, first cycle {each[0].mean():.1f}, last {each[-1].mean():.1f} "
        f"({signed(each[-1] - each[0])}); MB by cycle {[int(x.max()) for x in memory]}"
    )


def cell(function, *arguments):
    with contextlib.suppress(FileNotFoundError, KeyError):
        return function(*arguments)
    return DASH


def table(header, rows):
    for row in ([*header], None, *rows):
        print("|---" * len(header) + "|" if row is None else f"| {' | '.join(row)} |")
    print()


def harm():
    """Lists each single stream that lost two standard errors."""
    runs = {run[:2] for part in plan.PARTS.values() for run in part if "camera" not in run[1]}
    count, harmed = 0, []
    for model, stream in sorted(runs):
        with contextlib.suppress(FileNotFoundError, KeyError):
            [each] = changes(model, [stream])
            count += 1
            if each.mean() < -2 * each.std(ddof=1) / len(each) ** 0.5:
                harmed.append(f"{model}, {stream}: {signed(each)}")
    print(f"Harm in {len(harmed)} of {count} streams", *harmed, "", sep="\n")


def main():
    four, short = plan.shuffled(plan.FOUR, 512), plan.shuffled(plan.FOUR, 256)
    severe, mild = plan.shuffled(plan.SEVERE, 512), plan.shuffled(plan.MILD, 128)
    groups = [
        ("vit-b", "severe", severe),
        ("vit-b", "four", four),
        ("vit-b", "mild", mild),
        ("augreg2", "four", four),
        ("siglip", "four", short),
        ("vit-s", "four", short),
        ("vit-s", "sorted", plan.SORTED),
        ("vit-s", "skewed", plan.SKEWED),
        ("vit-s", "mixed", [plan.MIXED]),
        ("vit-s", "mild", mild),
        ("dinov2-pacs", "sketches", [plan.SKETCH]),
        ("dinov2-trailcam", "night", [plan.NIGHT]),
    ]
    rows = [(m, name, cell(accuracy, m, x), cell(gain, m, x)) for m, name, x in groups]
    table(("Model", "Streams", "`source`", "Gain"), rows)
    rows = [
        (
            m,
            x,
            cell(accuracy, m, [x]),
            cell(gain, m, [x]),
            cell(accuracy, m, [x], "auto"),
            *(cell(steps_that, m, x, word) for word in ("source", "recolour")),
        )
        for m, _, streams in groups
        for x in streams
        if plan.file_of(m, x, "auto").exists()
    ]
    table(("Model", "Stream", "`source`", "Gain", "`auto`", "At rest", "Recoloured"), rows)
    harm()

    models = ("vit-b", "vit-s", "augreg2", "siglip")
    table(
        ("Model", *plan.CLEAN), [(m, *(cell(agreement, m, x) for x in plan.CLEAN)) for m in models]
    )
    print("Clean PACS photos:", cell(agreement, "dinov2-pacs", "photos clean 336"))
    print("No gate:", *(cell(agreement, "vit-s", x, "no gate") for x in plan.CLEAN[:2]))
    print("Rare images of the skewed streams:", cell(rare_images))
    print("Cameras:", cell(won_back, plan.CAMERAS), cell(by_scene, plan.CAMERAS))
    print(f"Harmed, of {len(plan.CAMERAS)}:", cell(worse_cameras))
    print("By corruption:", [cell(won_back, plan.CAMERAS[n::4]) for n in range(4)])
    print("Without own past:", cell(won_back, plan.CAMERAS, "no own past"))
    print("Visitors:", cell(by_scene, plan.VISITORS))
    print("Returns:", cell(after_return, plan.RETURNS))
    print("Of two, with and without memory:", end=" ")
    print(*(cell(after_return, plan.RETURNS[:2], x) for x in ("auto", "no memory")))
    print("Sorted noise, always the map:", cell(gain, "vit-s", plan.SORTED[:1], "always the map"))
    for name in ("no gradient", "no map"):
        print(f"Skewed fog, {name}:", cell(gain, "vit-s", plan.SKEWED[2:3], name))
    print("Equal weights:", cell(gain, "vit-s", plan.TUNED_ON, "equal weights", "whole"))
    print("Long:", cell(cycles))
    print("One at a time:", cell(gain, "vit-s", short, "one at a time"), "\n")

    header = ("", *(stream for _, stream in plan.COMPARED))
    rivals = ("auto", "fast", "zerosiam", "spa")
    table(header, [(x, *(cell(gain, m, [s], x) for m, s in plan.COMPARED)) for x in rivals])
    parts = ("no gradient", "equal weights", "with attent", "no map", "always the map")
    table(header, [("whole", *(cell(gain, m, [s], "whole") for m, s in plan.COMPARED))])
    table(header, [(x, *(cell(gain, m, [s], x, "whole") for m, s in plan.COMPARED)) for x in parts])


if __name__ == "__main__":
    main()
