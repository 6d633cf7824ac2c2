"""The runs of the auto recipe's benchmark, and where each is saved."""

import re
import zlib
from itertools import product

from auto_streams import CLEAN_FRAMES, SCENES
from results import runs_folder

from attent_jax.data.corruptions.catalogue import STANDARD_NAMES

AUTO = {"recipe": "auto"}
METHODS = {
    "source": {"method": "source"},
    "auto": AUTO,
    "fast": {"recipe": "fast"},
    "zerosiam": {"method": "zerosiam"},
    "spa": {"method": "spa"},
    "one at a time": AUTO | {"batch_size": 1},
    "no gradient": AUTO | {"method": "source"},
    "no align": AUTO | {"method": "zerosiam"},
    "even pace": AUTO | {"pace": "even"},
    # For the verdict, which must also know a run that did harm.
    "map alone": {"method": "recolour", "recolour": "patches"},
    "cfa": {"method": "cfa", "optimizer": "adam", "lr": 0.005},
    "tent": {"method": "tent", "optimizer": "adam", "lr": 0.003},
    "hot tent": {"method": "tent", "optimizer": "adam", "lr": 0.02},
    **dict.fromkeys(["always the map", "no map", "full sharpening", "no prior"], AUTO),
    **dict.fromkeys(["no common look", "no memory", "no own past", "no gate"], AUTO),
}

# One of each family: noise, blur, weather, digital.
FOUR = [f"{name}:5" for name in ("gaussian_noise", "defocus_blur", "fog", "pixelate")]
SEVERE, MILD = ([f"{name}:{severity}" for name in STANDARD_NAMES] for severity in (5, 1))


def shuffled(corruptions, images):
    return [f"shuffled {name} {images}" for name in corruptions]


SORTED = [f"sorted {name} 300" for name in FOUR]
SKEWED = [f"skewed-{number} {name} 256" for number, name in zip((4, 5, 0, 1), FOUR, strict=True)]
# The limit of a batch's variety was tuned on the second of these pairs, so they test it less.
SKEWED_SEEN = [f"skewed-{number} {name} 256" for number, name in enumerate(FOUR)]
CAMERAS = [
    f"camera-{scene} clean {CLEAN_FRAMES} + camera-{scene} {name} 32"
    for scene, name in product(SCENES, FOUR)
]
VISITORS = [f"camera-{n} clean {CLEAN_FRAMES} + visitor-{n} clean 16" for n in SCENES]
CLEAN = ["shuffled clean 256", "sorted clean 300", "repeated clean 64"]
CLEAN_MODELS, CLEAN_PACS = ("vit-b", "vit-s", "augreg2", "siglip"), "photos clean 336"
MIXED, SKETCH, NIGHT = "shuffled mixed 512", "sketch clean 336", "night clean 163"
REAL = {
    "sketches": ("dinov2-pacs", SKETCH),
    "dusk": ("dinov2-street", "dusk clean 279"),
    "far": ("dinov2-aerial", "far clean 280"),
    "night": ("dinov2-trailcam", NIGHT),
}
# Sorted feeds of a model with few classes are where self-training does most harm.
REAL |= {f"{name} sorted": (m, x.replace(" ", "-sorted ", 1)) for name, (m, x) in REAL.items()}
# The same 32 photos end the first visit and begin the second.
RETURNS = [
    f"shuffled {first} 160 + shuffled {other} 32 + shuffled-128 {first} 32"
    for first, other in zip(FOUR, [*FOUR[1:], FOUR[0]], strict=True)
]
CYCLE, CYCLES = " + ".join(shuffled([*FOUR, "clean"], 500)), 8
LONG = " + ".join([CYCLE] * CYCLES)
RIVALS = ("fast", "zerosiam", "spa")
COMPARED = [
    ("vit-s", shuffled(FOUR, 256)[0]),
    ("vit-s", SORTED[1]),
    ("dinov2-pacs", SKETCH),
]
# Each part is taken out on a stream of the kind that it is there for.
ABLATIONS = {
    "no gradient": ("vit-s", SORTED[1]),
    "no align": ("vit-s", shuffled(FOUR, 256)[0]),
    "even pace": REAL["dusk sorted"],
    "no map": ("vit-s", SKEWED[1]),
    "no prior": ("vit-s", SORTED[1]),
    "full sharpening": ("vit-b", shuffled(FOUR, 256)[1]),
    "always the map": REAL["sketches"],
    "no common look": ("vit-b", shuffled(["elastic_transform:5"], 256)[0]),
    "no gate": ("vit-s", CLEAN[1]),
}


