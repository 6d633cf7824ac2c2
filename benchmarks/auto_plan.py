"""The runs of the auto recipe's benchmark, and where each is saved."""

import re
import zlib
from itertools import product

from auto_streams import CLEAN_FRAMES, SCENES
from results import runs_folder

from attent_jax.data.corruptions.catalogue import STANDARD_NAMES

AUTO = {"recipe": "auto"}
_PACED = {"method": "zerosiam+align", "pace": "relative", "lr": 0.007}
_PACED |= {"predictor_rate": 0.03, "confidence_power": 0}
METHODS = {
    "source": {"method": "source"},
    "auto": AUTO,
    "fast": {"recipe": "fast"},
    "zerosiam": {"method": "zerosiam"},
    "spa": {"method": "spa"},
    "one at a time": AUTO | {"batch_size": 1},
    "whole": AUTO,  # what the ablations are compared with, run in their precision
    "no gradient": AUTO | {"method": "source"},
    "equal weights": AUTO | {"confidence_power": 0},
    "with attent": AUTO | {"method": "attent+zerosiam"},
    "paced": AUTO | _PACED,
    # For the verdict, which must also know a run that did harm.
    "map alone": {"method": "recolour", "recolour": "patches"},
    "cfa": {"method": "cfa", "optimizer": "adam", "lr": 0.005},
    "tent": {"method": "tent", "optimizer": "adam", "lr": 0.003},
    "hot tent": {"method": "tent", "optimizer": "adam", "lr": 0.02},
    **dict.fromkeys(["always the map", "no map", "no memory", "no own past", "no gate"], AUTO),
}

# One of each family: noise, blur, weather, digital.
FOUR = [f"{name}:5" for name in ("gaussian_noise", "defocus_blur", "fog", "pixelate")]
SEVERE, MILD = ([f"{name}:{severity}" for name in STANDARD_NAMES] for severity in (5, 1))


def shuffled(corruptions, images):
    return [f"shuffled {name} {images}" for name in corruptions]


SORTED = [f"sorted {name} 300" for name in FOUR]
SKEWED = [f"skewed-{number} {name} 256" for number, name in enumerate(FOUR)]
CAMERAS = [
    f"camera-{scene} clean {CLEAN_FRAMES} + camera-{scene} {name} 32"
    for scene, name in product(range(SCENES), FOUR)
]
VISITORS = [f"camera-{n} clean {CLEAN_FRAMES} + visitor-{n} clean 16" for n in range(SCENES)]
CLEAN = ["shuffled clean 512", "sorted clean 300", "repeated clean 256"]
MIXED, SKETCH, NIGHT = "shuffled mixed 512", "sketch clean 336", "night clean 163"
REAL = {
    "sketches": ("dinov2-pacs", SKETCH),
    "dusk": ("dinov2-street", "dusk clean 279"),
    "far": ("dinov2-aerial", "far clean 280"),
    "night": ("dinov2-trailcam", NIGHT),
}
# Sorted feeds of a model with few classes are where self-training does most harm.
REAL |= {f"{name} sorted": (m, x.replace(" ", "-sorted ", 1)) for name, (m, x) in REAL.items()}
# The same 128 photos end the first visit and begin the second.
RETURNS = [
    f"shuffled {first} 384 + shuffled {other} 64 + shuffled-256 {first} 128"
    for first, other in zip(FOUR, [*FOUR[1:], FOUR[0]], strict=True)
]
CYCLE, CYCLES = " + ".join(shuffled([*FOUR, "clean"], 500)), 8
LONG = " + ".join([CYCLE] * CYCLES)
COMPARED = [
    ("vit-s", shuffled(FOUR, 256)[0]),
    ("vit-s", SORTED[1]),
    ("dinov2-pacs", SKETCH),
]


def runs(model, streams, methods=("source", "auto")):
    return list(product([model], streams, methods))


def beside(*methods):
    return [(model, stream, method) for method in methods for model, stream in COMPARED]


