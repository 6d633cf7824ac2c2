"""Every path as gs://, against a mock."""

import hashlib
import tempfile

import numpy as np
import pytest

from attent_jax.engine import tasks
from tests import samples
from tests.buckets import MockBuckets, download, upload
from tests.conftest import Run
from tests.samples import CHECKPOINTS, EXPECTED, HF
from tests.soak import assert_same_run
from tests.test_prepare import make_archive
from tests.test_sources import as_tfrecord, prepare_tfds


def test_collect_and_adapt_with_nothing_on_the_disk(
    attent, pets, bucket, tmp_path, stop_after, monkeypatch
):
    small = ("--batch-size", 2, "--moment-window", 4)
    local = attent.adapt(pets, "--stats", attent.collect(pets), *small, method="attent")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    inputs = ("--data", upload(pets, f"{bucket}/pets"), "--model", upload(HF, f"{bucket}/model"))
    attent("collect", *inputs, "--out", f"{bucket}/stats")
    command = ("adapt", *inputs, "--stats", f"{bucket}/stats", "--out", f"{bucket}/run")
    command += ("--batch-size", 2, "--method", "attent", "--moment-window", 4)
    stop_after(2)
    attent.refuses(*command)
    attent(*command)
    run = Run(download(f"{bucket}/run", tmp_path / "run"))
    assert (run.answers, run.column("file")) == (local.answers, local.column("file"))
    assert run.result["resumed_from_step"] == 2
    assert {path.name for path in run.folder.iterdir()} == {p.name for p in local.folder.iterdir()}
    assert "already finished" in attent(*command)
    for name, said in (
        ("run", "7 images"),
        ("stats", "class_means"),
        ("model", "ViT"),
        ("pets", "3 classes"),
    ):
        assert said in attent("inspect", f"{bucket}/{name}")
    assert "already holds" in attent.refuses("collect", *inputs, "--out", f"{bucket}/pets")
    assert not list(scratch.iterdir())


def test_the_newer_of_two_starts_takes_over(attent, pets, bucket, tmp_path, monkeypatch):
    flags = ("--data", pets, "--model", HF, "--method", "tent", "--batch-size", 2)
    command = ("adapt", *flags, "--out", f"{bucket}/run", "--checkpoint-every", 1)
    after, newer = tasks._after, []

    def overtaken(task, before, *rest):
        if before.steps == 2 and not newer:
            newer.append("started")
            attent(*command)
            newer.append(dict(MockBuckets.objects))
        return after(task, before, *rest)

    monkeypatch.setattr(tasks, "_after", overtaken)
    assert "taken over" in attent.refuses(*command)
    assert MockBuckets.objects == newer[1]
    attent("adapt", *flags, "--out", tmp_path / "unbroken")
    assert_same_run(download(f"{bucket}/run", tmp_path / "run"), tmp_path / "unbroken")


@pytest.mark.parametrize("kind", ["npz", "cifar-c", "labels", "array_record", "tfrecord"])
def test_each_kind_of_data(attent, imagenet_model, bucket, tmp_path, kind):
    folder, flags, model = tmp_path / "data", [], HF
    folder.mkdir()
    data = "{}"
    if kind == "npz":
        np.savez(folder / "x.npz", images=EXPECTED["images"], labels=np.arange(22) % 12)
        data = "{}/x.npz"
    elif kind == "cifar-c":
        np.save(folder / "fog.npy", EXPECTED["images"][:20])
        np.save(folder / "labels.npy", np.tile(np.arange(4), 5))
    elif kind == "labels":
        samples.write_photos(folder / "flat", ["a.png", "no suffix"])
        samples.write_photos(folder / "frost", ["1.png"], height=200, width=200)
        (folder / "labels.csv").write_text("a.png,cat\nno suffix,dog\n")
        data = "{}/flat"
        flags = ["--labels", "{}/labels.csv", "--frost", "{}/frost", "--corrupt", "frost:1"]
    else:
        prepared, model, data = prepare_tfds(folder), imagenet_model, "tfds:{}/crops:test"
        if kind == "tfrecord":
            as_tfrecord(prepared, folder / "records")
            data = "{}/records"
    local, remote = (
        attent.adapt(*(word.format(root) for word in [data, *flags]), model=model)
        for root in (folder, upload(folder, f"{bucket}/data"))
    )
    assert (remote.answers, remote.result["error"]) == (local.answers, local.result["error"])


def test_models_that_are_files(attent, pets, bucket, tmp_path):
    sharded = upload(CHECKPOINTS / "hf_sharded_bfloat16", f"{bucket}/sharded")
    single = upload(CHECKPOINTS / "timm_token", f"{bucket}/timm")
    npz = samples.save_npz(tmp_path / "m.npz", samples.to_google_layout(samples.hf_tensors(), 2))
    for remote, local in (
        (f"{sharded}/model.safetensors.index.json", CHECKPOINTS / "hf_sharded_bfloat16"),
        (f"{single}/model.safetensors", CHECKPOINTS / "timm_token"),
        (upload(npz, f"{bucket}/m.npz"), npz),
    ):
        assert attent("inspect", remote) == attent("inspect", local)
    for flag in ("--model", "--data", "--stats", "--labels"):
        assert f"{bucket}/nothing" in attent.refuses_to_adapt(pets, flag, f"{bucket}/nothing")


@pytest.mark.slow
def test_corrupt_finetune_evaluate_and_report(attent, pets, bucket, tmp_path):
    clean = upload(pets, f"{bucket}/pets")
    attent(
        "corrupt", "--data", clean, "--out", f"{bucket}/c", "--corrupt", "fog:5", "--image-size", 72
    )
    training = ("--model", HF, "--image-size", 72, "--steps", 2, "--batch-size", 4)
    attent("finetune", "--data", clean, *training, "--out", f"{bucket}/model")
    grid = ("--data", f"{bucket}/c", "--model", f"{bucket}/model", "--source-data", clean)
    grid += ("--corruption", "fog", "--method", "attent", "--reconstruction", "--clean", clean)
    config = upload(samples.DATA.parent.parent / "configs" / "quick.toml", f"{bucket}/mine.toml")
    attent("evaluate", config, *grid, "--out", f"{bucket}/out")
    del MockBuckets.objects["mock/out/report/mine.md"]
    attent("report", f"{bucket}/out")
    assert b"| fog | " in MockBuckets.objects["mock/out/report/mine.md"]
    assert "Ran 0 cells" in attent("evaluate", config, *grid, "--out", f"{bucket}/out")


def test_prepare(attent, bucket, tmp_path):
    make_archive(archive := tmp_path / "a.tar")
    flags = ("--checksum", hashlib.md5(archive.read_bytes()).hexdigest())
    attent("prepare", archive, *flags, "--out", tmp_path / "local")
    attent("prepare", upload(archive, f"{bucket}/a.tar"), *flags, "--out", f"{bucket}/tree")
    local, remote = (
        {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}
        for root in (tmp_path / "local", download(f"{bucket}/tree", tmp_path / "remote"))
    )
    assert local and remote == local
