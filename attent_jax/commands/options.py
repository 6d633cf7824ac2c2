"""Each command's flags. They stand apart from its work, so that `--help` imports no JAX."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from attent_jax.commands.grids.keys import Overrides
from attent_jax.core import settings as shared
from attent_jax.core.errors import InputError
from attent_jax.core.extras import check_extra
from attent_jax.core.flags import (
    Checked,
    check_range,
    flag_of,
    group_at,
    optional_positional,
    required,
    setting,
)
from attent_jax.core.run_settings import STATS_HELP, RunSettings
from attent_jax.core.settings import DataSettings

Paths = Sequence[str]

_DATA_HELP = "a folder of images, videos or shards, a video, a benchmark, an .npz or tfds:NAME"
_TENSORBOARD_HELP = "also log each step's metrics there, for TensorBoard"
_NOT_WATCHED = (
    *("labels", "label_names", "image_column", "label_column", "first_label", "split", "fps"),
    *("masks", "ignore"),
    *("shuffle", "corrupt", "frost", "stream", "passes", "dirichlet_alpha", "smooth"),
    *("reconstruction", "tensorboard", "checkpoint_every", "coordinator", "distributed"),
)
_MOST_IMAGES = 2**28  # over all steps of training, whose order is held in memory


def _check_tensorboard(folder: str | None) -> None:
    if folder is not None:
        check_extra("tensorboard", "--tensorboard", "tensorboardX")


def _one_at_a_time(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings under which each file is answered at once, and steps keep their size."""
    if unfit := next((name for name in _NOT_WATCHED if values.get(name)), None):
        raise InputError(
            f"--watch takes unlabelled files in the order of their arrival, on one host: leave "
            f"{flag_of(unfit)} out"
        )
    size = group_at(values, shared.ComputeSettings).batch_size
    check_range("--batch-size", size, 1, shared.MOST_GATHERED)
    learns = values.get("method") != "source" or values.get("drift", "off") != "off"
    gather = max(size, values.get("gather", 0)) if learns else 0
    # `score` could not add a baseline later, because the folder may lose its files.
    baseline = learns or values.get("baseline", False)
    return {**values, "batch_size": 1, "gather": gather, "shuffle": False, "baseline": baseline}


@dataclass(frozen=True)
class Demo:
    """Watch a real ViT win back the answers that a corruption cost it. Needs no data."""

    data: str | None = setting(None, "your own photos, in place of the bundled ones", "DIR")
    corrupt: str = setting("fog:5", "the corruption to recover from", "NAME:SEVERITY")


@dataclass(frozen=True, kw_only=True)
class Adapt(RunSettings):
    """Predict a stream of images while adapting to it."""

    data: str = required(_DATA_HELP, "DIR")
    out: str = required("a folder for the run: a new one, or one to go on in", "RUN")
    watch: bool = setting(False, "go on as image files arrive in --data, until Ctrl-C")
    tensorboard: str | None = setting(None, _TENSORBOARD_HELP, "DIR")
    execution: shared.ExecutionSettings = shared.ExecutionSettings()
    hosts: shared.HostSettings = shared.HostSettings()
    flags: Mapping[str, Any] = field(default_factory=dict, compare=False)  # as they were given

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_tensorboard(self.tensorboard)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Adapt":
        """Returns the settings of a command that has only these flags."""
        values = shared.with_recipe(shared.with_auto_by_default(given))
        if given.get("watch"):
            return group_at(_one_at_a_time(values), cls)
        # Shuffled, the frames of day and night would share each batch, and so each decision.
        are_frames = values.get("drift") == "auto" or given.get("pixelwise", False)
        keeps_time_order = are_frames and not given.get("shuffle")
        return group_at(values, cls, keeps_time_order=keeps_time_order, flags=given)

    def for_pixelwise_head(self) -> "Adapt":
        """Returns the same flags, with the defaults of such a head."""
        return self.of({**self.flags, "pixelwise": True})


