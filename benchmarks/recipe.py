"""Measures the fast recipe. Each run is saved as it ends, in the folder that `results.py` names.

    python benchmarks/recipe.py --photos VAL --classes IMAGENETTE [PART ...]
    python benchmarks/recipe_tables.py

VAL is 1,300 labelled ImageNet photos. After shuffling, the first 512 are reported on, and the
others are for tuning. IMAGENETTE is ten class folders, of which the first four are for tuning.
"""

import argparse
import json
from dataclasses import replace

import numpy as np
from results import runs_folder

from attent_jax.assembly.images import open_images
from attent_jax.assembly.models import open_model
from attent_jax.assembly.placement import place_model
from attent_jax.assembly.statistics import fitting_statistics, needed_arrays
from attent_jax.commands.runs import conditions
from attent_jax.core.contracts import Frozen
from attent_jax.core.flags import group_at
from attent_jax.core.resize import PAPER_RESIZE
from attent_jax.core.settings import (
    ComputeSettings,
    DataSettings,
    MethodSettings,
    ModelSettings,
    checked_keywords,
)
from attent_jax.data.batches import load_batches
from attent_jax.data.corruptions.catalogue import STANDARD_NAMES, parse_corruption
from attent_jax.data.labels.matching import match_labels
from attent_jax.engine.device_groups import all_devices
from attent_jax.engine.loop import Engine
from attent_jax.methods.choice import choose_method

RESULTS = runs_folder() / "recipe.jsonl"
FAST = {"recipe": "fast"}
ABLATIONS = {
    "without the token map": FAST | {"recolour": "patches"},
    "without recolouring": FAST | {"method": "attent+shot-im+cfa"},
    "without Attent": FAST | {"method": "recolour+shot-im+cfa"},
    "without SHOT-IM": FAST | {"method": "recolour+attent+cfa"},
    "without CFA": FAST | {"method": "recolour+attent+shot-im"},
    "with SGD at 0.04 for Adam": FAST | {"optimizer": "sgd", "lr": 0.04},
    "without any gradient": FAST | {"method": "recolour"},
}
UNGUARDED = {"drift": "off", "learn_from": "any", "learn_for": 0, "on_collapse": "ignore"}
GUARDS = {
    "without any guard": FAST | UNGUARDED,
    "without steering": FAST | {"drift": "off"},
    "learning from any batch": FAST | {"learn_from": "any"},
}
RATES = {
    f"roid at {lr}": {"method": "roid", "lr": lr} for lr in (0.00025, 0.0005, 0.001, 0.004, 0.016)
}
METHODS = {
    "source": {"method": "source", "batch_size": 16},
    "fast": FAST,
    "fast, one at a time": FAST | {"batch_size": 1},
    "attent+tent": {"method": "attent+tent"},
    **{name: settings | {"batch_size": 16} for name, settings in RATES.items()},
    **ABLATIONS,
    **GUARDS,
}
# One of each family: noise, blur, weather, digital.
FOUR = [f"{name}:5" for name in ("gaussian_noise", "defocus_blur", "fog", "pixelate")]
TUNING = ["tuning gaussian_blur:5 160", "tuning speckle_noise:5 160"]
CHANGES = [
    f"shuffled {FOUR[0]} 128 + shuffled {FOUR[1]} 256 + shuffled clean 64",
    f"shuffled {FOUR[3]} 128 + shuffled {FOUR[2]} 256 + shuffled clean 64",
]
SORTED = [f"sorted {name} 300" for name in FOUR]
CLEAN = ["shuffled clean 512", "sorted clean 300", "repeated clean 128"]


def read_results() -> dict[tuple[str, str], dict]:
    lines = RESULTS.read_text().splitlines() if RESULTS.exists() else []
    return {(row["stream"], row["method"]): row for row in map(json.loads, lines)}


def best_rate() -> str:
    results = read_results()
    return max(RATES, key=lambda name: sum(results[x, name]["right"].count("1") for x in TUNING))


def shuffled(corruptions, images):
    return [f"shuffled {name} {images}" for name in corruptions]


