"""The JSON exports of labelling tools that keep the classes apart from the images."""

from pathlib import Path
from typing import Any

from attent_jax.core.errors import InputError, reading
from attent_jax.data.labels.records import as_cell
from attent_jax.data.labels.tables import Row, plain_label

_HEADER = ["file_name", "label"]


def annotation_rows(path: Path, found: dict[str, Any]) -> list[Row] | None:
    """Returns a header and a row for each annotation, or None if `found` is no such export."""
    if {"images", "categories"} <= found.keys():
        with reading(f"{path} as COCO", "export it again, with its annotations"):
            return [_HEADER, *_of_coco(path, found)]
    if isinstance(found.get("labels"), dict):
        with reading(f"{path} as FiftyOne's labels", "export it again"):
            return [_HEADER, *_of_fiftyone(path, found)]
    return None


def _of_coco(path: Path, found: dict[str, Any]) -> list[Row]:
    """Joins three lists by their ids, which one tool may write both as numbers and as text."""
    files = _by_id(path, found["images"], "file_name")
    classes = _by_id(path, found["categories"], "name")
    return [
        [_looked_up(path, files, x["image_id"]), _looked_up(path, classes, x["category_id"])]
        for x in found["annotations"]
    ]


def _by_id(path: Path, entries: list[dict[str, Any]], field: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for entry in entries:
        if values.setdefault(as_cell(entry["id"]), value := as_cell(entry[field])) != value:
            raise InputError(f"{path} gives the id {entry['id']} two {field}s: keep one")
    return values


def _looked_up(path: Path, values: dict[str, str], key: Any) -> str:
    if as_cell(key) not in values:
        raise InputError(
            f"an annotation in {path} has the id {key}, which it does not list: add it"
        )
    return values[as_cell(key)]


def _of_fiftyone(path: Path, found: dict[str, Any]) -> list[Row]:
    """An image has a label or a list of them, each bare or with its confidence."""
    classes = {str(index): as_cell(name) for index, name in enumerate(found.get("classes") or ())}
    rows = []
    for stem, labels in found["labels"].items():
        for entry in labels if isinstance(labels, list) else [labels]:
            label = plain_label(as_cell(entry["label"] if isinstance(entry, dict) else entry))
            is_name = isinstance(entry, str) and label in classes.values()
            is_index = classes and label.isdecimal() and not is_name
            rows.append([stem, _looked_up(path, classes, label) if is_index else label])
    return rows
