"""`score.json`: a run's verdict, with the labels that it rests on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attent_jax.core.schemas import read_json, schema
from attent_jax.core.storage import write_json

SCORE, FORMAT_VERSION = "score.json", 1


def read_score(path: Path) -> dict[str, Any]:
    """Returns an earlier `score.json`, which is empty if there is none."""
    if not path.exists():
        return {}
    kind = schema(labels_used=int, lists=dict[str, str], labels=dict[str, str | list[str]])
    return read_json(path, "move it away", kind, FORMAT_VERSION)


def write_score(path: Path, contents: Mapping[str, Any]) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, **contents})
