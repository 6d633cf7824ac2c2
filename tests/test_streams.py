"""The protocols, the later methods and a user's own, as the commands run them."""

import re
import sys
from itertools import groupby
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from attent_jax.models.load import load_checkpoint
from attent_jax.models.parameters import layer_norms
from attent_jax.models.slicing import Slicing
from attent_jax.models.vit.network import ViT
from attent_jax.models.vit.sliced import SlicedViT
from attent_jax.stats import fisher
from attent_jax.stored.statistics import load_statistics
from tests.conftest import Run
from tests.samples import CHECKPOINTS, EXPECTED, HF
from tests.soak import assert_same_run, write_stream
from tests.speed import slow
from tests.stock_vit import stock_model
from tests.test_evaluate import entries

LEARNING = ("--lr", 1, "--batch-size", 4)


def segments(run, *keys):
    return [tuple(part[key] for key in keys) for part in run.result["segments"]]


def test_only_continual_carries_on_from_one_corruption_to_the_next(attent, pets):
    both = (pets, "--corrupt", "fog:5,snow:2", *LEARNING)
    reset, continual = (
        attent.adapt(*both, "--stream", x, method="tent") for x in ("reset", "continual")
    )
    snow = attent.adapt(pets, "--corrupt", "snow:2", *LEARNING, method="tent")
    assert reset.answers[7:] == snow.answers != continual.answers[7:]
    assert reset.answers[:7] == continual.answers[:7]
    assert segments(continual, "corruption", "reset") == [("fog:5", True), ("snow:2", False)]
    assert continual.column("segment", int) == [0] * 7 + [1] * 7


def test_gradual_rises_and_falls_and_passes_repeat(attent, pets):
    run = attent.adapt(pets, "--corrupt", "fog:3,snow:2", "--stream", "gradual", "--passes", 2)
    once = "fog:1 fog:2 fog:3 fog:2 fog:1 snow:1 snow:2 snow:1".split()
    assert segments(run, "corruption", "reset") == [(x, n == 0) for n, x in enumerate(2 * once)]
    each = attent.adapt(pets, "--corrupt", "fog:3,snow:2", "--passes", 2)
    assert segments(each, "corruption", "reset") == [
        (x, first) for x in ("fog:3", "snow:2") for first in (True, False)
    ]


def test_mixed_shuffles_the_same_images_together_and_scores_them_apart(attent, tmp_path):
    flags = (
        write_stream(tmp_path / "x.npz", 40),
        "--corrupt",
        "impulse_noise:5,contrast:5",
        "--limit",
        30,
    )
    apart, mixed = attent.adapt(*flags), attent.adapt(*flags, "--stream", "mixed")
    rows = [
        list(zip(*(r.column(x) for x in ("segment", "file", "prediction", "label")), strict=True))
        for r in (apart, mixed)
    ]
    assert sorted(rows[0]) == sorted(rows[1])
    assert len(list(groupby(mixed.column("segment")))) > 15
    assert segments(mixed, "corruption", "images", "error") == segments(
        apart, "corruption", "images", "error"
    )


def test_label_shift_only_reorders(attent, tmp_path):
    data = write_stream(tmp_path / "x.npz", 240)
    orders = (["sorted"], ["dirichlet"], ["dirichlet", "--dirichlet-alpha", 10], ["reset"])
    runs = [attent.adapt(data, "--stream", *order) for order in orders]
    assert len({tuple(sorted(run.column("file"))) for run in runs}) == 1
    changes = [len(list(groupby(run.column("label")))) for run in runs]
    assert changes[0] == 12 < changes[1] < changes[2] < changes[3]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--stream", "gradual"], "--corrupt"),
        (["--stream", "sorted", "--data", "{pets}/cat"], "by class"),
        (["--stream", "mixed", "--reconstruction"], "--stream"),
        (["--passes", 0], "--passes 0"),
        (["--method", "sar+deyo"], "keep one"),
        (["--method", "attent+neo"], "neo is no loss"),
        (["--method", "eata", "--params", "all"], "eta"),
        (["--method", "foa", "--model", CHECKPOINTS / "timm_mean"], "class token"),
        (["--method", "no.such:loss"], "No module named 'no'"),
        (["--method", "math:pi"], "is a float"),
        (["--method", "builtins:repr"], "gave a str"),
    ],
)
def test_bad_input(attent, pets, flags, named):
    assert named in attent.refuses_to_adapt(pets, *(str(x).format(pets=pets) for x in flags))


@pytest.mark.slow
def test_attent_explains_a_batch_that_is_too_small(attent, pets):
    flags = (pets, "--stats", attent.collect(pets), "--batch-size", 1)
    assert "--moment-window" in attent.refuses_to_adapt(*flags, method="attent")
    attent.adapt(*flags, "--moment-window", 4, method="attent")
    assert not attent.stderr


