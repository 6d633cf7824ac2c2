"""A job is all that decides a result. Two starts, or two hosts, may share work only on one job."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from attent_jax.core.flags import flag_of
from attent_jax.core.schemas import read_json, schema
from attent_jax.core.settings import PATH_SETTINGS
from attent_jax.stored.migrations import migrated_job, under_todays_auto

# Paths may move, and their fingerprints stand for them. Skipping changes no step that succeeded.
_NOT_COMPARED = {*PATH_SETTINGS, "skip_unreadable"}
_NOT_COMPARED |= {"index_column", "image_column", "label_column", "first_label"}
_NOT_COMPARED |= {"split", "accept", "assume", "trust_classes"}  # which only settle doubts
_NOT_COMPARED |= {"prompt"}  # the fingerprint of the head stands for it


class Job(NamedTuple):
    settings: dict[str, Any]  # by the names of their flags
    fingerprints: Mapping[str, Any] = MappingProxyType({})  # of what the paths among them lead to
    # Other values that an earlier release would have stored for the same fingerprint.
    aliases: Mapping[str, Collection[str]] = MappingProxyType({})
    # Names any correction since the first release that would have changed the steps taken so far.
    correction: Callable[[Iterable[Mapping[str, Any]]], str | None] = lambda steps: None

    def as_json(self) -> dict[str, Any]:
        return {"settings": self.settings, "fingerprints": dict(self.fingerprints)}

    def without_paths(self) -> "Job":
        """Returns the job for a file that people pass on. It is still recognised as this one."""
        kept = {name: x for name, x in self.settings.items() if name not in PATH_SETTINGS}
        return self._replace(settings=kept)


class Layout(NamedTuple):
    """What a command leaves in its folder."""

    mark: str  # a JSON file that holds the job. It comes last, and so means that all is there.
    format_version: int
    others: tuple[str, ...]


def read_job(mark: Path, layout: Layout) -> dict[str, Any]:
    """Reads the file that says which job a finished folder holds."""
    kind = schema(settings=dict, fingerprints=dict)
    return migrated_job(read_json(mark, "name a new or empty folder", kind, layout.format_version))


def _other_settings(theirs: Mapping[str, Any], ours: Job) -> dict[str, tuple[Any, Any]]:
    """Returns their value and ours, for each setting that differs."""
    own = json.loads(json.dumps(ours.settings))  # as it would be stored
    stored = under_todays_auto(theirs["settings"], own)
    pairs = {name: (stored.get(name), own.get(name)) for name in own | stored}
    found = {name: x for name, x in pairs.items() if name not in _NOT_COMPARED and x[0] != x[1]}
    # Another method has other defaults throughout, and naming those would hide the cause.
    first = next((name for name in ("watch", "recipe", "method") if name in found), None)
    return {first: found[first]} if first else found


def difference(theirs: Mapping[str, Any], ours: Job) -> str | None:
    """Says how `theirs` differs, in the settings and in the fingerprints that `ours` has."""
    found = [
        f"{flag_of(name)} {_spell(other)} where this has {_spell(value)}"
        for name, (other, value) in _other_settings(theirs, ours).items()
    ]
    found += [
        f"other {name.replace('_', ' ')}"
        for name, value in ours.fingerprints.items()
        if theirs["fingerprints"].get(name) not in (value, *ours.aliases.get(name, ()))
    ]
    return ", and ".join(found[:3]) or None


def settings_to_give(theirs: Mapping[str, Any], ours: Job) -> dict[str, Any]:
    """Returns the settings that would bring `ours` nearer to `theirs`."""
    wanted = {name: x for name, (x, _) in _other_settings(theirs, ours).items() if x is not None}
    return {"method": theirs["settings"]["method"]} if wanted.get("recipe") == "paper" else wanted


def _spell(value: Any) -> str:
    return "unset" if value is None else {"True": "on", "False": "off"}.get(str(value), str(value))
