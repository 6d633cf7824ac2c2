"""`attent doctor`: checks a set-up before it is paid for by the hour."""

import platform
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from attent_jax.assembly.images import OpenedData, open_images
from attent_jax.assembly.models import open_model, with_classes_of
from attent_jax.assembly.statistics import fitting_statistics
from attent_jax.commands.options import Doctor
from attent_jax.commands.scoring import Scorer
from attent_jax.commands.trial import Trial
from attent_jax.core.errors import InputError, RunError, explain, first_line
from attent_jax.core.paths import as_path, is_remote
from attent_jax.core.progress import say
from attent_jax.core.resize import PAPER_RESIZE
from attent_jax.core.settings import ModelSettings
from attent_jax.core.storage import STAGING_PREFIX, check_folder, replacing
from attent_jax.core.version import __version__
from attent_jax.data.batches import load_batches
from attent_jax.engine.device_groups import DeviceGroup, all_devices
from attent_jax.engine.devices import matmul_precision, unused_accelerator
from attent_jax.engine.hosts import id_of
from attent_jax.engine.launch import forgotten_flag
from attent_jax.engine.workspace import check_shared
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.heads.catalogue import head_of
from attent_jax.stored.states import read_state, write_state

_SECONDS_TO_READ, _MOST_READ = 10, 4096
_TOLERANCE = 1e-3  # of the update's length


class _Checks:
    """Runs each check on every host, and prints one line for all of them."""

    def __init__(self, group: DeviceGroup) -> None:
        self.group, self.failed = group, list[str]()

    def run(self, name: str, check: Callable[[], str], is_alike: bool = False) -> bool:
        try:
            own = (True, check())
        except Exception as error:  # whatever it is, the other checks may still tell something
            own = (False, explain(error) or f"{type(error).__name__}: {first_line(error)}")
        found = self.group.share(own)
        texts = [text for _, text in found]
        faults = [(host, text) for host, (holds, text) in enumerate(found) if not holds]
        if is_alike and not faults:
            faults = [
                (host, f"{text}, where host {id_of(0)} has {texts[0]}: make them alike")
                for host, text in enumerate(texts)
                if text != texts[0]
            ]
        if not faults:
            say(f"ok      {name}: {own[1]}")
            return True
        where = f" on host {id_of(faults[0][0])}" * (len(faults) < len(found))
        say(f"FAILED  {name}{where}: {faults[0][1]}")
        self.failed.append(name)
        return False


def doctor(settings: Doctor) -> None:
    checks = _Checks(group := all_devices())
    trial = cache(lambda: Trial(group))
    checks.run("versions", _versions, is_alike=True)
    checks.run("devices", lambda: _devices(group))
    checks.run("launch", lambda: _launch(settings, group))
    computes = checks.run("collective", lambda: _collective(trial()))
    computes = computes and checks.run("step", lambda: _step(trial()))
    _check_out(settings.out, checks, trial() if computes else None)

    images = cache(lambda: open_images(str(settings.data), settings.reading))
    named = ModelSettings(str(settings.model))
    model = cache(lambda: open_model(named))
    has_model = settings.model is not None and checks.run("model", lambda: _model(model()), True)
    if settings.data is not None and checks.run("data", lambda: _data(images()), True):
        checks.run("reading", lambda: _read_rate(images(), model() if has_model else None))
        if has_model and images().datasets[0].labelled and not head_of(model()).is_pixelwise:
            checks.run("labels", lambda: _labels(images(), model(), named))
    group.share("reported")  # a failure that is raised earlier would interrupt another's lines
    if checks.failed:
        raise RunError(f"these checks failed: {', '.join(checks.failed)}. Each line has its fix")
    say("All checks hold.")


def _versions() -> str:
    libraries = (f"{name} {version(name)}" for name in ("jax", "jaxlib", "flax", "optax"))
    return ", ".join(
        [f"attent-jax {__version__}", f"Python {platform.python_version()}", *libraries]
    )


