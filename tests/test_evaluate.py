"""`attent evaluate` and its configs."""

import csv
import shlex
import shutil

import jax
import numpy as np
import pytest

from attent_jax.commands.grids.config import read_config, shipped_configs
from attent_jax.commands.grids.points import points_of
from attent_jax.engine import loop
from tests import samples
from tests.conftest import Run
from tests.samples import CHECKPOINTS, HF
from tests.speed import slow

# For each config: its cells, the entries of its first table, and those that the paper has too.
SHIPPED = {
    "figure2": (45 * (7 + 11 + 11), 29, 29),
    "quick": (3, 3, 3),
    "table1": (45 * 10, 10, 10),
    "table2": (45 * 16 * 3, 48, 45),
    "table3": (45 * 5 * 10, 50, 50),
    "table4": (45 * 4, 4, 4),
    "table5": (45 * 4, 4, 4),
    "table6": (45 * 8, 8, 8),
}


def entries(out, name, metric="error"):
    with (out / "report" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return [row for row in csv.DictReader(file) if row["metric"] == metric]


@pytest.mark.slow
def test_the_configs_hold_the_papers_grids():
    counts = {name: len(points_of(read_config(name).blocks)) for name in shipped_configs()}
    assert counts.items() >= {name: cells for name, (cells, _, _) in SHIPPED.items()}.items()


def on_tiny_models(name, pets):
    """The command that runs a config for one corruption and one seed."""
    points = points_of(read_config(name).blocks)
    tiny = {"resnet50": CHECKPOINTS / "hf_resnet"}
    models = [f"{model}={tiny.get(model, HF)}" for model in {point["model"] for point in points}]
    data = [f"{data}={pets}" for data in {point["data"] for point in points}]
    flags = ("--source-data", pets, "--corruption", "fog", "--seed", 0)
    return ("evaluate", name, "--model", *models, "--data", *data, *flags)


def check_first_table(out, name):
    found = entries(out, name, "reconstruction" if name == "table5" else "error")
    assert (len(found), sum(bool(row["published"]) for row in found)) == SHIPPED[name][1:]
    assert len({(row["row"], row["column"]) for row in found}) == len(found)
    assert all(row["mean"] for row in found)
    assert all("other weights" in row["not_comparable"] for row in found if row["published"])


# The other two compile twenty methods between them, so test_report.py writes their results.
@pytest.mark.parametrize(
    "name", ["quick", *map(slow, ["figure2", "table3", "table4", "table5", "table6"])]
)
def test_a_config_runs_to_its_report(attent, pets, tmp_path, name):
    attent(*on_tiny_models(name, pets), "--out", tmp_path)
    check_first_table(tmp_path, name)
    plots = {path.stem.removeprefix(f"{name}-") for path in tmp_path.glob("report/*.png")}
    absent = {"figure2": set(), "table6": {"sensitivity", "entropy-shift"}}.get(
        name, {"sensitivity"}
    )
    assert plots == {"stream", "entropy-shift", "sensitivity"} - absent


@pytest.mark.slow
def test_a_sweep_compiles_once_and_each_cell_is_adapts_run(attent, pets, tmp_path, caplog):
    stats = attent.collect(pets, "--preprocess", "paper")
    shared = ("--stats", stats, "--preprocess", "paper", "--batch-size", 5, "--momentum", 0.5)
    sweep = ("--lr", "0.01,0.5", "--moments", "1,4", "--tfa-mean-weight", "1,3", "--seed", "0,1")
    grid = ("evaluate", "quick", "--data", pets, "--model", HF, "--out", tmp_path / "out")
    loop._ENGINES.clear()
    with jax.log_compiles():
        attent(*grid, *shared, *sweep, "--method", "attent+tfa", "--corruption", "fog,snow")
    assert sum(m.startswith("Compiling") and "uint8[" in m for m in caplog.messages) == 1

    last = ("--lr", 0.5, "--moments", 4, "--tfa-mean-weight", 3, "--seed", 1, "--corrupt", "snow:5")
    alone = attent.adapt(pets, *shared, *last, method="attent+tfa")
    [cell] = tmp_path.glob("out/cells/*/*/*lr=0.5,*moments=4,tfa_mean_weight=3*/snow-5/seed-1")
    assert Run(cell).answers == alone.answers
    assert Run(cell).column("loss", table="steps") == alone.column("loss", table="steps")


def test_a_failed_cell_stops_no_other_and_only_it_runs_again(attent, tmp_path, stop_after):
    names = [f"{name}/5/cat/{n}.png" for name in ("fog", "snow", "frost") for n in range(4)]
    tree, out = samples.write_photos(tmp_path / "c", names, height=16, width=16), tmp_path / "out"
    whole = (tree / "fog/5/cat/3.png").read_bytes()
    (tree / "fog/5/cat/3.png").write_bytes(whole[:50])
    grid = ("evaluate", "quick", "--data", tree, "--model", HF, "--out", out, "--method", "tent")
    grid += ("--corruption", "fog,snow,frost")
    line = attent.refuses(*grid)
    assert "1 of 3 cells failed" in line and "fog/5/cat/3.png" in line
    assert [bool(row["mean"]) for row in entries(out, "quick")] == [False, True, True, False]
    assert "1 of 3 cells are not finished" in (out / "report" / "quick.md").read_text()

    (tree / "fog/5/cat/3.png").write_bytes(whole)
    assert "3 cells of 12 images in all. 1 cells of 4 images" in attent(*grid, "--dry-run")
    assert "Ran 1 cells; 2 were finished" in attent(*grid, "--skip-unreadable")
    shutil.copy(tree / "fog/5/cat/0.png", tree / "snow/5/cat/1.png")
    assert "other data" in attent.refuses(*grid)


@pytest.mark.four_devices
@pytest.mark.slow
def test_groups_stop_on_a_signal_and_go_on(attent, pets, tmp_path, stop_after):
    grid = ("evaluate", "quick", "--data", pets, "--model", HF, "--method", "tent")
    grid += ("--seed", "0,1,2", "--batch-size", 2)
    attent(*grid, "--out", tmp_path / "whole")
    stop_after(2)
    assert "repeat the command" in attent.refuses(*grid, "--out", tmp_path / "groups")
    attent(*grid, "--out", tmp_path / "groups", "--group-size", 2)
    whole, groups = (
        [Run(path) for path in sorted((tmp_path / name).glob("cells/*/*/*/*/*"))]
        for name in ("whole", "groups")
    )
    assert [(r.result["resumed_from_step"], r.result["device_count"]) for r in groups] == [
        (2, 2),
        (0, 2),
        (0, 2),
    ]
    for ours, theirs in zip(groups, whole, strict=True):
        confidences = [run.column("confidence", float) for run in (ours, theirs)]
        np.testing.assert_allclose(*confidences, atol=1e-5)


def test_statistics_from_other_source_data_are_refused(attent, pets, tmp_path):
    grid = ("evaluate", "quick", "--data", pets, "--model", HF, "--method", "attent")
    grid += ("--out", tmp_path, "--source-data")
    attent(*grid, pets)
    assert "other data" in attent.refuses(*grid, pets / "cat", "--seed", 1)


def test_a_dry_run_counts_and_writes_nothing(attent, pets, tmp_path):
    flags = ("--data", pets, "--model", HF, "--source-data", pets, "--out", tmp_path / "out")
    lines = attent(
        "evaluate", "configs/table4.toml", *flags, "--limit", 5, "--dry-run"
    ).splitlines()
    assert lines[0].startswith("collect: 7 images")
    assert lines[1] == "vit-b16/imagenet-c/source,limit=5/gaussian_noise-5/seed-0: 5 images"
    assert lines[181].startswith("180 cells of 900 images")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_missing_cifar_model_gets_the_command_that_makes_it(attent, pets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = shutil.copytree(pets, tmp_path / "my $data")
    grid = (
        "evaluate",
        "table2",
        "--data",
        f"cifar10-c={pets}",
        "--source-data",
        source,
        "--out",
        "out",
    )
    program, *words = shlex.split(attent.refuses(*grid).partition("make it with: ")[2])
    assert (program, words[0]) == ("attent", "finetune")
    attent(*words, "--model", HF, "--steps", 1, "--batch-size", 4)
    said = attent(*grid, "--dry-run")
    assert "Leaving out cifar100-c and imagenet-c" in said and "720 cells" in said


@pytest.mark.parametrize(
    ("text", "flags", "named"),
    [
        ("seeds = [1]", [], "'seeds': did you mean 'seed'"),
        ("[[grid]]\nbatchsize = 4", [], "did you mean 'batch_size'"),
        ("[grid]\nlr = 1", [], "[[grid]]"),
        ('lr = "high"', [], "lr = 'high'"),
        ("seed = true", [], "whole number"),
        ("lr = nan", [], "nan"),
        ("seed = []", [], "empty"),
        ('params = "some"', [], "ln, early, cls, all"),
        ('method = ["tent", "atent"]', [], "did you mean 'attent'"),
        ('corruption = "fogg"', [], "did you mean 'fog'"),
        ('corruption = "fog:5"', [], "severity"),
        ('columns = "methods"', [], "did you mean 'method'"),
        ('[[grid]]\ntitle = "x"', [], "move it above"),
        ("", ["--data", "data={pets}/cat"], "has no labels"),
        ("# nothing", [], "is empty"),
        ("lr = ", [], "line 1"),
        ('corruption = "fog"', ["--severity", "5,9"], "'9'"),
        ("", ["--seed", "0,x"], "--seed 'x'"),
        (
            "",
            ["--seed", ",".join(map(str, range(400))), "--lr", ",".join(["1"] * 400)],
            "10,000 at most",
        ),
        ("", ["--group-size", 3], "--group-size 3"),
        ("", ["--stats", "vit-b61=x"], "did you mean 'vit-b16'"),
        ('data = ["a", "b"]', [], "NAME=PATH"),
        ('method = "attent"', ["--model", HF], "--source-data vit-b16=DIR"),
        ('method = "cfa"', ["--model", HF, "--source-data", "{pets}/cat"], "need labels"),
    ],
)
def test_bad_input_is_refused_before_any_work(attent, pets, tmp_path, text, flags, named):
    (tmp_path / "mine.toml").write_text(f"{text}\n" if text else "seed = 0\n")
    flags = [str(flag).format(pets=pets) for flag in flags]
    model = () if "--model" in flags else ("--model", "missing.npz")
    data = () if "--data" in flags else ("--data", pets)
    grid = ("evaluate", tmp_path / "mine.toml", *data, "--out", tmp_path / "out")
    assert named in attent.refuses(*grid, *model, *flags)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_may_be_saved_on_windows(tmp_path, encoding):
    text = 'title = "Données à l\'épreuve"\r\nMethod = "tent"\r\nbatch-size = [8, 16]\r\n'
    (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
    config = read_config(str(tmp_path / "mine.toml"))
    assert config.title == "Données à l'épreuve"
    assert config.blocks == [{"method": ["tent"], "batch_size": [8, 16]}]
