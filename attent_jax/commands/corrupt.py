"""`attent corrupt`: write corrupted copies of a data set, in ImageNet-C's layout."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path, PurePath, PurePosixPath

from attent_jax.assembly.images import check_preprocessing, open_images, warn_of_cifar_severities
from attent_jax.commands.options import Corrupt
from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path, resolved
from attent_jax.core.progress import progress, say
from attent_jax.core.resize import PAPER_RESIZE
from attent_jax.core.storage import check_folder, staged, write_json
from attent_jax.core.version import __version__
from attent_jax.data.batches import Segment, Unreadable, attempt, map_ahead, report_unreadable
from attent_jax.data.corrupted_trees import REGENERATED_MARK
from attent_jax.data.corruptions.catalogue import (
    Corruption,
    check_known,
    corrupted_file,
    counts_as_cifar,
    parse_corruptions,
)
from attent_jax.data.dataset import Dataset, Record


def corrupt(settings: Corrupt) -> None:
    asked = "standard" if settings.corrupt is None else settings.corrupt
    corruptions, out = list(dict.fromkeys(parse_corruptions(asked))), as_path(settings.out)
    check_known(corruptions)
    check_folder(out)
    if resolved(out).is_relative_to(resolved(as_path(settings.data))):
        raise InputError(f"--out {out} lies inside --data: name a folder outside it")
    for corruption in corruptions:
        if (taken := out / _folder_of(corruption)).exists():
            raise InputError(f"{taken} already exists and was left as it is: name another --out")
    opened = open_images(settings.data, settings.reading, frost=settings.frost)
    if opened.datasets[0].corruption is not None:
        raise InputError(f"--data {settings.data} is corrupted already: give clean images")
    if opened.datasets[0].masks:
        raise InputError(
            "`corrupt` crops images, and not their masks: use `attent adapt --corrupt`"
        )
    segment = opened.segments(settings.image_size, PAPER_RESIZE)[0]
    check_preprocessing(segment)

    with staged(out) as folder:
        sizes = _write_images(segment, corruptions, folder, settings.reading.skip_unreadable)
        warn_of_cifar_severities(sizes)
        large = [size for size in sizes if not counts_as_cifar(*size)]
        for corruption in corruptions:
            mark = {
                "corruption": corruption.name,
                "severity": corruption.severity,
                "made_frost": corruption.name == "frost" and not opened.frost,
                "class_subset": segment.dataset.class_subset,
                "numbers_are_indices": segment.dataset.numbers_are_indices,
                "seed": settings.reading.seed,
                "preprocessing": segment.pipeline.describe(large[0]) if large else "none",
                "severities": sorted({"ImageNet-C" if x in large else "CIFAR-C" for x in sizes}),
                "numbering": segment.dataset.numbering,
                "exif_applied": segment.pipeline.apply_exif,
                "attent-jax": __version__,
            }
            write_json(folder / _folder_of(corruption) / REGENERATED_MARK, mark)
    say(f"Wrote {sizes.total()} images into each of {len(corruptions)} folders under {out}")


def _folder_of(corruption: Corruption) -> Path:
    return Path(corruption.name, str(corruption.severity))


def _write_images(
    segment: Segment, corruptions: Sequence[Corruption], tree: Path, skip_unreadable: bool
) -> Counter[tuple[int, int]]:
    """Returns how many images of each size were written."""
    dataset, pipeline = segment.dataset, segment.pipeline

    def write(job: tuple[int, Record]) -> Unreadable | tuple[int, int]:
        index, record = job
        clean = attempt(lambda: pipeline.clean(record), record, skip_unreadable)
        if isinstance(clean, Unreadable):
            return clean
        name = _name_in_tree(dataset, record, index)
        for corruption in corruptions:
            file, suffix = corrupted_file(clean, corruption, pipeline.seed, index, pipeline.frost)
            keeps_name = name.suffix.lower().replace("jpg", "jpeg") == suffix.lower()
            path = tree / _folder_of(corruption) / (name if keeps_name else f"{name}{suffix}")
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as target:
                target.write(file)
        return clean.shape[0], clean.shape[1]

    skipped, sizes, order = [], Counter[tuple[int, int]](), segment.order.tolist()
    with (
        progress("corrupt", len(segment.order)) as advance,
        closing(
            map_ahead(write, zip(order, dataset.records(order), strict=True), ahead=64)
        ) as outcomes,
    ):
        for outcome in outcomes:
            if isinstance(outcome, Unreadable):
                skipped.append(outcome)
            else:
                sizes[outcome] += 1
            advance(1)
    report_unreadable(skipped, sizes.total())
    return sizes


def _name_in_tree(dataset: Dataset, record: Record, index: int) -> PurePosixPath:
    """Returns <class>/<file>, or just <file> without labels."""
    has_name = isinstance(record.image, PurePath)
    file = record.name if has_name else f"{index:0{len(str(dataset.size))}}"
    if not dataset.labelled:
        return PurePosixPath(file)
    # Indices are padded, so that they sort as numbers do and match no class's name.
    label = dataset.label_names[record.label] if dataset.label_names else f"{record.label:05}"
    if re.search(r"^\.|[/\\\0]|^$", label):
        raise InputError(f"the label {label!r} cannot be a folder's name: rename that class")
    return PurePosixPath(label, file.removeprefix(f"{label}/"))
