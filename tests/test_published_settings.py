"""The later methods take their authors' settings for the model and the data at hand."""

import pytest

from attent_jax.data import imagenet
from tests import samples
from tests.containers import WRITERS, model_like, photos
from tests.samples import CHECKPOINTS


@pytest.fixture
def planned(attent, tmp_path, monkeypatch):
    """The settings that a run would have."""

    def settings(data, *flags):
        jobs = []

        def stop(task, *_):
            jobs.append(task.job)
            raise KeyboardInterrupt

        monkeypatch.setattr("attent_jax.commands.adapt.run_task", stop)
        attent._call(["adapt", "--data", data, "--out", tmp_path / "run", *flags])
        return jobs[0].settings

    return settings


@pytest.mark.parametrize(("classes", "margin"), [(10, 0.4), (100, 0.1), (1000, 0.05)])
def test_the_cosine_margin_follows_the_classes(planned, tmp_path, classes, margin):
    tensors = samples.random_hf_tensors(classes=classes)
    flags = (
        "--model",
        model_like(tmp_path / "m", tensors=tensors, id2label=None),
        "--method",
        "eta",
    )
    data = samples.write_photos(tmp_path / "data", ["a.png"])
    assert planned(data, *flags)["eata_margin"] == margin
    assert planned(data, *flags, "--eata-margin", 0.3)["eata_margin"] == 0.3


def test_a_resnet_has_its_own_rate_also_in_a_grid(attent, planned, tmp_path):
    [data] = WRITERS["class_folders"](tmp_path / "data", photos(2), [0, 1], ["00", "01"])
    flags = ("--model", CHECKPOINTS / "hf_resnet", "--method", "eta")
    rates = [planned(data, *flags, "--batch-size", size)["lr"] for size in (64, 16)]
    assert rates == [0.00025, 0.000125]
    grid = ("evaluate", "quick", "--data", data, "--out", tmp_path / "out", *flags, "--dry-run")
    listed = attent(*grid, "--lr", "0.00025,0.001", "--batch-size", 64)
    assert "lr=0.001" in listed and "lr=0.00025" not in listed


def test_foas_weight_is_lower_on_imagenet_r(attent, planned, imagenet_model, tmp_path):
    wnid = list(imagenet.class_names())[imagenet.class_subsets()["imagenet_r"][0]]
    plain, renditions = (
        samples.write_photos(tmp_path / x, [f"{wnid}/a.png", f"{wnid}/b.png"])
        for x in ("plain", "imagenet-r")
    )
    stats = attent.collect(plain, "--for", "foa", model=imagenet_model)
    flags = ("--model", imagenet_model, "--method", "foa", "--stats", stats)
    assert [planned(data, *flags)["foa_weight"] for data in (plain, renditions)] == [0.4, 0.2]


@pytest.mark.slow
def test_roid_says_that_its_confidences_are_no_probabilities(attent, pets):
    run = attent.adapt(pets, method="roid")
    assert "no probabilities" in attent.stderr
    assert run.result["confidence_is_probability"] is False
