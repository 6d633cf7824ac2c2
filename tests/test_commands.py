"""`collect` and `adapt`, as a user runs them."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp
import pytest
import scipy.special
from PIL import Image

from attent_jax import InputError
from attent_jax.cli.main import main
from attent_jax.core.progress import progress
from attent_jax.core.storage import staged
from attent_jax.stored.statistics import load_statistics
from tests import samples
from tests.samples import CHECKPOINTS, EXPECTED, HF

RUN_PY = Path(__file__).parent.parent / "run.py"


@pytest.fixture(scope="module")
def stats(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stats")
    np.savez(folder / "source.npz", images=EXPECTED["images"][:12])
    flags = ["--data", folder / "source.npz", "--out", folder / "stats", "--model", HF]
    assert main(["collect", *map(str, flags), "--batch-size", "5"]) == 0
    return folder / "stats"


@pytest.mark.four_devices
def test_collect_then_adapt_gives_pytorchs_steps_and_a_whole_run_folder(attent, stats, tmp_path):
    labels = [2, 2, 2, 3, 3, 3, 3, 10, 10, 10]
    files = [
        f"{ {2: 'cat', 3: 'dog', 10: 'kiwi'}[label] }/{n}.png" for n, label in enumerate(labels)
    ]
    for file, image in zip(files, EXPECTED["images"][12:] // 2, strict=True):
        (tmp_path / "data" / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "data" / file)
    flags = ("--stats", stats, "--batch-size", 4, "--lr", 0.05, "--no-shuffle")
    run = attent.adapt(tmp_path / "data", *flags, method="attent+tent")

    for name in ("loss", "grad_norm"):
        expected = EXPECTED[f"hf/attent+tent/{name}"]
        np.testing.assert_allclose(run.column(name, float, "steps"), expected, rtol=2e-4)
    p = scipy.special.softmax(EXPECTED["hf/attent+tent/logits"], axis=1)
    assert run.column("prediction", int) == p.argmax(1).tolist()
    np.testing.assert_allclose(run.column("confidence", float), p.max(1), atol=1e-5)
    assert (run.column("file"), run.column("label", int)) == (files, labels)
    names = json.loads((HF / "config.json").read_text())["id2label"]
    assert run.column("class_name") == [names[index] for index in run.column("prediction")]

    result = run.result
    assert result["error"] == pytest.approx(100 * np.mean(p.argmax(1) != labels))
    assert (result["images"], result["device_count"], result["process_count"]) == (10, 4, 1)
    published = {"momentum": 0.9, "clip_norm": 1.0, "moments": 3, "attent_weight": 1.0}
    assert result["settings"].items() >= (published | {"lr": 0.05, "shuffle": False}).items()
    assert result["fingerprints"]["weights"] == load_statistics(stats).identity.weights_fingerprint
    assert (result["matmul_precision"], result["statistics"]["images"]) == ("float32", 12)
    params = ocp.PyTreeCheckpointer().restore(run.folder / "params")
    change = params["final_norm"]["scale"] - samples.hf_tensors()["vit.layernorm.weight"]
    assert 0 < np.abs(change).max() < 0.2
    assert "attent+tent, 10 images" in attent("inspect", run.folder)


@pytest.mark.four_devices
@pytest.mark.slow
def test_low_memory_gives_the_same_answers_and_bfloat16_close_ones(attent, stats, tmp_path):
    np.savez(
        tmp_path / "x.npz", images=np.concatenate([EXPECTED["images"] // k for k in range(1, 21)])
    )
    flags = (tmp_path / "x.npz", "--stats", stats, "--batch-size", 220, "--lr", 0.1)
    usual, low, half = (
        attent.adapt(*flags, *extra, method="attent+tent")
        for extra in ([], ["--memory", "low"], ["--precision", "bfloat16"])
    )
    assert low.result["execution"] == {"memory": "low", "slice_images": 28, "recomputes": True}
    assert half.result["matmul_precision"] == "bfloat16"
    expected = usual.column("confidence", float)
    np.testing.assert_allclose(low.column("confidence", float), expected, atol=1e-5)
    assert 0 < np.abs(np.subtract(half.column("confidence", float), expected)).max() < 0.02


def test_a_flat_folder_gets_predictions_and_no_error_in_code_point_order(attent, tmp_path):
    names = ["-1.png", "10.png", "2.png", "=1+1.png", "Z.png", 'a,"b".png', "é.png", "猫.png"]
    run = attent.adapt(
        samples.write_photos(tmp_path / "flat", names), "--no-shuffle", method="tent"
    )
    assert run.column("file") == ["'-1.png", *names[1:3], "'=1+1.png", *names[4:]]
    assert run.result["error"] is None
    assert set(run.column("label")) == {""}


def test_limit_takes_the_first_after_shuffling_and_noise_follows_the_image(attent, pets):
    noisy = (pets, "--corrupt", "gaussian_noise:5", "--seed", 3)
    whole, part, unshuffled = (
        attent.adapt(*noisy, *x) for x in ([], ["--limit", 3], ["--no-shuffle"])
    )
    assert part.column("file") == whole.column("file")[:3] != unshuffled.column("file")[:3]
    by_file = [dict(zip(r.column("file"), r.answers, strict=True)) for r in (whole, unshuffled)]
    assert by_file[0] == by_file[1]
    assert whole.result["segments"][0]["origin"] == "regenerated"
    assert attent.adapt(*noisy[:-1], 4).column("file") != whole.column("file")


def test_non_finite_steps_are_counted(attent, pets):
    run = attent.adapt(pets, "--batch-size", 2, "--lr", 1e38, "--clip-norm", 0, method="tent")
    assert run.column("skipped", int, "steps") == [0, 1, 1, 1]
    assert run.column("loss", str, "steps")[1:] == [""] * 3
    assert (run.result["skipped_steps"], run.result["unanswered"]) == (3, 5)
    assert run.column("prediction")[2:] == [""] * 5
    assert run.column("error", float, "steps")[1:] == [100] * 3


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--method", "atent"], "'atent': did you mean 'attent'"),
        (["--method", "tent+tent"], "twice"),
        (["--method", "source+tent"], "source+tent"),
        (["--batch-size", "0"], "--batch-size 0"),
        (["--batch-size", "many"], "'many'"),
        (["--batch-size", "1000000"], "65536"),
        (["--lr", "nan"], "--lr nan"),
        (["--lr", "inf"], "--lr inf"),
        (["--lr", "-1"], "--lr -1"),
        (["--moments", "6"], "--moments 6"),
        (["--limit", "0"], "--limit 0"),
        (["--seed", "-1"], "--seed -1"),
        (["--corrupt", "contrast:9"], "'9'"),
        (["--corrupt", "contrast"], "contrast:5"),
        (["--corrupt", "gausian_noise:1"], "did you mean 'gaussian_noise'"),
        (["--frost", "nowhere"], "nowhere"),
        (["--precision", "half"], "'half'"),
        (["--batchsize", "4"], "did you mean --batch-size"),
        (["--stats", "nowhere"], "nowhere"),
        (["--classes", "nowhere"], "nowhere"),
        (["--data", "nowhere"], "nowhere"),
        (["--data", "~nobody9/photos"], "~nobody9"),
        (["--lr", "1e39"], "--lr 1e+39"),
        (["--data", ""], "empty"),
        (["--out", "s3://bucket/run"], "s3://bucket/run"),
        (["--out", "gs://nobodys/run"], "gs://nobodys"),
        (["--checkpoint-every", "0"], "--checkpoint-every 0"),
        (["--clean", "somewhere"], "--reconstruction"),
        (["--coordinator", "127.0.0.1:1234"], "--num-processes"),
        (["--coordinator", "here", "--num-processes", "2", "--process-id", "0"], "HOST:PORT"),
        (["--coordinator", "127.0.0.1:1", "--num-processes", "2", "--process-id", "2"], "id 2"),
        (["--distributed", "--process-id", "0"], "either"),
    ],
)
def test_bad_input_is_refused_before_the_model_loads(attent, pets, flags, named):
    assert named in attent.refuses_to_adapt(pets, *flags, model="missing-model.npz")


def test_an_empty_folder_is_refused(attent, tmp_path):
    (tmp_path / "empty" / "cat").mkdir(parents=True)
    assert "holds no images" in attent.refuses_to_adapt(tmp_path / "empty", model="missing.npz")


def test_an_out_that_holds_something_is_left_alone(attent, pets, tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    for command in ("adapt", "collect"):
        for out in (tmp_path, tmp_path / "thesis.txt", tmp_path / "thesis.txt" / "run"):
            assert "thesis.txt" in attent.refuses(command, "--data", pets, "--out", out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["years of work"]


def test_two_commands_on_one_out_lose_nothing(tmp_path):
    with pytest.raises(InputError, match="is left in"), staged(tmp_path) as slower:
        (slower / "result.json").write_text("slower")
        with staged(tmp_path) as faster:
            (faster / "result.json").write_text("faster")
    [kept] = tmp_path.glob("kept-*")
    assert [(x / "result.json").read_text() for x in (tmp_path, kept)] == ["faster", "slower"]
    with staged(tmp_path):  # which clears what killed commands have left
        assert kept.exists()


def test_statistics_of_another_model_or_resizing_are_refused(attent, pets, stats, tmp_path):
    def refusal(*flags, model=HF):
        return attent.refuses_to_adapt(pets, *flags, model=model, method="attent")

    assert "attent collect" in refusal()
    assert "other weights" in refusal("--stats", stats, model=CHECKPOINTS / "timm_token")
    assert "--preprocess checkpoint" in refusal("--stats", stats, "--preprocess", "paper")
    assert "input size 16" in refusal("--stats", stats, "--image-size", 32)
    npz = samples.save_npz(tmp_path / "m.npz", samples.to_google_layout(samples.hf_tensors(), 2))
    assert "pixel mean" in refusal("--stats", stats, model=npz)


@pytest.mark.parametrize("damage", ["manifest", "newer", "arrays", "cut", "other values"])
def test_broken_statistics_get_one_line(attent, pets, stats, tmp_path, damage):
    broken = shutil.copytree(stats, tmp_path / "broken")
    manifest = json.loads((broken / "statistics.json").read_text())
    changes = {"newer": {"format_version": 2}, "other values": {"fingerprint": "0"}}.get(damage, {})
    text = json.dumps(manifest | changes)
    (broken / "statistics.json").write_text(text[:20] if damage == "manifest" else text)
    if damage == "arrays":
        shutil.rmtree(broken / "arrays")
    for file in broken.glob("arrays/**/d/*") if damage == "cut" else []:
        file.write_bytes(file.read_bytes()[:30])
    line = attent.refuses_to_adapt(pets, "--stats", broken, model="missing.npz")
    assert "broken" in line
    assert ("upgrade" in line) == (damage == "newer")


@pytest.mark.slow
def test_no_network_for_the_weights_is_one_line(pets, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # and never listens
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        environment = os.environ | {"HF_ENDPOINT": endpoint, "HF_HUB_CACHE": str(tmp_path / "hub")}
        impatient = "import time; time.sleep = float; from attent_jax.cli.main import run; run()"
        words = ["adapt", "--data", pets, "--out", tmp_path / "run"]
        command = [sys.executable, "-c", impatient, *words]  # so its retries do not wait
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert "google/vit-base-patch16-224" in line
    assert "network" in line
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_run_py_keeps_its_compilations_and_is_quiet_on_a_second_start(pets, tmp_path):
    environment = os.environ | {
        "XDG_CACHE_HOME": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    cached = []
    for out in ("first", "second"):
        flags = ["--data", pets, "--out", out, "--model", HF, "--method", "neo"]
        command = [sys.executable, RUN_PY, "adapt", *flags]
        done = subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")
        cached.append(set((tmp_path / "attent-jax" / "compiled").glob("*-cache")))
    assert cached[0]
    assert cached[0] == cached[1]


def test_progress_is_plain_lines_in_a_log_and_a_bar_on_a_terminal(capsys, monkeypatch):
    with progress("work", 4) as advance:
        advance(1), advance(1), advance(2)
    first, last = capsys.readouterr().out.splitlines()
    assert first.startswith("work: 1/4 images, ")
    assert last.endswith(" a second, 00:00 left")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    with progress("work", 4) as advance:
        advance(4)
    assert "\rwork: 100%" in capsys.readouterr().out