def parts():
    """Each part's streams and methods, as functions, so that one may read another's result."""
    severe, mild = ([f"{name}:{n}" for name in STANDARD_NAMES] for n in (5, 1))
    both = ["source", "fast"]
    return {
        "clean": lambda: (CLEAN, both),
        "main": lambda: (shuffled(severe, 512), both),
        "sorted": lambda: (SORTED, both),
        "mild": lambda: (shuffled(mild, 128), both),
        "change": lambda: (CHANGES, ["fast"]),
        "single": lambda: (shuffled(FOUR[:3], 256), ["fast, one at a time"]),
        "tune": lambda: (TUNING, list(RATES)),
        "others": lambda: (shuffled(FOUR[:3], 512), ["attent+tent", best_rate()]),
        "ablation": lambda: (shuffled(FOUR, 256), list(ABLATIONS)),
        "unguarded": lambda: (shuffled(FOUR, 512), ["without any guard"]),
        "unsteered": lambda: (CLEAN, ["without steering"]),
        "unvaried": lambda: (SORTED, ["learning from any batch"]),
    }


def segment_of(text, options):
    """From "KIND CORRUPTION IMAGES"."""
    kind, corruption, images = text.split()
    applied = [] if corruption == "clean" else [parse_corruption(corruption)]
    data, preprocess = (options.classes, "none") if kind == "sorted" else (options.photos, "paper")
    opened = open_images(data, DataSettings(preprocess=preprocess), applied, options.frost)
    [segment] = opened.segments(224, PAPER_RESIZE)
    order = segment.order
    if kind == "sorted":
        labels = np.array([segment.dataset.record(int(index)).label for index in order])
        order = np.concatenate([order[labels == label] for label in range(4, 10)])
    order = {"tuning": order[512:], "repeated": np.repeat(order, 32)}.get(kind, order)
    return replace(segment, order=order[: int(images)], reset=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", required=True)
    parser.add_argument("--classes", required=True)
    parser.add_argument("--frost")
    parser.add_argument("--precision", default="bfloat16")
    parser.add_argument("--only", default="", help="the streams whose name holds this")
    parser.add_argument("parts", nargs="*", default=list(parts()), help=", ".join(parts()))
    options = parser.parse_args()
    RESULTS.parent.mkdir(exist_ok=True, parents=True)
    checkpoint, group, engines = open_model(ModelSettings()), all_devices(), {}

    def run(stream, name):
        segments = [segment_of(text, options) for text in stream.split(" + ")]
        values = checked_keywords(METHODS[name], MethodSettings, ComputeSettings)
        compute = group_at(values, ComputeSettings, precision=options.precision)
        size = compute.batch_size
        choice = choose_method(group_at(values, MethodSettings), conditions(size, 0, "reset"))
        plan = place_model(checkpoint.config, segments, group, compute, method=choice.settings)
        method = choice.build(plan.model)
        engine = engines.setdefault(name, Engine(method.step, group, size))
        arrays = needed_arrays(fitting_statistics(checkpoint), choice.statistics)
        frozen = engine.replicate(Frozen(checkpoint.weights, arrays))
        state = engine.initial_state(method.init, frozen)
        to_class = match_labels(segments[0].dataset, checkpoint.class_names, 1000)
        answers, labels, metrics = [], [], []
        for step in engine.run(frozen, state, state, load_batches(segments, size)):
            answers += step.predictions.tolist()
            labels += map(to_class, step.labels)
            metrics.append(step.metrics)
        row = {"stream": stream, "method": name, "precision": options.precision}
        row["right"] = "".join(str(int(a == b)) for a, b in zip(answers, labels, strict=True))
        if "clean" in stream:
            row["answers"] = answers
        for metric in {"drift", "adapting", "restarted", "varied", "collapsed"} & metrics[0].keys():
            found = [float(step[metric]) for step in metrics]
            row[metric] = [round(x, 2) if metric == "drift" else int(x) for x in found if x == x]
        return row

    for part in options.parts:
        streams, names = parts()[part]()
        for stream in streams:
            for name in names:
                saved = read_results().get((stream, name), {})
                if options.only in stream and saved.get("precision") != options.precision:
                    row = run(stream, name)
                    with RESULTS.open("a") as file:
                        print(json.dumps(row, separators=(",", ":")), file=file)
                    print(stream, name, row["right"].count("1"), "right", flush=True)


if __name__ == "__main__":
    main()
