"""Updates the tables `results/auto_*.csv` from the runs that `auto.py` has saved."""

from functools import partial

import auto_plan as plan
import numpy as np
from auto_streams import CLEAN_FRAMES
from results import NotRunError, if_run, write_table

from attent_jax.core.choices import MapChoice, WeightsChoice
from attent_jax.core.recipes import RECIPES


def saved(model, stream, method):
    if not (file := plan.file_of(model, stream, method)).exists():
        raise NotRunError(file)
    return np.load(file)


def answers(model, stream, method):
    return saved(model, stream, method)["classes"][:, 0]


def right(model, stream, method):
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


def at_rest(model, stream, method="auto"):
    """At rest, the source model answers."""
    adapting = saved(model, stream, method)["steps"]["adapting"]
    return f"{np.sum(adapting == 0)} of {len(adapting)}"


def answers_kept(model, stream, method="auto"):
    is_kept = answers(model, stream, method) == answers(model, stream, "source")
    return f"{100 * is_kept.mean():.1f} %"


def one_stream(model, stream):
    steps = saved(model, stream, "auto")["steps"]
    recolours = steps["map_choice"] != MapChoice.NONE
    rests = ~recolours & (steps["weights_choice"] == WeightsChoice.SOURCE)
    counts = [f"{chosen.sum()} of {len(steps)}" for chosen in (rests, recolours)]
    runs = (model, [stream])
    return [accuracy(*runs), gain(*runs), accuracy(*runs, "auto"), *counts]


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
    """The 32 photos after the return, less the same ones in the first visit."""
    first = [right("vit-s", x, "auto")[128:160] for x in streams]
    return signed(np.array([right("vit-s", x, method)[192:] for x in streams]) - first)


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


def harm(streams):
    """Lists each single stream that lost two standard errors, among those that have been run."""
    found = {run: if_run(changes, run[0], [run[1]]) for run in streams}
    made = {run: each[0] for run, each in found.items() if len(each)}
    harmed = [
        f"{model}, {stream}: {signed(each)}"
        for (model, stream), each in made.items()
        if each.mean() < -2 * each.std(ddof=1) / len(each) ** 0.5
    ]
    return "; ".join([f"{len(harmed)} of {len(made)}", *harmed])


def real_shifts():
    each = [changes(model, [x])[0] for model, x in plan.REAL.values() if "sorted" not in x]
    error = np.linalg.norm([x.std(ddof=1) / len(x) ** 0.5 for x in each]) / len(each)
    return f"{np.mean([x.mean() for x in each]):+.1f} ± {error:.1f}"


def gain_at_512(model, streams):
    """Estimates the gain on twice as many photos, from a model that no longer changes.

    The photos after the last step stand for those that were not run. A stream that was noticed late
    is still learning on some of them, which makes the estimate lower.
    """
    each, learnt = changes(model, streams).mean(axis=0), RECIPES["auto"].defaults["learn_for"]
    parts, shares = np.split(each, [learnt]), np.array([learnt, 512 - learnt]) / 512
    error = np.linalg.norm(shares * [x.std(ddof=1) / len(x) ** 0.5 for x in parts])
    return f"{shares @ [x.mean() for x in parts]:+.1f} ± {error:.1f}"


def row(*figures):
    """Each figure is a function and its arguments."""
    return lambda: [if_run(*figure) for figure in figures]


def main():
    four = plan.shuffled(plan.FOUR, 256)
    groups = [
        ("vit-b", "severe", plan.shuffled(plan.SEVERE, 256)),
        ("vit-b", "severe and longer", plan.shuffled(plan.SEVERE, 512)),
        ("augreg2", "four", four),
        ("siglip", "four", four),
        ("vit-s", "four", four),
        ("vit-s", "sorted", plan.SORTED),
        ("vit-s", "skewed", plan.SKEWED),
        ("vit-s", "skewed and seen", plan.SKEWED_SEEN),
        ("vit-s", "mixed", [plan.MIXED]),
        ("vit-s", "mild", plan.shuffled(plan.MILD, 128)),
        *((model, name, [stream]) for name, (model, stream) in plan.REAL.items()),
    ]
    means = {f"{m}, {name}": row((accuracy, m, x), (gain, m, x)) for m, name, x in groups}
    write_table("auto_gains", ("streams", "source", "gain"), means)
    each = {f"{m}, {x}": partial(one_stream, m, x) for m, _, streams in groups for x in streams}
    write_table("auto_streams", ("stream", "source", "gain", "auto", "at rest", "recoloured"), each)
    clean = {m: row(*((at_rest, m, x) for x in plan.CLEAN)) for m in plan.CLEAN_MODELS}
    write_table("auto_clean", ("batches at rest", *plan.CLEAN), clean)

    figures = {
        "harmed streams": (harm, [(m, x) for m, _, streams in groups for x in streams]),
        **{
            f"{m}, estimated for 512 photos": (gain_at_512, m, x)
            for m, _, x in groups[:1] + groups[2:4]
        },
        "the four real shifts": (real_shifts,),
        **{
            f"{m}, answers kept on sorted clean photos": (answers_kept, m, plan.CLEAN[1])
            for m in plan.CLEAN_MODELS
        },
        "the same for vit-s with no gate": (answers_kept, "vit-s", plan.CLEAN[1], "no gate"),
        "batches at rest on clean PACS photos": (at_rest, "dinov2-pacs", plan.CLEAN_PACS),
        "rare images of the skewed streams": (rare_images,),
        "cameras, answers won back": (won_back, plan.CAMERAS),
        **{
            f"cameras, won back under {x}": (won_back, plan.CAMERAS[n::4])
            for n, x in enumerate(plan.FOUR)
        },
        "cameras, won back with no own past": (won_back, plan.CAMERAS, "no own past"),
        "cameras, gain": (by_scene, plan.CAMERAS),
        f"cameras harmed, of {len(plan.CAMERAS)}": (worse_cameras,),
        "visitors, gain": (by_scene, plan.VISITORS),
        "a return, against the first visit": (after_return, plan.RETURNS),
        "a return with no memory": (after_return, plan.RETURNS, "no memory"),
        "the long stream": (cycles,),
        "one image at a time": (gain, "vit-s", four, "one at a time"),
    }
    write_table("auto_feeds", ("figure", "value"), {name: row(x) for name, x in figures.items()})

    rivals = {x: row(*((gain, m, [s], x) for m, s in plan.COMPARED)) for x in plan.RIVALS}
    write_table("auto_others", ("gain of", *(f"{m}, {x}" for m, x in plan.COMPARED)), rivals)
    ablations = {
        f"{name}: {m}, {x}": row((gain, m, [x], name, "auto"))
        for name, (m, x) in plan.ABLATIONS.items()
    }
    write_table("auto_ablation", ("variant and stream", "change from auto"), ablations)


if __name__ == "__main__":
    main()
