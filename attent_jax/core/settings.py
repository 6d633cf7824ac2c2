"""Every setting, defined once for the flags and for the saved result."""

from dataclasses import dataclass, field
from typing import Any, Literal

from attent_jax.core.errors import InputError

DEFAULT_MODEL = "google/vit-base-patch16-224"
HIGHEST_MOMENT = 5
MAX_BATCH_SIZE = 65_536
MAX_IMAGE_SIZE = 1024
FROST_HELP = "photographs for the frost corruption; without them a texture is made"
_LARGEST_FLOAT = 1e38  # that float32 holds

Precision = Literal["float32", "bfloat16"]
Memory = Literal["auto", "low"]


def setting(default: Any, help: str, metavar: str | None = None) -> Any:
    return field(default=default, metadata={"help": help, "metavar": metavar})


def required(help: str, metavar: str, *, positional: bool = False) -> Any:
    return field(metadata={"help": help, "metavar": metavar, "positional": positional})


def check_range(flag: str, value: float | None, low: float, high: float = _LARGEST_FLOAT) -> None:
    if value is not None and not low <= value <= high:
        raise InputError(f"{flag} {value} is out of range: give a number from {low} to {high}")


@dataclass(frozen=True)
class ModelSettings:
    """Model"""

    model: str = setting(DEFAULT_MODEL, "a Hugging Face name, or a checkpoint's path", "M")
    image_size: int | None = setting(None, "input side; positions are resized to fit", "PIXELS")
    classes: str | None = setting(None, "the model's class names, one a line, in order", "FILE")

    def __post_init__(self) -> None:
        check_range("--image-size", self.image_size, 1, MAX_IMAGE_SIZE)


@dataclass(frozen=True)
class DataSettings:
    """Reading the data"""

    labels: str | None = setting(None, "a CSV file of image names and their classes", "FILE")
    preprocess: Literal["paper", "checkpoint", "none"] = setting("paper", "resize and crop")
    exif: Literal["auto", "apply", "ignore"] = setting(
        "auto", "EXIF rotation; auto ignores it on published benchmarks and applies it elsewhere"
    )
    skip_unreadable: bool = setting(False, "skip and list damaged images")
    shuffle: bool = setting(True, "shuffle the images")
    seed: int = setting(0, "fixes the shuffle and the corruption", "N")
    limit: int | None = setting(None, "take the first N images, after shuffling", "N")

    def __post_init__(self) -> None:
        check_range("--seed", self.seed, 0, 2**32 - 1)
        check_range("--limit", self.limit, 1, 2**31 - 1)


@dataclass(frozen=True)
class CorruptionSettings:
    """Corrupting the images"""

    corrupt: str | None = setting(
        None, "applied to clean images, or picked from ImageNet-C or CIFAR-C", "NAME:SEVERITY"
    )
    frost: str | None = setting(None, FROST_HELP, "DIR")


@dataclass(frozen=True)
class MethodSettings:
    """Method (what is not given takes the method's published value)"""

    method: str = setting("attent+tent", "`attent methods` lists them; losses add", "NAME")
    lr: float | None = setting(None, "learning rate", "RATE")
    momentum: float | None = setting(None, "SGD's momentum", "M")
    clip_norm: float | None = setting(None, "the gradient's largest norm; 0 for no limit", "NORM")
    moments: int | None = setting(None, "K, the highest moment that Attent matches", "K")
    attent_weight: float | None = setting(None, "lambda, the weight of Attent's loss", "LAMBDA")
    tfa_mean_weight: float | None = setting(None, "TFA's beta 1", "BETA")
    tfa_covariance_weight: float | None = setting(None, "TFA's beta 2", "BETA")
    params: Literal["ln", "cls", "all"] | None = setting(
        None, "the LayerNorms, the class token or all"
    )

    def __post_init__(self) -> None:
        check_range("--lr", self.lr, 0)
        check_range("--momentum", self.momentum, 0, 1)
        check_range("--clip-norm", self.clip_norm, 0)
        check_range("--moments", self.moments, 1, HIGHEST_MOMENT)
        check_range("--attent-weight", self.attent_weight, 0)
        check_range("--tfa-mean-weight", self.tfa_mean_weight, 0)
        check_range("--tfa-covariance-weight", self.tfa_covariance_weight, 0)


@dataclass(frozen=True)
class ComputeSettings:
    """Computing"""

    batch_size: int = setting(64, "images a step, over all devices together", "N")
    precision: Precision = setting("float32", "of the matrix products")

    def __post_init__(self) -> None:
        check_range("--batch-size", self.batch_size, 1, MAX_BATCH_SIZE)


@dataclass(frozen=True)
class ExecutionSettings:
    """Execution (results do not depend on this)"""

    memory: Memory = setting("auto", "low trades a second forward pass for flat memory")