# The estimate of a run's gain is fitted on these, which share no photo with any other stream.
_EXTRA = ["speckle_noise:5", "gaussian_blur:5", "spatter:5", "saturate:3"]
_TUNING = [f"shuffled-{512 + 64 * n} {name} 192" for n, name in enumerate(_EXTRA)]
_TUNING_SORTED = [f"tuning_sorted {name} 192" for name in _EXTRA[:3]]
TUNED_ON = _TUNING + _TUNING_SORTED
FITTING = (
    runs("vit-s", _TUNING + _TUNING_SORTED, ["source", "map alone", "tent", "fast"])
    + runs("vit-s", _TUNING[:2] + _TUNING_SORTED[:2], ["auto", "cfa"])
    + runs("vit-s", _TUNING[1:], ["hot tent"])
    + runs("dinov2-pacs", ["art clean 192", "art speckle_noise:5 192"], ["source", "fast", "tent"])
    + runs("dinov2-pacs", ["art clean 192"], ["map alone", "hot tent"])
)

PARTS = {
    "real": [run for model, stream in REAL.values() for run in runs(model, [stream])]
    + runs("dinov2-pacs", ["photos clean 336"]),
    "feeds": runs("vit-s", [*SORTED, *shuffled(FOUR, 256), *SKEWED, MIXED, *CLEAN]),
    "clean": runs("vit-b", CLEAN),
    "five": runs("vit-b", shuffled(["impulse_noise:5", *FOUR], 512), ["auto"]),
    "main": runs("vit-b", shuffled(SEVERE, 512), ["auto"]),
    "five source": runs("vit-b", shuffled(["impulse_noise:5", *FOUR], 512), ["source"]),
    "main source": runs("vit-b", shuffled(SEVERE, 512), ["source"]),
    "cameras": runs("vit-s", CAMERAS + VISITORS),
    "returns": runs("vit-s", RETURNS),
    "augreg2": runs("augreg2", shuffled(FOUR, 512)),
    "siglip": runs("siglip", shuffled(FOUR, 256)),
    "mild": runs("vit-s", shuffled(MILD, 128)),
    "long": [("vit-s", LONG, "auto"), ("vit-s", CYCLE, "source")],
    "single": runs("vit-s", shuffled(FOUR, 256), ["one at a time"]),
    "others": beside("fast", "zerosiam", "spa", "paced"),
    "harm": runs("vit-s", SKEWED[2:3], ["no gradient", "no map"]),
    "ablation": [
        (model, stream, method)
        for model, stream in COMPARED
        for method in ("whole", "no gradient", "no map", "equal weights", "with attent")
    ]
    + runs("dinov2-pacs", [SKETCH], ["always the map"])
    + runs("vit-s", SORTED[:1], ["always the map"])
    + runs("vit-s", CLEAN[:2], ["no gate"])
    + runs("vit-s", RETURNS[:2], ["no memory"])
    + runs("vit-s", CAMERAS, ["no own past"]),
    "weights": runs("vit-s", TUNED_ON, ["whole", "equal weights"]),
    "risky": runs("vit-s", SORTED, ["tent"])
    + runs("vit-s", [SORTED[0], SKEWED[1], SKEWED[3]], ["cfa"])
    + runs("vit-s", shuffled(FOUR[2:], 256), ["hot tent"])
    + runs("vit-s", [*SKEWED[:2], SORTED[2]], ["map alone"])
    + runs("dinov2-pacs", [SKETCH], ["map alone", "hot tent", "tent"])
    + runs("dinov2-trailcam", [NIGHT], ["map alone", "hot tent", "fast"]),
    "others clean": runs("augreg2", CLEAN) + runs("siglip", CLEAN),
    "mild vit-b": runs("vit-b", shuffled(MILD, 128)),
}


def file_of(model, stream, method):
    name = stream if len(stream) < 100 else f"{stream[:40]} {zlib.crc32(stream.encode()):08x}"
    return runs_folder() / (re.sub(r"[^\w-]+", "_", f"{model} {name} {method}") + ".npz")