@dataclass(frozen=True)
class GivenLabels(Checked):
    """Further labels, beside those in the run's labels.csv"""

    labels: str | None = setting(None, "a table that labels some or all of the images", "FILE")
    image_column: str | None = setting(None, "the images' column in --labels", "NAME")
    label_column: str | None = setting(None, "the labels' column in --labels", "NAME")
    label_names: str | None = setting(None, "the names of labels that are numbers", "FILE")
    first_label: int | None = setting(None, "whether numbered labels count from 0 or 1", "N", 0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("image_column", "label_column", "label_names", "first_label"):
            if self.labels is None and getattr(self, name) is not None:
                raise InputError(f"{flag_of(name)} says how to read --labels: give that too")


@dataclass(frozen=True)
class Moved:
    """If the run's inputs have moved"""

    data: str | None = setting(None, "the run's images", "DIR")
    model: str | None = setting(None, "the run's model", "M")
    classes: str | None = setting(None, "the run's --classes", "FILE")


@dataclass(frozen=True)
class Label(Checked):
    """Choose the images of a run that are worth labelling, and label them in a page."""

    run: str = required("the --out of `adapt`", "RUN", positional=True)
    count: int | None = setting(
        None,
        "how many to label (default: 30 images or 3 frames, or those that still wait)",
        "N",
        1,
        1000,
    )
    no_page: bool = setting(False, "only list them in RUN/labels.csv, to fill in there")
    examples: str | None = setting(None, "class folders, whose images the page shows", "DIR")
    port: int = setting(0, "the page's port on this machine (default: a free one)", "N", 0, 65_535)
    moved: Moved = Moved()


@dataclass(frozen=True)
class Teach:
    """Teach a model from a run's few labels, and say how accurate it was and now is."""

    run: str = required("the --out of `adapt`", "RUN", positional=True)
    out: str = required("a new folder for the taught model", "MODEL")
    stats: str | None = setting(None, "the model's statistics, if the run had none", "STATS")
    masks: str | None = setting(None, "for a pixel-wise head, masks of some of the frames", "DIR")
    ignore: int | None = setting(None, f"{shared.IGNORE_HELP} (default: the run's)", "N")
    given: GivenLabels = GivenLabels()
    moved: Moved = Moved()


@dataclass(frozen=True)
class Score:
    """Say whether a run did better than the unadapted model, with no labels or with a few."""

    run: str = required("the --out of `adapt`", "RUN", positional=True)
    other: str | None = optional_positional("compare with this run of the same images", "OTHER")
    given: GivenLabels = GivenLabels()
    moved: Moved = Moved()


@dataclass(frozen=True)
class Sample(DataSettings):
    """Reading the data"""

    limit: int | None = setting(256, "take the first N after shuffling", "N", 1, 2**31 - 1)


@dataclass(frozen=True)
class Drift:
    """Say whether images have shifted from the model's training data, as in noise or fog."""

    data: str = required(_DATA_HELP, "DIR")
    stats: str | None = setting(None, STATS_HELP, "STATS")
    model: shared.ModelSettings = shared.ModelSettings()
    corruption: shared.CorruptionSettings = shared.CorruptionSettings()
    reading: Sample = Sample()


@dataclass(frozen=True)
class ServedImages(Checked):
    """Reading the images"""

    preprocess: shared.Preprocess | None = setting(
        None, "resize and crop as the checkpoint says, which is the default, or as the paper does"
    )
    bit_depth: int | None = setting(None, "the bits in use in 16-bit images", "BITS", 8, 16)


@dataclass(frozen=True)
class Serve(Checked):
    """Answer images over HTTP, adapt in the background, and learn from labels."""

    state: str = required("a folder that keeps each stream's state and labels", "DIR")
    port: int = setting(8000, "0 lets the system choose one", "N", 0, 65_535)
    host: str = setting("127.0.0.1", "any address but loopback needs a token", "ADDRESS")
    token: str | None = setting(
        None, "what requests must carry; set ATTENT_TOKEN instead to hide it from `ps`", "TEXT"
    )
    max_streams: int = setting(64, "how many named streams there may be", "N", 0, 100_000)
    questions: int = setting(128, "recent images that each stream keeps to label", "N", 1, 4096)
    stats: str | None = setting(None, STATS_HELP, "STATS")
    model: shared.ModelSettings = shared.ModelSettings()
    reading: ServedImages = ServedImages()
    method: shared.MethodSettings = shared.MethodSettings()
    compute: shared.ComputeSettings = shared.ComputeSettings()
    keywords: Mapping[str, Any] = field(default_factory=dict)  # those of the groups, as given

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Serve":
        check_extra("serve", "attent serve", "fastapi", "python_multipart", "prometheus_client")
        own = {"command", *(each.name for each in fields(cls) if each.metadata)}
        keywords = {name: value for name, value in given.items() if name not in own}
        return group_at(given, cls, keywords=keywords)


@dataclass(frozen=True)
class ModelToExport(shared.ModelSettings):
    """Model (a run has its own, and takes only --model and --classes, if those have moved)"""

    model: str | None = setting(None, "the run's model, if it has moved since", "M")  # type: ignore[assignment]
    preprocess: Literal["checkpoint", "paper"] | None = setting(
        None, "record the checkpoint's resizing, which is the default, or the paper's"
    )


@dataclass(frozen=True)
class Export:
    """Write a model, or a run's adapted model, for ONNX, Triton, transformers or timm."""

    run: str = required("what --model takes, or the --out of `adapt`", "SOURCE", positional=True)
    out: str = required("a new folder, or a new file whose name ends in .onnx or .npz", "PATH")
    format: shared.ExportFormat | None = setting(
        None, "by default a file's ending chooses it, and a folder is for Hugging Face"
    )
    shift: Literal["last"] | None = setting(
        None, "fix the model of a recipe to the shift that the run ended under"
    )
    check: str | None = setting(None, "run the written model on up to 256 of these images", "DATA")
    stats: str | None = setting(None, f"for ONNX's drift score; {STATS_HELP}", "STATS")
    no_drift: bool = setting(False, "leave the drift score out of the ONNX graph")
    given: ModelToExport = ModelToExport()

    def __post_init__(self) -> None:
        if self.stats and self.no_drift:
            raise InputError("--stats are read only for the drift score: leave out --no-drift")


@dataclass(frozen=True)
class Collect:
    """Measure a model's statistics on the data that it was trained on."""

    data: str = required("clean images like the training set's; only CFA needs labels", "DIR")
    out: str = required("a folder for the statistics: a new one, or one to go on in", "STATS")
    for_: str | None = setting(
        None,
        "only what these need, as in attent,cfa or auto or drift; `all` adds EATA's",
        "METHODS",
    )
    note: str = setting("", "a remark to store with them", "TEXT")
    model: shared.ModelSettings = shared.ModelSettings()
    reading: DataSettings = DataSettings()
    compute: shared.ComputeSettings = shared.ComputeSettings()
    execution: shared.ExecutionSettings = shared.ExecutionSettings()
    hosts: shared.HostSettings = shared.HostSettings()


@dataclass(frozen=True)
class Evaluate(Checked):
    """Run a grid of models, data, methods, corruptions and seeds, and write its report."""

    config: str = required("a TOML file, or a shipped one like table2", "CONFIG", positional=True)
    out: str = required("a folder for the evaluation: a new one, or one to go on in", "DIR")
    data: Paths = setting((), "the config's data; what is not given is left out", "[NAME=]PATH")
    model: Paths = setting((), "other weights for a model; a bare NAME picks it", "[NAME=]M")
    stats: Paths = setting((), "a model's statistics", "[MODEL=]STATS")
    source_data: Paths = setting((), "training images, to collect statistics from", "[MODEL=]DIR")
    clean: str | None = setting(None, shared.CLEAN_HELP, "DIR")
    group_size: int | None = setting(None, "devices for each cell (default: a host's)", "N")
    dry_run: bool = setting(False, "check every input and list the cells and their cost")
    plan_for_hosts: int | None = setting(None, "a dry run plans for this many hosts", "N", 1, 2**16)
    tensorboard: str | None = setting(None, _TENSORBOARD_HELP, "DIR")
    overrides: Overrides = Overrides()
    execution: shared.ExecutionSettings = shared.ExecutionSettings()
    hosts: shared.HostSettings = shared.HostSettings()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.plan_for_hosts and not self.dry_run:
            raise InputError("--plan-for-hosts only plans: add --dry-run, or leave it out")
        _check_tensorboard(self.tensorboard)


@dataclass(frozen=True)
class Doctor:
    """Check the devices, the hosts and --out in about a minute, before long work."""

    out: str = required("where the work will be written; it is left as it was", "PATH")
    data: str | None = setting(None, "also check these images, and their read rate", "DIR")
    model: str | None = setting(None, "also check this model, which may download it", "M")
    reading: DataSettings = DataSettings()
    hosts: shared.HostSettings = shared.HostSettings()


@dataclass(frozen=True)
class Report:
    """Write an evaluation's tables, as Markdown, CSV and LaTeX, and its plots."""

    folder: str = required("the --out of `evaluate`", "DIR", positional=True)


@dataclass(frozen=True)
class Pretrained(shared.ModelSettings):
    """Model"""

    model: str = setting("google/vit-base-patch16-224-in21k", "the weights to start from", "M")
    classes: str | None = setting(None, "the new model's classes, one a line, in order", "FILE")
    prompt: None = None  # a new head needs no texts


@dataclass(frozen=True)
class Training(Checked):
    """Training (the defaults are the paper's)"""

    head_only: bool = setting(False, "fit a linear head on the frozen model, in one pass")
    group_column: str | None = setting(
        None, "test that head on unseen groups, such as cameras: their column in --labels", "NAME"
    )
    group_pattern: str | None = setting(None, r"or their part of a name, such as cam\d+", "REGEX")
    steps: int | None = setting(None, "default: 1,000, or 2,000 from 100 classes up", "N")
    warmup_steps: int | None = setting(None, "default: a fifth, or a quarter from 100 classes", "N")
    batch_size: int = setting(
        512, "images a step; the gradient is accumulated to fit", "N", 1, shared.MAX_BATCH_SIZE
    )
    lr: float = setting(0.03, "the highest rate, before a cosine decay", "RATE", 0)
    momentum: float = setting(0.9, "SGD's momentum", "M", 0, 1)
    clip_norm: float = setting(1.0, shared.CLIP_HELP, "NORM", 0)
    precision: shared.Precision = setting("float32", "of the matrix products")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("steps", "warmup_steps", "lr", "momentum", "clip_norm") * self.head_only:
            if getattr(self, name) != getattr(Training, name):
                raise InputError(f"--head-only takes no gradient steps: leave {flag_of(name)} out")
        groups = [flag_of(x) for x in ("group_column", "group_pattern") if getattr(self, x)]
        if len(groups) > self.head_only:
            fix = "give only one of them" if self.head_only else "give --head-only too"
            raise InputError(f"{' and '.join(groups)}: groups are for testing a fitted head; {fix}")
        check_range("--steps", self.steps, 1, _MOST_IMAGES // self.batch_size)
        check_range("--warmup-steps", self.warmup_steps, 0, (self.steps or _MOST_IMAGES) - 1)

    def for_classes(self, classes: int) -> "Training":
        if self.head_only:
            return self
        usual_steps, usual_warmup = (1000, 200) if classes < 100 else (2000, 500)
        steps = self.steps or usual_steps
        scaled = steps * usual_warmup // usual_steps
        warmup = scaled if self.warmup_steps is None else self.warmup_steps
        return replace(self, steps=steps, warmup_steps=warmup)


@dataclass(frozen=True)
class Finetune:
    """Train a pretrained ViT, or only a new head, on your own classes."""

    data: str = required(
        "class folders, images with masks, an .npz with labels or tfds:NAME", "DIR"
    )
    out: str = required("a folder for the model: a new one, or one to go on in", "MODEL")
    tensorboard: str | None = setting(None, _TENSORBOARD_HELP, "DIR")
    model: Pretrained = Pretrained()
    training: Training = Training()
    reading: DataSettings = DataSettings()
    execution: shared.ExecutionSettings = shared.ExecutionSettings()
    hosts: shared.HostSettings = shared.HostSettings()

    def __post_init__(self) -> None:
        if self.tensorboard and self.training.head_only:
            raise InputError("--head-only takes no gradient steps: leave --tensorboard out")
        _check_tensorboard(self.tensorboard)


@dataclass(frozen=True)
class Methods:
    """List the methods, each with its paper."""


@dataclass(frozen=True)
class Inspect:
    """Say how data, a model, statistics or a run is understood."""

    path: str = required("what --data, --model or --stats takes, or a run", "PATH", positional=True)
    model: shared.ModelSettings = shared.ModelSettings()
    reading: DataSettings = DataSettings()


@dataclass(frozen=True)
class Prepare:
    """Check a released benchmark archive against its checksum, and unpack it."""

    archive: str = required("such as noise.tar or CIFAR-10-C.tar", "ARCHIVE", positional=True)
    out: str = required("the folder to unpack into; several archives may share one", "DIR")
    severities: str = setting("1,2,3,4,5", "those of ImageNet-C to unpack", "LIST")
    checksum: str | None = setting(None, "MD5 or SHA-256, for an archive that is not known", "HEX")


@dataclass(frozen=True)
class Corrupt(Checked):
    """Write corrupted copies of clean images, in ImageNet-C's layout."""

    data: str = required("the clean images", "DIR")
    out: str = required("the tree's folder; it may hold other corruptions already", "DIR")
    corrupt: str | None = setting(
        None,
        "such as fog:5,snow; a name alone is all five severities (default: the standard 15)",
        "LIST",
    )
    frost: str | None = setting(None, shared.FROST_HELP, "DIR")
    image_size: int = setting(224, "the side of the crops", "PIXELS", 1, shared.MAX_IMAGE_SIZE)
    reading: DataSettings = DataSettings()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reading.preprocess == "checkpoint":
            raise InputError("corrupt reads no checkpoint: give --preprocess paper or none")


# `attent NAME` calls the function NAME of the module NAME, with its settings.
COMMANDS = (
    Demo,
    Adapt,
    Label,
    Teach,
    Score,
    Drift,
    Serve,
    Export,
    Collect,
    Doctor,
    Evaluate,
    Report,
    Finetune,
    Methods,
    Inspect,
    Prepare,
    Corrupt,
)
