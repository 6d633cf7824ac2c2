"""Odd paths, mended data, damaged work and hostile files cost no work and get one clear line."""

import os
import resource
import subprocess
import sys

import numpy as np
import pytest

from attent_jax import Adapter
from attent_jax.core.array_folders import save_arrays
from attent_jax.core.storage import staged
from tests.containers import flat, photos, write
from tests.samples import HF

FILES = photos(12)


def adapting(data, out, *flags):
    model = ("--model", HF, "--method", "tent", "--batch-size", 4, "--no-shuffle")
    return ("adapt", "--data", data, "--out", out, *model, *flags)


@pytest.mark.parametrize("name", ["Line [b]", "a*b?{c}", os.fsdecode(b"caf\xe9")], ids=range(3))
def test_any_path_holds_a_run_and_statistics(attent, tmp_path, name):
    data, folder = flat(tmp_path / name, FILES), tmp_path / name
    attent(*adapting(data, folder / "run"))
    attent("export", folder / "run", "--out", folder / "model")
    attent("collect", "--data", data, "--model", HF, "--for", "attent", "--out", folder / "stats")
    assert "from 12 images" in attent("inspect", folder / "stats")


def test_only_an_image_that_was_not_used_may_be_mended(attent, tmp_path):
    data = flat(tmp_path, FILES)
    attent(*adapting(data, tmp_path / "unbroken"))
    write(data / "9.png", FILES[8][:60])
    command = adapting(data, tmp_path / "run")
    assert "replace it" in attent.refuses(*command)
    write(data / "9.png", FILES[8])
    write(data / "1.png", FILES[1])
    assert "1.png has changed since it was used" in attent.refuses(*command)
    write(data / "1.png", FILES[0])
    attent(*command)
    run, unbroken = (attent.run_in(tmp_path / name) for name in ("run", "unbroken"))
    assert run.answers == unbroken.answers and run.result["resumed_from_step"] > 0


@pytest.mark.parametrize("harm", ["missing", "cut", "changed"])
def test_a_damaged_chunk_is_found_before_any_step(attent, tmp_path, stop_after, harm):
    command = adapting(flat(tmp_path, FILES), tmp_path / "run")
    stop_after(1)
    attent.refuses(*command)
    [chunk] = tmp_path.glob("run/.unfinished/rows-*")
    text = chunk.read_text()
    write(chunk, text[:40] if harm == "cut" else text.replace("1.png", "7.png"))
    if harm == "missing":
        chunk.unlink()
    assert "to start again" in attent.refuses(*command)
    assert "images" not in attent.stdout


def test_a_save_goes_through_a_link_and_stays_private(tmp_path):
    adapter, real, link = Adapter(HF, method="tent"), tmp_path / "real.npz", tmp_path / "link.npz"
    adapter.save(real)
    real.chmod(0o600)
    link.symlink_to(real)
    before = real.stat().st_size
    adapter.predict(FILES[0])
    adapter.save(link)
    assert link.is_symlink() and real.stat().st_size > before
    assert real.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="elsewhere a later save tidies up")
def test_a_kill_while_saving_leaves_no_file(tmp_path):
    script = (
        "import os, pathlib, sys; from attent_jax.core.storage import replacing\n"
        "with replacing(pathlib.Path(sys.argv[1])) as file: file.write(b'x'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "saved"]).returncode == 9
    assert not any(tmp_path.iterdir())


def test_a_full_disk_under_orbax_is_called_that(attent, tmp_path, monkeypatch):
    def fail(*_):
        raise ValueError(
            "RESOURCE_EXHAUSTED: Failed writing [OS error 28: No space left on device]"
        )

    monkeypatch.setattr("orbax.checkpoint.Checkpointer.save", fail)
    assert "disk is full" in attent.refuses(*adapting(flat(tmp_path, FILES), tmp_path / "run"))


def test_our_plots_inside_the_data_are_no_photos(attent, pets, tmp_path):
    data = flat(tmp_path, FILES)
    attent(*adapting(data, data / "runs/one"))
    write(data / "runs/one/drift.png", FILES[0])
    grid = ("evaluate", "quick", "--data", pets, "--model", HF, "--method", "source")
    attent(*grid, "--out", data / "grid")
    assert "already finished" in attent(*adapting(data, data / "runs/one"))


@pytest.mark.parametrize(
    "text",
    ["lr = " + "[" * 5000 + "]" * 5000, "a." * 50_000 + "a = 1", "# " + "x" * 2**20 + "\nlr = 1"],
    ids=["lists", "keys", "size"],
)
def test_a_config_past_the_limits(attent, tmp_path, text):
    line = attent.refuses("evaluate", write(tmp_path / "x.toml", text), "--out", tmp_path / "out")
    assert "too deeply" in line or "limit of 1 MiB" in line


def test_a_link_to_itself_is_skipped_and_escape_codes_stay_text(attent, tmp_path):
    data = flat(tmp_path, FILES)
    for name in ("loop\x1b[2J.png", "loop"):
        (data / name).symlink_to(name)
    run = attent.adapt(data, "--skip-unreadable", "--batch-size", 12)
    assert (run.result["images"], len(run.result["unreadable"])) == (12, 1)
    assert "\x1b" not in attent.stderr and r"loop\x1b[2J.png" in attent.stderr
    attent(*adapting(data, tmp_path / "\x1b[31m", "--skip-unreadable"))
    assert "\x1b" not in attent.stdout


def test_what_a_killed_command_staged_is_cleared_and_a_live_ones_is_not(tmp_path):
    script = (
        "import os, pathlib, sys; from attent_jax.core.storage import staged\n"
        "with staged(pathlib.Path(sys.argv[1])) as folder: (folder / 'x').touch(); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 9
    assert len(list(tmp_path.iterdir())) == 1
    with staged(tmp_path) as first:
        (first / "one").touch()
        with staged(tmp_path) as second:
            (second / "two").touch()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one", "two"]


def test_arrays_that_do_not_fit_fail_before_orbax_starts_its_threads(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            save_arrays(tmp_path / "arrays", {"a": np.random.default_rng(0).random(2**18)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not any(tmp_path.iterdir())
