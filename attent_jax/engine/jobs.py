"""A job is all that decides a result. Two starts, or two hosts, may share work only on one job."""

import json
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from attent_jax.core.errors import InputError
from attent_jax.core.settings import flag_of
from attent_jax.engine.device_groups import DeviceGroup
from attent_jax.engine.hosts import id_of

# Paths may move, and their fingerprints stand for them. Skipping changes no step that succeeded.
_NOT_COMPARED = {"data", "model", "stats", "classes", "labels", "frost", "clean", "skip_unreadable"}
_NOT_COMPARED |= {"index_column", "image_column", "label_column", "label_names", "first_label"}
_NOT_COMPARED |= {"prompt"}  # the fingerprint of the head stands for it
_BEFORE_IT_WAS_A_FLAG = {"eata_margin": 0.05, "foa_weight": 0.4}


class Job(TypedDict):
    settings: dict[str, Any]  # by the names of their flags
    fingerprints: dict[str, Any]  # of what the paths among them lead to
    revision: NotRequired[int]


def difference(theirs: Mapping[str, Any], ours: Job) -> str | None:
    """Says how `theirs` differs, in the settings and in the fingerprints that `ours` has."""
    ours = json.loads(json.dumps(ours))  # as it would be stored
    implied = {name: x for name, x in _BEFORE_IT_WAS_A_FLAG.items() if name in ours["settings"]}
    pairs = {
        name: ((implied | theirs["settings"]).get(name), ours["settings"].get(name))
        for name in ours["settings"] | theirs["settings"]
    }
    if ours["settings"].get("preprocess") is None:  # the model's own, which is not yet known
        pairs.pop("preprocess", None)
    found = [
        f"{flag_of(name)} {_spell(other)} where this has {_spell(value)}"
        for name, (other, value) in pairs.items()
        if name not in _NOT_COMPARED and other != value
    ]
    found += [
        f"other {name.replace('_', ' ')}"
        for name, value in ours["fingerprints"].items()
        if theirs["fingerprints"].get(name) != value
    ]
    return ", and ".join(found[:3]) or None


def _spell(value: Any) -> str:
    return "unset" if value is None else {"True": "on", "False": "off"}.get(str(value), str(value))


def check_agreement(group: DeviceGroup, job: Job) -> None:
    jobs = group.share(job)
    for host, theirs in enumerate(jobs[1:], 1):
        if found := difference(theirs, jobs[0]):
            raise InputError(
                f"the hosts disagree: host {id_of(host)} has "
                f"{found.replace(' this ', f' host {id_of(0)} ')}; run the same command on the "
                "same files on each"
            )