def runs(model, streams, methods=("source", "auto")):
    return list(product([model], streams, methods))


# The estimate of a run's gain is fitted on these, which share no photo with any other stream.
_EXTRA = ["speckle_noise:5", "gaussian_blur:5", "spatter:5", "saturate:3"]
_TUNING = [f"shuffled-{512 + 64 * n} {name} 192" for n, name in enumerate(_EXTRA)]
_TUNING_SORTED = [f"tuning_sorted {name} 192" for name in _EXTRA[:3]]
FITTING = (
    runs("vit-s", _TUNING + _TUNING_SORTED, ["source", "map alone", "tent", "fast"])
    + runs("vit-s", _TUNING[:2] + _TUNING_SORTED[:2], ["auto", "cfa"])
    + runs("vit-s", _TUNING[1:], ["hot tent"])
    + runs("dinov2-pacs", ["art clean 192", "art speckle_noise:5 192"], ["source", "fast", "tent"])
    + runs("dinov2-pacs", ["art clean 192"], ["map alone", "hot tent"])
)

PARTS = {
    "real": [run for model, stream in REAL.values() for run in runs(model, [stream])],
    "feeds": runs("vit-s", [*SKEWED, *SKEWED_SEEN, *SORTED, MIXED]),
    "main": runs("vit-b", shuffled(SEVERE, 256)),
    "augreg2": runs("augreg2", shuffled(FOUR, 256)),
    "siglip": runs("siglip", shuffled(FOUR, 256)),
    "shuffled": runs("vit-s", shuffled(FOUR, 256)),
    **{
        f"clean {model}": runs(model, CLEAN, ["auto"]) + runs(model, CLEAN[1:2], ["source"])
        for model in CLEAN_MODELS
    },
    "clean pacs": runs("dinov2-pacs", [CLEAN_PACS], ["auto"]),
    **{name: runs(model, [x], ["auto", name]) for name, (model, x) in ABLATIONS.items()},
    "cameras": runs("vit-s", CAMERAS + VISITORS),
    "no own past": runs("vit-s", CAMERAS, ["no own past"]),
    "returns": runs("vit-s", RETURNS, ["auto", "no memory"]),
    "longer": runs("vit-b", shuffled(SEVERE, 512)),
    "mild": runs("vit-s", shuffled(MILD, 128)),
    "long": [("vit-s", LONG, "auto"), ("vit-s", CYCLE, "source")],
    "single": runs("vit-s", shuffled(FOUR, 256), ["one at a time"]),
    "others": [(model, stream, method) for method in RIVALS for model, stream in COMPARED],
    "risky": runs("vit-s", SORTED, ["tent"])
    + runs("vit-s", [SORTED[0], *SKEWED_SEEN[1::2]], ["cfa"])
    + runs("vit-s", shuffled(FOUR[2:], 256), ["hot tent"])
    + runs("vit-s", [*SKEWED_SEEN[:2], SORTED[2]], ["map alone"])
    + runs("dinov2-pacs", [SKETCH], ["map alone", "hot tent", "tent"])
    + runs("dinov2-trailcam", [NIGHT], ["map alone", "hot tent", "fast"]),
}


def file_of(model, stream, method):
    name = stream if len(stream) < 100 else f"{stream[:40]} {zlib.crc32(stream.encode()):08x}"
    return runs_folder() / (re.sub(r"[^\w-]+", "_", f"{model} {name} {method}") + ".npz")
