"""The real gcsfs, in real processes, against an emulator on the loopback interface."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests import samples
from tests.conftest import Run
from tests.emulator import BUCKET, Emulator
from tests.host_setups import as_on_a_new_host
from tests.processes import Started, start_hosts, succeed
from tests.samples import HF
from tests.test_hosts import last_line


@pytest.fixture
def emulator():
    yield (server := Emulator())
    server.close()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    names = [f"{name}/{n} [x].png" for name in ("cat", "dog", "fox") for n in range(8)]
    return samples.write_photos(tmp_path_factory.mktemp("photos"), names)


def start(emulator, folder, words, hosts=1):
    prepare = partial(as_on_a_new_host, emulator.address)
    if hosts == 1:
        return [Started(words, folder / "log", folder=folder, prepare=prepare)]
    return start_hosts(
        folder, hosts, words, own_folders=dict.fromkeys(range(hosts), folder), prepare=prepare
    )


@pytest.mark.slow
def test_two_hosts_evaluate_through_faults_and_a_kill(attent, emulator, photos, tmp_path):
    stats = attent.collect(photos, "--preprocess", "paper")
    grid = ["evaluate", "quick", "--model", HF, "--method", "tent,attent", "--seed", "0,1,2"]
    grid += ["--batch-size", 6, "--checkpoint-every", 1]
    attent(*grid, "--data", photos, "--stats", stats, "--out", tmp_path / "disk")

    grid += ["--data", emulator.upload(photos, "photos", markers=True), "--host-timeout", 60]
    grid += ["--stats", emulator.upload(stats, "stats", markers=True)]
    grid += ["--out", f"gs://{BUCKET}/out"]
    emulator.objects["out/"], emulator.fault_rate, emulator.delay = b"", 0.1, 0.002
    first = start(emulator, tmp_path, grid, hosts=2)

    def is_under_way(method):
        own = [name for name in list(emulator.objects) if f"/{method}" in name]
        return any(name.endswith("checkpoint.npz") for name in own) or any(
            x.endswith("result.json") for x in own
        )

    assert first[0].until(lambda: is_under_way("tent") and is_under_way("attent")), first[0].stderr
    for host in first:
        host.process.kill()
        host.status()
        assert "compiling" in host.stdout
    assert sum(name.endswith("result.json") for name in emulator.objects) < 6

    succeed(second := start(emulator, tmp_path, grid, hosts=2))
    assert not any("compiling" in host.stdout for host in second)
    assert all(emulator.faults[fault] for fault in (429, 503, "drop"))
    out = emulator.download("out", tmp_path / "bucket")
    cells = [path.parent for path in (tmp_path / "disk").rglob("result.json")]
    for cell in cells:
        ours = Run(out / cell.relative_to(tmp_path / "disk"))
        assert ours.column("prediction") == Run(cell).column("prediction")
        np.testing.assert_allclose(
            *(x.column("confidence", float) for x in (ours, Run(cell))), atol=1e-5
        )
    assert len(cells) == 6 and not [name for name in emulator.objects if ".unfinished" in name]
    assert (out / "report/quick.md").read_text() == (tmp_path / "disk/report/quick.md").read_text()


@pytest.mark.slow
def test_an_outage_is_no_damaged_image(attent, emulator, tmp_path):
    photos = samples.write_photos(tmp_path / "photos", [f"{n:03}.png" for n in range(300)])
    flags = ["--skip-unreadable", "--no-shuffle", "--batch-size", 16]
    words = ["adapt", "--data", emulator.upload(photos, "photos"), "--model", HF, *flags]
    words += ["--method", "source", "--out", f"gs://{BUCKET}/run"]
    emulator.is_down = lambda kind, name: name == "photos/101.png"  # which no fingerprint reads
    assert "the bucket does not answer" in last_line(*start(emulator, tmp_path, words))
    emulator.is_down = lambda kind, name: False
    succeed(start(emulator, tmp_path, words))
    run = Run(emulator.download("run", tmp_path / "run"))
    assert run.result["resumed_from_step"] >= 5 and not run.result["unreadable"]
    assert run.column("prediction") == attent.adapt(photos, *flags).column("prediction")


@pytest.mark.slow
def test_two_hosts_list_many_folders_once_between_them(emulator, imagenet_model, tmp_path):
    from attent_jax.data.imagenet import class_names

    files = [f"{wnid}/{n}.png" for wnid in list(class_names())[:100] for n in range(2)]
    data = emulator.upload(samples.write_photos(tmp_path / "photos", files), "photos", True)
    emulator.objects["photos/n01440764_$folder$"] = b""
    words = ["doctor", "--data", data, "--model", imagenet_model, "--out", f"gs://{BUCKET}/new"]
    succeed(hosts := start(emulator, tmp_path, words, hosts=2))
    assert all("200 images in all" in host.stdout for host in hosts)
    assert emulator.count("list", "photos") <= 4
    assert emulator.count("download", "photos") == 2 * 2 * 200  # for a fingerprint, and the rate
    assert not [name for name in emulator.objects if Path(name).parts[0] == "new"]


def test_an_empty_bucket_is_there_for_a_role_that_may_only_list_it(emulator, tmp_path):
    emulator.hides_bucket = True
    for bucket, cause in ((BUCKET, "/photos does not exist"), ("other", "no such bucket")):
        words = ["inspect", f"gs://{bucket}/photos"]
        assert cause in last_line(*start(emulator, tmp_path, words))
