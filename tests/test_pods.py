"""`doctor`, schedulers, dealing cells out, and what researchers log."""

import shutil
import socket
import struct
from functools import partial

import jax
import numpy as np
import pytest
from array_record.python.array_record_module import ArrayRecordWriter
from etils import epath
from tensorboardX.proto.event_pb2 import Event

from attent_jax import InputError
from attent_jax.commands import trial
from attent_jax.commands.grids.dealing import Work, deal
from attent_jax.core import paths
from attent_jax.data.shards.array_records import ArrayRecordShards
from attent_jax.engine import devices, launch
from tests import samples
from tests.buckets import download, upload
from tests.host_setups import reverse_the_indices
from tests.processes import start_hosts, succeed
from tests.samples import HF
from tests.scored import read_rows
from tests.test_hosts import last_line
from tests.test_sources import as_tfrecord, prepare_tfds


@pytest.mark.four_devices
def test_doctor_passes_and_leaves_nothing(attent, pets, tmp_path):
    lines = attent(
        "doctor", "--out", tmp_path / "new/out", "--data", pets, "--model", HF
    ).splitlines()
    assert len(lines) == 14 and all(line.startswith("ok") for line in lines[:-1])
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_doctor_names_each_broken_set_up(attent, pets, tmp_path, monkeypatch):
    def failures(*flags, out=tmp_path / "out"):
        attent.refuses("doctor", "--out", out, *flags)
        return [
            x.split(maxsplit=1)[1] for x in attent.stdout.splitlines() if x.startswith("FAILED")
        ]

    (tmp_path / "file").touch()
    found = failures(
        "--data", tmp_path / "none", "--model", tmp_path / "file", out=tmp_path / "file/out"
    )
    assert [line.split(":")[0] for line in found] == ["writing", "model", "data"]

    samples.write_photos(data := shutil.copytree(pets, tmp_path / "data"), ["yak/a.png"])
    (data / "cat/a.png").write_bytes(b"\x89PNG")
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path)
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    exact = trial.Trial.update_on_the_cpu
    monkeypatch.setattr(trial.Trial, "update_on_the_cpu", lambda self: 1.01 * exact(self))
    fixes = ["[cuda12]", "--distributed", "XLA_FLAGS", "cat/a.png", "'yak'"]
    found = failures("--data", data, "--model", HF)
    assert all(fix in line for fix, line in zip(fixes, found, strict=True))


@pytest.mark.slow
def test_doctor_on_two_hosts_finds_a_folder_that_is_not_shared(tmp_path):
    succeed(start_hosts(tmp_path, 2, ["doctor", "--out", tmp_path / "out"]))
    folders = {host: tmp_path / f"disk{host}" for host in (0, 1)}
    for folder in folders.values():
        folder.mkdir()
    for host in start_hosts(tmp_path, 2, ["doctor", "--out", "out"], own_folders=folders):
        assert "sharing" in last_line(host)
        assert "not the same folder" in host.stdout


@pytest.mark.parametrize("broken", [0, 1])
@pytest.mark.slow
def test_hosts_end_cleanly_when_their_indices_are_not_their_ids(pets, tmp_path, broken):
    words = ["adapt", "--data", pets, "--model", HF, "--method", "tent", "--out", tmp_path / "run"]
    start = partial(start_hosts, tmp_path, 2, words, prepare=reverse_the_indices)
    lines = list(map(last_line, start(own_words={broken: ["--data", "nowhere"]})))
    assert "nowhere does not exist" in lines[broken]
    assert f"host {broken} stopped: --data nowhere" in lines[1 - broken]
    for line in map(last_line, start(own_words={0: ["--seed", 7]})):
        assert "host 0 has --seed 7 where host 1 has 0" in line


@pytest.mark.parametrize(
    ("variables", "gpus"),
    [
        ("LOCALID=0 STEP_TASKS_PER_NODE=1(x4) GPUS_ON_NODE=4", [0, 1, 2, 3]),
        ("LOCALID=1 STEP_TASKS_PER_NODE=2(x4) GPUS_ON_NODE=4", [2, 3]),
        ("LOCALID=1 STEP_TASKS_PER_NODE=2(x2),4 NODEID=2 GPUS_ON_NODE=4", [1]),
        ("LOCALID=1 STEP_TASKS_PER_NODE=2 GPUS_ON_NODE=8", [0, 1, 2, 3]),  # bound to its own four
        ("LOCALID=1 STEP_TASKS_PER_NODE=2 GPUS_PER_TASK=4", [0, 1, 2, 3]),
    ],
)
def test_a_slurm_task_takes_its_share_of_the_gpus(attent, pets, monkeypatch, variables, gpus):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    for variable in variables.split():
        monkeypatch.setenv(*f"SLURM_{variable}".split("="))
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    attent.adapt(pets, "--distributed")
    assert calls[0]["local_device_ids"] == gpus


