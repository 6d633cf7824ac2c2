"""Real processes, on the loopback interface and with cluster detection off."""

import json
import os
import signal
import socket
import time

import chex
import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from attent_jax.assembly.images import open_images
from attent_jax.cli.main import main
from attent_jax.core.resize import PAPER_RESIZE
from attent_jax.core.settings import DataSettings
from attent_jax.data import batches
from attent_jax.data.pipeline import Pipeline
from attent_jax.stored.statistics import load_statistics
from tests import samples
from tests.conftest import Run
from tests.processes import Started, start_hosts, succeed, write_statistics_slowly
from tests.samples import CHECKPOINTS, HF
from tests.soak import assert_same_run, write_stream
from tests.speed import slow


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A command with an uneven last batch and two damaged images, and its run on one device."""
    folder = tmp_path_factory.mktemp("job")
    names = [f"{name}/{n}.png" for name in ("cat", "dog", "fox") for n in range(8)]
    data = samples.write_photos(folder / "data", names)
    for damaged in ("cat/1.png", "cat/6.png"):
        (data / damaged).write_bytes(b"\x89PNG")
    inputs = ["--data", data, "--model", HF, "--batch-size", 7, "--skip-unreadable", "--no-shuffle"]
    assert main(["collect", *map(str, inputs), "--out", str(folder / "stats")]) == 0
    command = ["adapt", *inputs, "--stats", folder / "stats", "--lr", 0.1, "--clip-norm", 0]
    command += ["--method", "attent+tent"]
    command += ["--corrupt", "shot_noise:3"]
    succeed([Started([*command, "--out", folder / "alone"], folder / "log")])
    return folder, inputs, command


@pytest.mark.parametrize(("hosts", "devices"), [(2, 2), (4, 1), (1, 16)])
@pytest.mark.slow
def test_many_hosts_give_one_devices_answers(job, tmp_path, hosts, devices):
    folder, _, command = job
    succeed(start_hosts(tmp_path, hosts, [*command, "--out", tmp_path / "run"], devices))
    assert_same_run(tmp_path / "run", folder / "alone")
    result = Run(tmp_path / "run").result
    assert (result["process_count"], result["device_count"]) == (hosts, hosts * devices)


@pytest.mark.slow
def test_collect_on_two_hosts(job, tmp_path):
    folder, inputs, _ = job
    succeed(start_hosts(tmp_path, 2, ["collect", *inputs, "--out", tmp_path / "stats"]))
    ours, alone = (load_statistics(place / "stats").arrays() for place in (tmp_path, folder))
    # The hosts' sums are taken in another order, and high moments are far from 1.
    chex.assert_trees_all_close(ours, alone, atol=1e-5, rtol=1e-4)


@pytest.mark.slow
def test_finetune_on_two_hosts(attent, pets, tmp_path):
    command = ["finetune", "--data", pets, "--model", HF, "--steps", 4, "--batch-size", 5]
    attent(*command, "--out", tmp_path / "alone")
    succeed(start_hosts(tmp_path, 2, [*command, "--out", tmp_path / "two"]))
    ours, alone = (load_file(tmp_path / name / "model.safetensors") for name in ("two", "alone"))
    chex.assert_trees_all_close(ours, alone, atol=1e-6)


@pytest.mark.slow
def test_groups_on_two_hosts_give_the_cells_of_one_at_a_time(attent, pets, tmp_path):
    command = ["evaluate", "quick", "--data", pets, "--model", HF, "--source-data", pets]
    command += ["--method", "attent", "--seed", "0,1,2,3,4", "--batch-size", 3]
    attent(*command, "--out", tmp_path / "alone")
    command += ["--out", tmp_path / "pod", "--group-size", 1]
    hosts = start_hosts(tmp_path, 2, command, 2, prepare=write_statistics_slowly)
    succeed(hosts)
    assert sorted(host.stdout.count("7 images, error") for host in hosts) == [2, 3]
    cells = [path.parent for path in (tmp_path / "alone").rglob("result.json")]
    for cell in cells:
        ours, alone = Run(tmp_path / "pod" / cell.relative_to(tmp_path / "alone")), Run(cell)
        assert ours.column("prediction") == alone.column("prediction")
        confidences = [run.column("confidence", float) for run in (ours, alone)]
        np.testing.assert_allclose(*confidences, atol=1e-4)
        assert (ours.result["device_count"], ours.result["process_count"]) == (1, 1)
    tables = [(tmp_path / name / "report" / "quick.md").read_text() for name in ("pod", "alone")]
    assert (len(cells), tables[0]) == (5, tables[1])


def test_a_host_decodes_only_its_share(pets, monkeypatch):
    decoded, pixels = [], Pipeline.pixels
    monkeypatch.setattr(Pipeline, "pixels", lambda *x: decoded.append(x[2]) or pixels(*x))
    segments = open_images(str(pets), DataSettings(shuffle=False)).segments(16, PAPER_RESIZE)
    loaded = list(batches.load_batches(segments, 5, share=slice(3, 6)))
    assert (sorted(decoded), [len(batch.images) for batch in loaded]) == ([3, 4], [2, 0])


def last_line(started):
    assert started.status() != 0
    assert "Traceback" not in started.stderr
    return started.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("own", "named"),
    [
        (["--seed", 1], "host 1 has --seed 1 where host 0 has 0"),
        slow(["--model", CHECKPOINTS / "hf_sharded_bfloat16"], "other weights"),
        slow(["--data", "cat"], "other data"),
        slow(["--data", "nowhere"], "nowhere does not exist"),
    ],
)
def test_hosts_that_disagree_stop(pets, tmp_path, own, named):
    command = [
        "adapt",
        "--data",
        pets,
        "--model",
        HF,
        "--method",
        "tent",
        "--out",
        tmp_path / "run",
    ]
    for host in start_hosts(tmp_path, 2, command, own_words={1: own}, own_folders={1: pets}):
        assert named in last_line(host)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_an_out_that_is_not_shared_is_found_before_any_work(pets, tmp_path):
    folders = {host: tmp_path / f"disk{host}" for host in (0, 1)}
    for folder in folders.values():
        folder.mkdir()
    command = ["adapt", "--data", pets, "--model", HF, "--method", "tent", "--out", "run"]
    for host in start_hosts(tmp_path, 2, command, own_folders=folders):
        assert "not the same folder on hosts 0 and 1" in last_line(host)
        assert "images" not in host.stdout
    assert not [path for folder in folders.values() for path in folder.iterdir()]


@pytest.mark.slow
def test_a_missing_host_ends_the_others(pets, tmp_path):
    command = ["adapt", "--data", pets, "--out", tmp_path / "run", "--host-timeout", 5]
    for host in start_hosts(tmp_path, 3, command, absent=[2]):
        assert "not every host arrived within 5 s" in last_line(host)


def test_a_port_that_is_taken_is_one_line(pets, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        joining = ["--coordinator", address, "--num-processes", 2, "--process-id", 0]
        host = Started(
            ["adapt", "--data", pets, "--out", tmp_path / "run", *joining], tmp_path / "log"
        )
        assert f"cannot listen on --coordinator {address}" in last_line(host)


@pytest.mark.slow
def test_a_run_outlives_the_loss_of_each_host(tmp_path):
    data = write_stream(tmp_path / "stream.npz", 1500)
    command = ["adapt", "--data", data, "--model", HF, "--method", "tent", "--batch-size", 5]
    succeed([Started([*command, "--out", tmp_path / "unbroken"], tmp_path / "log")])
    command += ["--out", tmp_path / "run", "--checkpoint-every", 2, "--host-timeout", 20]
    chunks = tmp_path / "run" / ".unfinished"
    for victim, number in ((1, signal.SIGTERM), (1, signal.SIGKILL), (0, signal.SIGKILL)):
        before, hosts = len(list(chunks.glob("rows-*"))), start_hosts(tmp_path, 2, command)
        assert hosts[0].until(
            lambda n=before: time.sleep(0.01) or len(list(chunks.glob("rows-*"))) > n + 1
        )
        os.kill(hosts[victim].process.pid, number)
        assert all(host.status() != 0 for host in hosts)
        if victim:
            assert ("host 1 stopped" if number == signal.SIGTERM else "lost") in last_line(hosts[0])
    succeed([Started(command, tmp_path / "log", devices=3)])
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")
    assert json.loads((tmp_path / "run" / "result.json").read_text())["resumed_from_step"] >= 6


@pytest.mark.parametrize("flags", [[], ["--distributed"], ["--coordinator", "127.0.0.1:1"]])
def test_only_distributed_lets_jax_detect_a_cluster(attent, pets, monkeypatch, flags):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    numbers = ["--num-processes", 2, "--process-id", 1] if "--coordinator" in flags else []
    attent.adapt(pets, *flags, *numbers)
    asked = [(c.get("cluster_detection_method"), c.get("coordinator_bind_address")) for c in calls]
    assert asked == [[], [(None, None)], [("deactivate", "127.0.0.1:1")]][len(flags)]