def _devices(group: DeviceGroup) -> str:
    if fault := unused_accelerator():
        raise RunError(fault)
    device, precision = group.devices[0], matmul_precision(group.devices[0].platform, "float32")
    return f"{len(group.devices)} x {device.device_kind}, which multiply in {precision}"


def _launch(settings: Doctor, group: DeviceGroup) -> str:
    if settings.hosts.are_unsaid and (fault := forgotten_flag()):
        raise InputError(fault)
    return f"{group.host_count} host(s), of which this is host {id_of(jax.process_index())}"


def _collective(trial: Trial) -> str:
    if (found := trial.summed_ids) != (expected := sum(range(len(trial.images)))):
        raise RunError(f"a sum over all devices gave {found}, not {expected}: restart the hosts")
    return "a sum over all devices is right"


def _step(trial: Trial) -> str:
    expected = trial.update_on_the_cpu()
    error = np.linalg.norm(trial.update(trial.after_a_step) - expected) / np.linalg.norm(expected)
    if not error < _TOLERANCE:
        raise RunError(
            f"a small model's update is {error:.1e} of its length from the CPU's: unset XLA_FLAGS "
            "and LIBTPU_INIT_ARGS, and install the versions of requirements.lock"
        )
    return f"a small model's update is within {error:.0e} of the CPU's"


def _check_out(text: str, checks: _Checks, trial: Trial | None) -> None:
    group, made = checks.group, list[Path]()
    probe = STAGING_PREFIX + group.share(secrets.token_hex(8))[0]

    def write() -> str:
        check_folder(out := as_path(text))
        made.extend([] if is_remote(out) else [x for x in (out, *out.parents) if not x.exists()])
        own = out / f"{probe}-{jax.process_index()}"
        with replacing(own) as file:
            file.write(b"written")
        own.unlink()
        return f"{text} can be written to"

    def share() -> str:
        check_shared(as_path(text), group)
        return "all hosts see the same folder"

    def save(state: Any) -> str:
        if group.leads:
            write_state(as_path(text) / probe, {}, state, {})
        return "a checkpoint is written"

    def resume(trial: Trial) -> str:
        state, _ = read_state(as_path(text) / probe, trial.after_a_step, "check the file system")
        if not np.array_equal(trial.update(state), trial.update(trial.after_a_step)):
            raise RunError("a checkpoint came back changed: name an --out on another file system")
        return "every host reads it back whole"

    try:
        if checks.run("writing", write) and checks.run("sharing", share) and trial:
            if checks.run("saving", lambda: save(trial.after_a_step)):
                checks.run("resuming", lambda: resume(trial))
            if group.leads:
                (as_path(text) / probe).unlink(missing_ok=True)
    finally:
        for folder in made:
            with suppress(OSError):  # fails, as it should, unless it is empty
                folder.rmdir()


def _model(model: Checkpoint) -> str:
    statistics = "its own" if fitting_statistics(model) else "no"
    return f"a {model.family} with {statistics} statistics, fingerprint {model.fingerprint[:12]}"


def _data(images: OpenedData) -> str:
    sets: Sequence[Any] = images.datasets
    counts = f"{len(sets)} set(s) of {sum(dataset.size for dataset in sets):,} images in all"
    return f"{sets[0].layout}, {counts}, fingerprint {sets[0].fingerprint[:12]}"


def _read_rate(images: OpenedData, model: Checkpoint | None) -> str:
    segments = images.segments_for(model) if model else images.segments(224, PAPER_RESIZE)
    count, started = 0, time.perf_counter()
    batches = load_batches(segments, 64, skip_unreadable=images.settings.skip_unreadable)
    with closing(batches):
        for batch in batches:
            count += len(batch.whole)
            if count >= _MOST_READ or time.perf_counter() - started > _SECONDS_TO_READ:
                break
    return f"{count / (time.perf_counter() - started):,.0f} images a second, over {count:,}"


def _labels(images: OpenedData, model: Checkpoint, named: ModelSettings) -> str:
    model = with_classes_of(images.datasets[0], model, named)
    Scorer(images.segments_for(model), model, smooth=None)
    return "each is one of the model's classes"