def test_a_forgotten_flag_is_noticed(attent, pets, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")  # a batch script itself is one process
    attent.adapt(pets)
    assert "--distributed" not in attent.stderr
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    assert "one of 4 Slurm tasks" in attent.refuses_to_adapt(pets)


def test_a_name_that_leads_to_the_loopback_interface_is_refused(monkeypatch):
    monkeypatch.setattr(socket, "gethostbyname", {"debian": "127.0.1.1", "node": "10.0.0.5"}.get)
    for address in ("node:9", "localhost:9", "127.0.0.1:9", "[::1]:9"):
        launch.check_reachable(address)
    with pytest.raises(InputError, match="its IP address"):
        launch.check_reachable("debian:9")


def test_table_2_is_dealt_evenly_with_few_programs_for_each_host():
    work = [
        Work(method, model, images, 1, images * (1 if method < 2 else 2.5), 0)
        for model, images in enumerate([10_000, 10_000, 50_000])
        for method in range(16)
        for _ in range(45)
    ]
    shares = deal(work, [False] * len(work), 8)
    assert sorted(n for share in shares for n in share) == list(range(len(work)))
    assert max(len({work[n].program for n in share}) for share in shares) <= 12
    costs = [sum(work[n].cost for n in share) for share in shares]
    assert max(costs) < 1.02 * min(costs)
    # A restart keeps each host's cells, but new cells beside a finished grid are spread.
    done = {n for share in shares for n in share[: len(share) // 2]}
    assert deal(work, [n in done for n in range(len(work))], 8) == [
        x[len(x) // 2 :] for x in shares
    ]
    assert all(deal(work, [n >= 45 for n in range(len(work))], 8))


def test_a_dry_run_gives_the_cost_and_the_report_a_tidy_table(attent, pets, bucket, tmp_path):
    words = ["evaluate", "quick", "--model", HF, "--method", "source,tent", "--seed", "0,1"]
    words += [
        "--data",
        upload(pets, f"{bucket}/pets"),
        "--batch-size",
        4,
        "--out",
        tmp_path / "out",
    ]
    said = attent(*words, "--dry-run", "--plan-for-hosts", 2)
    assert "8 steps" in said and "3 compilations" in said and "about 28 requests" in said
    attent(*words, "--tensorboard", tmp_path / "logs")
    rows = read_rows(tmp_path / "out/report/quick-cells.csv")
    assert [(x["method"], x["seed"], x["lr"]) for x in rows[1:3]] == [
        ("source", "1", ""),
        ("tent", "0", "0.04"),
    ]
    for row in rows:
        error = attent.run_in(tmp_path / "out/cells" / row["cell"]).result["error"]
        assert float(row["error"]) == pytest.approx(error)
        assert len(logged(tmp_path / "logs" / row["cell"], "error")) == 2


def logged(folder, tag):
    found = {}
    for file in sorted(folder.iterdir()):
        contents = file.read_bytes()
        while contents:
            [length] = struct.unpack("<Q", contents[:8])
            event, contents = Event.FromString(contents[12 : 12 + length]), contents[16 + length :]
            found.update((event.step, x.simple_value) for x in event.summary.value if x.tag == tag)
    return found


@pytest.mark.slow
def test_tensorboard_has_each_steps_metrics(attent, pets, bucket, tmp_path):
    run = attent.adapt(pets, "--batch-size", 2, "--tensorboard", f"{bucket}/logs", method="tent")
    losses = dict(enumerate(run.column("loss", float, "steps"), 1))
    assert logged(download(f"{bucket}/logs", tmp_path / "logs"), "loss") == pytest.approx(losses)
    flags = ("--steps", 3, "--batch-size", 4, "--tensorboard", tmp_path / "training")
    attent("finetune", "--data", pets, "--model", HF, "--out", tmp_path / "model", *flags)
    assert list(logged(tmp_path / "training", "loss")) == [1, 2, 3]


@pytest.mark.parametrize(
    "options",
    ["group_size:1", "group_size:7,zstd", "group_size:3,brotli", "group_size:2,uncompressed"],
)
def test_array_records_are_read_as_their_own_library_wrote_them(tmp_path, options):
    rng = np.random.default_rng(0)
    records = [rng.bytes(size) for size in [0, 1, *rng.integers(0, 90_000, 60)]]
    writer = ArrayRecordWriter(str(tmp_path / "shard"), options)
    for record in records:
        writer.write(record)
    writer.close()
    shards = ArrayRecordShards([tmp_path / "shard"] * 2, [len(records)] * 2)
    assert [shards[index] for index in range(2 * len(records))] == records * 2


@pytest.mark.parametrize("kind", ["array_record", "tfrecord"])
def test_shards_are_read_in_place(attent, imagenet_model, bucket, tmp_path, monkeypatch, kind):
    folder, copied, copy = prepare_tfds(tmp_path), [], paths.copy_files
    if kind == "tfrecord":
        as_tfrecord(folder, folder := tmp_path / "records")
    monkeypatch.setattr(
        paths, "copy_files", lambda files, *to: copied.extend(files) or copy(files, *to)
    )
    attent.adapt(upload(folder, f"{bucket}/data"), model=imagenet_model)
    assert copied and {file.suffix for file in copied} <= {".json", ".txt"}


def test_only_a_gs_path_is_sent_to_a_bucket(tmp_path):
    assert not any(paths.is_remote(kind(tmp_path)) for kind in (str, epath.Path))
    assert paths.is_remote(epath.Path("gs://bucket/file"))
