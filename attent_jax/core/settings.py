"""Every setting, defined once for the flags and for the saved result."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from attent_jax.core.errors import InputError, unknown_name
from attent_jax.core.flags import Checked, check_range, checked_value, flag_of, repeatable, setting
from attent_jax.core.pixelwise import PIXELWISE_DEFAULTS
from attent_jax.core.recipes import RECIPES

DEFAULT_MODEL = "google/vit-base-patch16-224"
DEFAULT_PROMPT = "a photo of a {}"
HIGHEST_MOMENT = 5
MAX_BATCH_SIZE = 65_536
MAX_IMAGE_SIZE = 1024
FROST_HELP = "photographs for the frost corruption; without them a texture is made"
CLEAN_HELP = "the photos that ImageNet-C was made from, for --reconstruction"
PATH_SETTINGS = (
    "data",
    "model",
    "stats",
    "classes",
    "labels",
    "label_names",
    "frost",
    "clean",
    "masks",
)
IGNORE_HELP = "the value of unlabelled pixels in the masks, beside 255"
CLIP_HELP = "the gradient's largest norm; 0 for no limit"
READINGS = ("partial", "images", "closest-class", "first-page", "plain-video", "repeated-names")
MOST_GATHERED = 1024  # they are part of the state, and so of every checkpoint

Precision = Literal["float32", "tensorfloat32", "bfloat16"]
Memory = Literal["auto", "low"]
Preprocess = Literal["paper", "checkpoint", "none"]
ExportFormat = Literal["onnx", "triton", "huggingface", "timm", "npz"]
Optimizer = Literal["sgd", "adam"]
LearnFrom = Literal["any", "varied"]
OnCollapse = Literal["warn", "undo", "ignore"]


@dataclass(frozen=True)
class ModelSettings(Checked):
    """Model"""

    model: str = setting(DEFAULT_MODEL, "a Hugging Face name, or a checkpoint's path", "M")
    image_size: int | None = setting(
        None, "the input's side or height", "PIXELS", 1, MAX_IMAGE_SIZE
    )
    classes: str | None = setting(None, "the model's class names: a list, a table or JSON", "FILE")
    index_column: str | None = setting(None, "the column of --classes that numbers them", "NAME")
    prompt: str | None = repeatable(
        "for CLIP and SigLIP, a text with {} for a class's name; give it again to average several "
        f"(default: {DEFAULT_PROMPT})",
        "TEXT",
    )
    assume: str | None = repeatable(
        "what the checkpoint does not record, as in 'mean=0.5 std=0.5 heads=12 crop=0.9'", "VALUES"
    )
    trust_classes: bool = setting(
        False, "take the class names as they are, in an unusual order or if two read alike"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for prompt in self.prompts:
            if "{}" not in prompt:
                raise InputError(
                    f"--prompt {prompt!r} has no place for a class's name: add {{}}, as in "
                    f"{DEFAULT_PROMPT!r}"
                )

    @property
    def prompts(self) -> list[str]:
        given = DEFAULT_PROMPT if self.prompt is None else self.prompt
        return [line.strip() for line in given.splitlines() if line.strip()] or [""]


@dataclass(frozen=True)
class DataSettings(Checked):
    """Reading the data"""

    labels: str | None = setting(None, "a CSV or JSON table of images and their classes", "FILE")
    masks: str | None = setting(None, "a PNG of class indices for each image, by its name", "DIR")
    ignore: int | None = setting(None, IGNORE_HELP, "N", 0, 65_535)
    preprocess: Preprocess | None = setting(
        None, "resize and crop as the checkpoint says, which is the default, or as the paper does"
    )
    exif: Literal["auto", "apply", "ignore"] = setting(
        "auto", "EXIF rotation; auto ignores it on published benchmarks and applies it elsewhere"
    )
    skip_unreadable: bool = setting(False, "skip and list image files that cannot be read")
    shuffle: bool = setting(
        True, "shuffle the images; video keeps its order, and so does a flat folder under auto"
    )
    seed: int = setting(0, "fixes the shuffle and the corruption", "N", 0, 2**32 - 1)
    limit: int | None = setting(None, "take the first N after shuffling", "N", 1, 2**31 - 1)
    image_column: str | None = setting(None, "the images' column, in --labels or in shards", "NAME")
    label_column: str | None = setting(None, "the labels' column, in --labels or in shards", "NAME")
    label_names: str | None = setting(
        None, "the names of labels that are numbers, if those are not the model's indices", "FILE"
    )
    first_label: int | None = setting(None, "whether numbered labels count from 0 or 1", "N", 0, 1)
    bit_depth: int | None = setting(None, "the bits in use in 16-bit images", "BITS", 8, 16)
    fps: float | None = setting(None, "a video's frames a second (default: all)", "N", 1e-6, 1e6)
    split: str | None = setting(None, "the split to read, or none if the data has none", "NAME")
    accept: str | None = repeatable(
        f"a reading of the data that is never chosen unasked: {', '.join(READINGS)}", "READING"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if unknown := set((self.accept or "").split()) - set(READINGS):
            raise unknown_name("--accept", min(unknown), READINGS)

    natural_order: bool = False  # whether 9.png comes before 10.png; `adapt` sets it


@dataclass(frozen=True)
class CorruptionSettings:
    """Corrupting the images"""

    corrupt: str | None = setting(
        None,
        "applied to clean images, or picked from ImageNet-C or CIFAR-C; also a list, or standard:5",
        "NAME:SEVERITY",
    )
    frost: str | None = setting(None, FROST_HELP, "DIR")


@dataclass(frozen=True)
class ScoringSettings:
    """Scoring"""

    reconstruction: bool = setting(False, "also compare the attention with the clean image's")
    clean: str | None = setting(None, CLEAN_HELP, "DIR")

    def __post_init__(self) -> None:
        if self.clean is not None and not self.reconstruction:
            raise InputError("--clean is read only for --reconstruction: add that, or leave it out")


@dataclass(frozen=True)
class StreamSettings(Checked):
    """Stream"""

    stream: Literal["reset", "continual", "gradual", "mixed", "sorted", "dirichlet"] = setting(
        "reset", "the protocol; the paper's starts afresh for each corruption"
    )
    passes: int = setting(1, "times through the stream, with no reset between", "N", 1, 1000)
    dirichlet_alpha: float | None = setting(None, "lower sorts more (default: 0.1)", "A", 1e-6, 1e6)


@dataclass(frozen=True)
class MethodSettings(Checked):
    """Method (what is not given takes the method's published value)"""

    method: str = setting(
        "attent+tent",
        "one that `attent methods` lists, a sum such as the paper's attent+tent, or "
        "package.module:name; without it, `adapt` defaults to --recipe auto",
        "NAME",
    )
    lr: float | None = setting(None, "learning rate", "RATE", 0)
    momentum: float | None = setting(None, "SGD's momentum, or Adam's beta 1", "M", 0, 1)
    clip_norm: float | None = setting(None, CLIP_HELP, "NORM", 0)
    moments: int | None = setting(None, "Attent's highest moment", "K", 1, HIGHEST_MOMENT)
    attent_weight: float | None = setting(None, "lambda, the weight of Attent's loss", "LAMBDA", 0)
    moment_window: int | None = setting(
        None,
        "Attent matches running moments of about this many images; 0 for the batch's",
        "N",
        0,
        2**24,
    )
    neo_rate: float | None = setting(None, "of NEO's moving average; 0 for a plain mean", "W", 0, 1)
    tfa_mean_weight: float | None = setting(None, "TFA's beta 1", "BETA", 0)
    tfa_covariance_weight: float | None = setting(None, "TFA's beta 2", "BETA", 0)
    eata_margin: float | None = setting(
        None, "ETA and EATA skip an image whose cosine to earlier answers is over this", "D", 0, 1
    )
    foa_weight: float | None = setting(
        None, "of the activations' gap in FOA's fitness", "LAMBDA", 0
    )
    params: Literal["ln", "early", "cls", "all"] | None = setting(
        None, "the LayerNorms (a ResNet's BatchNorms), the early ones, the class token or all"
    )
    optimizer: Optimizer | None = setting(None, "what follows the gradient")
    recolour: Literal["patches", "tokens"] | None = setting(
        None, "what `recolour` maps: the patches alone, which can be exported, or also tokens"
    )
    learn_from: LearnFrom | None = setting(
        None, "varied takes no gradient step on a batch that shows few classes (default: any)"
    )
    on_collapse: OnCollapse | None = setting(
        None, "when the answers collapse onto a few classes (default: warn)"
    )
    drift: Literal["off", "record", "steer", "auto"] = setting(
        "off",
        "score each batch's shift; steer adapts only under a shift; auto also recolours if that "
        "helps, and remembers earlier shifts",
    )
    learn_for: int = setting(0, "stop learning after this many images; 0 for never", "N", 0, 2**24)
    gather: int = setting(
        0, "answer smaller batches at once, and learn from N at a time", "N", 0, MOST_GATHERED
    )
    recipe: Literal[*RECIPES] = setting(  # type: ignore[valid-type]
        "paper",
        "a set of defaults: auto suits any ViT and feed; fast is for shuffled, corrupted photos",
    )

    predictor_rate: float | None = setting(
        None, "the predictor's learning rate, as a multiple of --lr", "TIMES", 0
    )
    confidence_power: float | None = setting(
        None, "ZeroSiam weighs each image by its confidence to this power", "POWER", 0, 8
    )
    pace: Literal["even", "relative"] | None = setting(
        None,
        "relative scales a step to its layer and to the head, shortens later steps, and on few "
        "classes moves only as far as the model is in doubt (default: even)",
    )
    pixelwise: bool = False  # whether the model's head is. No flag sets it

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.optimizer == "adam" and self.momentum == 1:
            raise InputError("Adam divides by 1 less the --momentum: give one below 1")


@dataclass(frozen=True)
class ComputeSettings(Checked):
    """Computing"""

    batch_size: int = setting(64, "images a step, over all devices", "N", 1, MAX_BATCH_SIZE)
    precision: Precision = setting("float32", "of the matrix products")


def with_auto_by_default(given: Mapping[str, Any]) -> dict[str, Any]:
    """Names the auto recipe, unless these settings name a method or a recipe."""
    named = {name: value for name, value in given.items() if value is not None}
    if named.get("method") == "auto":
        return {name: x for name, x in named.items() if name != "method"} | {"recipe": "auto"}
    if "method" in named or "recipe" in named:
        return named
    if unread := next((x for x in ("moments", "attent_weight", "moment_window") if x in named), ""):
        raise InputError(
            f"{flag_of(unread)} is for Attent's loss, which the default recipe, auto, does not "
            "use: give --method attent+tent"
        )
    return named | {"recipe": "auto"}


def with_recipe(given: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the defaults of the recipe that these settings name."""
    recipe = given.get("recipe", MethodSettings.recipe)
    if not given.get("pixelwise"):
        return RECIPES[recipe].defaults | dict(given)
    if recipe not in PIXELWISE_DEFAULTS:
        raise InputError(f"--recipe {recipe} is not for a pixel-wise head: give --recipe auto")
    return PIXELWISE_DEFAULTS[recipe] | dict(given)


def checked_keywords(given: Mapping[str, Any], *groups: Any) -> dict[str, Any]:
    """Checks flags that a Python caller gives, and adds the recipe's defaults for the others."""
    known = {setting.name: setting for group in groups for setting in fields(group)}
    if unknown := given.keys() - known.keys():
        raise unknown_name("setting", min(unknown), known)
    values = {
        name: checked_value(known[name], value, f"{name} =")
        for name, value in given.items()
        if value is not None
    }
    return with_recipe(values)


@dataclass(frozen=True)
class ExecutionSettings(Checked):
    """Execution (results do not depend on this)"""

    memory: Memory = setting("auto", "low trades a second forward pass for flat memory")
    checkpoint_every: int | None = setting(
        None, "steps between checkpoints (default: about once a minute)", "STEPS", 1, 2**31 - 1
    )


@dataclass(frozen=True)
class HostSettings(Checked):
    """Many hosts (run the same command on each)"""

    coordinator: str | None = setting(None, "host 0's address, which it binds to", "HOST:PORT")
    num_processes: int | None = setting(None, "how many hosts there are", "N", 1, 2**16)
    process_id: int | None = setting(None, "this host's number, from 0", "I")
    distributed: bool | None = setting(
        None, "let JAX detect a TPU pod or a Slurm job instead; --no-distributed works alone in one"
    )
    host_timeout: int = setting(120, "how long a host may be silent", "SECONDS", 5, 86_400)

    @property
    def are_given(self) -> bool:
        return self.distributed or self.coordinator is not None

    @property
    def are_unsaid(self) -> bool:
        return self.distributed is None and self.coordinator is None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [x is not None for x in (self.coordinator, self.num_processes, self.process_id)]
        flags = "--coordinator, --num-processes and --process-id"
        if any(given) and self.distributed:
            raise InputError(f"--distributed detects {flags}: give either it or them")
        if any(given) and not all(given):
            raise InputError(f"{flags} belong together: give all three")
        if self.coordinator is not None:
            address = re.fullmatch(r"[^\s/]+:(\d{1,5})", self.coordinator)
            if not address or not 0 < int(address[1]) < 2**16:
                raise InputError(f"--coordinator {self.coordinator} is no address: give HOST:PORT")
        check_range("--process-id", self.process_id, 0, (self.num_processes or 1) - 1)