@pytest.mark.parametrize("method", ["attent+roid", "foa"])
@pytest.mark.slow
def test_random_draws_and_memories_resume_exactly(attent, tmp_path, stop_after, method):
    data = write_stream(tmp_path / "x.npz", 11)
    command = ("adapt", "--data", data, "--model", HF, "--stats", attent.collect(data), *LEARNING)
    command += (
        "--method",
        method,
        "--moment-window",
        8,
        "--corrupt",
        "fog:5,snow:5",
        "--stream",
        "mixed",
    )
    attent(*command, "--out", tmp_path / "unbroken")
    stop_after(2)
    assert attent._call([*command, "--out", tmp_path / "run"]) == 130  # ROID also prints a warning
    attent(*command, "--out", tmp_path / "run")
    assert_same_run(tmp_path / "run", tmp_path / "unbroken", tolerance=0)


@pytest.mark.four_devices
@pytest.mark.slow
def test_the_fisher_information_is_measured_only_when_asked(attent, tmp_path, monkeypatch):
    monkeypatch.setattr(fisher, "FISHER_IMAGES", 12)
    np.savez(data := tmp_path / "x.npz", images=EXPECTED["images"], labels=np.arange(22) % 12)
    usual = attent.collect(data)
    assert "--for eata" in attent.refuses_to_adapt(data, "--stats", usual, method="eata")
    stats = attent.collect(data, "--for", "all", "--batch-size", 5, "--no-shuffle")
    checkpoint = load_checkpoint(str(HF))

    @jax.jit
    @jax.grad
    def gradient(params, images):
        logits = stock_model(checkpoint.config)(checkpoint.weights | params, images).logits
        return -jax.nn.log_softmax(logits).max(-1).mean()

    parts = np.split(EXPECTED["images"][:12], [5, 10])
    squares = [ravel_pytree(gradient(layer_norms(checkpoint.weights), x))[0] ** 2 for x in parts]
    measured = load_statistics(stats).entries
    assert (measured["fisher"].images, measured["features"].images) == (12, 22)
    expected = np.average(squares, 0, [5, 5, 2])
    np.testing.assert_allclose(measured["fisher"].values[1:], expected, rtol=1e-3, atol=1e-8)
    assert attent.adapt(data, "--stats", stats, method="attent+eata").column("kept", table="steps")


def test_prompts_are_tokens_without_a_position_and_class_tokens_are_normalised():
    checkpoint, images = load_checkpoint(str(HF)), EXPECTED["images"][:3]
    prompts = np.random.default_rng(0).standard_normal((3, 16), np.float32)
    model = SlicedViT(ViT(checkpoint.config), Slicing(2))
    outputs = jax.jit(lambda w: model(w, images, class_tokens=True))(
        checkpoint.weights | {"prompts": prompts}
    )
    np.testing.assert_allclose(outputs.class_tokens, EXPECTED["prompted_class_tokens"], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "cells", "protocol"),
    [
        ("later-methods", 2, "reset, batch size 64"),
        ("continual", 1, "continual, batch size 64"),
        slow("gradual", 1, "gradual, batch size 64"),
        ("mixed", 1, "mixed, batch size 64"),
        slow("label-shift", 4, "sorted or dirichlet, batch size 64"),
        slow("passes", 1, "continual, 10 passes, batch size 64"),
        slow("batch-one", 2, "reset, batch size 1"),
    ],
)
def test_a_protocols_config_runs_and_is_named(attent, pets, tmp_path, name, cells, protocol):
    flags = (
        "--data",
        pets,
        "--model",
        HF,
        "--method",
        "neo",
        "--corruption",
        "fog,snow",
        "--seed",
        0,
    )
    said = attent("evaluate", name, *flags, "--out", tmp_path)
    assert f"Ran {cells} cells" in said and f"; protocol: {protocol}\n" in said
    results = [Run(path.parent).result for path in tmp_path.rglob("result.json")]
    means = [
        float(row["mean"])
        for row in entries(tmp_path, name)
        if "corruption=" not in row["row"] or "mean" in row["row"]
    ]
    assert np.mean(means) == pytest.approx(np.mean([result["error"] for result in results]))


@pytest.mark.four_devices
@pytest.mark.slow
def test_the_page_on_a_method_of_ones_own(attent, pets, tmp_path, monkeypatch):
    page = (Path(__file__).parent.parent / "docs" / "own-method.md").read_text("utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.S))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(code)
    (tmp_path / "photos").symlink_to(pets)
    stats = attent.collect(pets)
    for command in re.findall(r"^attent (.*)$", page, re.M):
        attent(*command.split(), "--model", HF, "--stats", stats)
    assert Run(tmp_path / "runs/gini").column("loss", float, "steps")[0] > 0
    assert Run(tmp_path / "runs/balanced").column("largest_share", float, "steps")[0] > 1 / 12

    (tmp_path / "mine.py").write_text(f"{code}\nedited = True\n")
    again = ("adapt", "--data", "photos", "--method", "attent+mine:gini", "--out", "runs/gini")
    assert "other method code" in attent.refuses(*again, "--model", HF, "--stats", stats)
    del sys.modules["mine"]
    attent("report", "compared"), attent("inspect", "runs/gini")
    assert "mine" not in sys.modules
