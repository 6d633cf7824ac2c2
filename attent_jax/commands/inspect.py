"""`attent inspect`: say how data, a model, statistics or a run is understood."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from attent_jax.assembly.images import check_preprocessing, open_images, sample_sizes
from attent_jax.assembly.masks import check_masks
from attent_jax.assembly.models import given_classes, open_model, with_classes_of
from attent_jax.commands.options import Inspect
from attent_jax.core.errors import InputError
from attent_jax.core.offers import Offer
from attent_jax.core.paths import as_path
from attent_jax.core.progress import say
from attent_jax.core.resize import PAPER_RESIZE, STRAIGHT_RESIZE
from attent_jax.core.settings import DEFAULT_MODEL, ModelSettings
from attent_jax.core.storage import UNFINISHED
from attent_jax.data import imagenet
from attent_jax.data.dataset import Dataset
from attent_jax.data.labels.matching import match_label_sets, match_labels
from attent_jax.data.labels.names import are_imagenet, display_names
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.heads.catalogue import HEADS, head_of
from attent_jax.models.heads.head import Head
from attent_jax.models.load import looks_like_model
from attent_jax.models.resnet import ResNetConfig
from attent_jax.models.vit.config import ViTConfig
from attent_jax.reports.outcomes import outcome
from attent_jax.stored.runs import RESULT, read_result
from attent_jax.stored.statistics import MANIFEST, load_statistics

Lines = Iterator[tuple[str, object]]
_LISTED, _EXAMPLES = 20, 5


def inspect(settings: Inspect) -> None:
    path = as_path(settings.path.removeprefix("tfds:") or settings.path)
    if (path / RESULT).exists():
        lines = iter([*_of_run(path)])  # all or nothing
    elif (path / MANIFEST).exists():
        lines = _of_statistics(path)
    elif (path / UNFINISHED).exists():
        lines = iter([("unfinished", "repeat the command that began it, and it goes on")])
    elif not settings.path.startswith("tfds:") and looks_like_model(settings.path):
        lines = _of_model(replace(settings.model, model=settings.path))
    else:
        lines = _of_data(settings)
    for name, value in lines:
        say(f"{name + ':':15} {value}")


def _few(items: list[str]) -> str:
    more = f"; and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return "; ".join(items[:_LISTED]) + more


def _of_data(settings: Inspect) -> Lines:
    opened = open_images(settings.path, settings.reading)
    # The default model is known well enough, and need not be downloaded.
    names, count, head = None, imagenet.CLASS_COUNT, HEADS[ViTConfig.head]
    if settings.model.model != DEFAULT_MODEL:
        checkpoint = with_classes_of(opened.datasets[0], open_model(settings.model), settings.model)
        names, count = checkpoint.class_names, checkpoint.config.classes
        segments, head = opened.segments_for(checkpoint), head_of(checkpoint)
    else:
        if names := given_classes(settings.model):
            count = len(names)
        size = settings.model.image_size or ViTConfig.image_size
        segments = opened.segments(size, STRAIGHT_RESIZE, "checkpoint")
    first = opened.datasets[0]
    yield "data", first.layout
    yield "images", sum(dataset.size for dataset in opened.datasets)
    if first.corruption:
        yield "corruptions", _few([str(dataset.corruption) for dataset in opened.datasets])
        yield "origin", ", ".join(sorted({str(dataset.origin) for dataset in opened.datasets}))
    if first.masks:
        in_masks = check_masks(segments[0], count if head.is_pixelwise else None, names)
        yield "masks", f"{first.size - first.masks.files.count(None)}, of {in_masks} classes"
    else:
        yield from _of_labels(first, names, count, head)
    yield "first sizes", ", ".join(sorted({f"{w}x{h}" for w, h in sample_sizes(segments[0])}))
    yield "preprocessing", check_preprocessing(segments[0])
    yield "EXIF rotation", "applied" if segments[0].pipeline.apply_exif else "ignored"
    yield "fingerprint", _few(list(dict.fromkeys(d.fingerprint for d in opened.datasets)))


def _of_labels(dataset: Dataset, names: tuple[str, ...] | None, count: int, head: Head) -> Lines:
    if not dataset.labelled:
        yield "labels", "none, so a run gives predictions and no error"
        return
    if dataset.class_subset:
        yield "class mask", f"only {len(dataset.class_subset)} classes can be predicted"
    if dataset.label_names is None:
        highest = "" if dataset.label_count is None else f", up to {dataset.label_count - 1}"
        yield (
            "labels",
            f"{'numbers with names' if dataset.numbering.names else 'class indices'}{highest}",
        )
    else:
        yield "labels", f"{len(dataset.label_names)} classes"
    try:
        if head.is_multi_label:
            to_set = match_label_sets(dataset, names, count)
            sets = [f"{x} = {sorted(to_set(n))}" for n, x in enumerate(dataset.label_names or ())]
            yield "matched", _few(sets) or "each image has one class"
            return
        to_class = match_labels(dataset, names, count)
    except InputError as error:
        yield "mismatch", f"{error} (or name another --model)"
        return
    known = display_names(names, count)
    for index in sorted({n * (dataset.size - 1) // (_EXAMPLES - 1) for n in range(_EXAMPLES)}):
        record = dataset.record(index)
        place = to_class(record.label)
        yield "example", f"{record.name} is class {place} {known[place]}".strip()
    if dataset.label_names is not None:
        matches = sorted((to_class(place), name) for place, name in enumerate(dataset.label_names))
        pairs = [f"{x} = {i} {known[i].partition(',')[0]}".strip() for i, x in matches]
        yield "matched", _few(pairs)


def _of_model(settings: ModelSettings) -> Lines:
    checkpoint = open_model(settings)
    config = checkpoint.config
    yield "model", checkpoint.format
    yield "family", checkpoint.family
    yield "parameters", f"{sum(weight.size for weight in checkpoint.weights.values()):,}"
    yield from _of_vit(config) if isinstance(config, ViTConfig) else _of_resnet(config)
    if checkpoint.unused:
        yield "not used", _few(list(checkpoint.unused))
    yield from _of_head(checkpoint)
    yield "normalisation", f"mean {config.pixel_mean}, deviation {config.pixel_std}"
    if head_of(checkpoint).is_pixelwise:
        yield "preprocessing", checkpoint.resize.describe(*config.input_shape)
    else:
        own = checkpoint.resize.describe(config.image_size)
        yield "preprocessing", f"checkpoint, the default: {own}"
        yield "preprocessing", f"paper: {PAPER_RESIZE.describe(config.image_size)}"
    if checkpoint.statistics_folder:
        yield "statistics", checkpoint.statistics_folder
    yield "fingerprint", checkpoint.fingerprint


def _of_head(checkpoint: Checkpoint) -> Lines:
    config, names = checkpoint.config, checkpoint.class_names
    if checkpoint.text_tower:
        yield "classes", "any that --classes or the class folders name, through its text tower"
        return
    if Offer.CLASSIFIER not in checkpoint.offers:
        yield "classes", "the head is missing or all zero, so it cannot adapt"
        return
    if are_imagenet(names, config.classes):
        how = "named" if names else "unnamed and taken"
        yield "classes", f"{config.classes}, {how} as ImageNet's"
    else:
        yield "classes", f"{config.classes}: {_few(list(names)) if names else 'unnamed'}"
    yield "logits", config.head


def _of_vit(config: ViTConfig) -> Lines:
    sizes = f"width {config.width}, {config.heads} heads, MLP {config.mlp_width}"
    tokens = f"patch {config.patch_size}, {config.tokens} tokens"
    yield "architecture", f"ViT, {config.depth} blocks, {sizes}, {tokens}"
    yield "pooling", config.pooling + (", then pre-logits" if config.pre_logits_width else "")
    parts = {
        f"{config.registers} register or distillation token(s)": config.registers,
        "layer scale": config.layer_scale,
        "rotary positions": config.rotary_base,
        "a LayerNorm before the blocks": config.norm_before_blocks,
        f"a projection to {config.projection_width}": config.projection_width,
        f"a ResNet stem of {config.stem_depths} blocks": config.stem_width,
        f"DPT's decoder on the blocks {config.taps}": config.taps,
    }
    if any(parts.values()):
        yield "further parts", ", ".join(part for part, has in parts.items() if has)
    activation = "SwiGLU" if config.swiglu else f"{config.gelu} GELU"
    yield "numerics", f"{activation}, LayerNorm epsilon {config.norm_epsilon:g}"


def _of_resnet(config: ResNetConfig) -> Lines:
    kind = "bottleneck" if config.bottlenecks else "basic"
    yield "architecture", f"ResNet, {config.depths} {kind} blocks of widths {config.widths}"


def _of_statistics(path: Path) -> Lines:
    statistics = load_statistics(path)
    identity = statistics.identity
    yield "statistics", f"of {statistics.model} at {identity.image_size} pixels"
    for name, entry in statistics.entries.items():
        yield "entry", f"{name}, of shape {entry.values.shape}, from {entry.images} images"
    if statistics.note:
        yield "note", statistics.note
    yield "normalisation", f"mean {identity.pixel_mean}, deviation {identity.pixel_std}"
    yield "preprocessing", statistics.preprocessing
    yield "weights", identity.weights_fingerprint
    yield "fingerprint", statistics.fingerprint


def _of_run(path: Path) -> Lines:
    result = read_result(path)
    yield "run", f"{result['settings']['method']}, {outcome(result)}"
    for part in result["segments"]:
        what = ", ".join(filter(None, (part["layout"], part["corruption"], part["origin"])))
        yield "segment", f"{what}: {outcome(part)}"
    given = {name: value for name, value in result["settings"].items() if value is not None}
    yield "settings", ", ".join(f"{name} {value}" for name, value in given.items())
    yield "preprocessing", result["preprocessing"]
    devices = f"{result['device_count']} {result['device_kind']}"
    yield "devices", f"{devices}, {result['matmul_precision']}"
    yield "skipped", f"{len(result['unreadable'])} images, {result['skipped_steps']} steps"
    yield "fingerprint", f"of the weights: {result['fingerprints']['weights']}"
