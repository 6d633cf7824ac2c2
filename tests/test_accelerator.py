"""The accelerator's benchmark, at a size that suits a CPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent.parent / "benchmarks" / "accelerator.py"


def benchmark(out, *flags):
    command = [sys.executable, SCRIPT, "--size", "small", "--libraries", "jax", "--out", out]
    done = subprocess.run([*command, *flags], capture_output=True, text=True)
    return done, [json.loads(line) for line in out.read_text().splitlines()]


@pytest.mark.slow
def test_it_checks_the_gradient_and_times_each_job(tmp_path):
    done, figures = benchmark(tmp_path / "figures.jsonl")
    assert done.returncode == 0, done.stderr
    errors = {x["precision"]: x["relative_error"] for x in figures if x["figure"] == "gradient"}
    assert errors["float32"] < 1e-4 < errors["bfloat16"] < 0.1
    timed = {(x["method"], x["precision"]) for x in figures if x.get("images_per_second", 0) > 0}
    methods = ("source", "attent+tent", "auto")
    assert timed == {(m, p) for m in methods for p in ("float32", "bfloat16")}
    assert all(x["gradient_steps"] > 0 for x in figures if x.get("method") == "auto")
    assert sum(x.get("tflops", 0) > 0 for x in figures) == 2


def test_it_stops_at_its_limit_and_keeps_earlier_figures(tmp_path):
    (tmp_path / "figures.jsonl").write_text('{"figure": "earlier"}\n')
    done, figures = benchmark(tmp_path / "figures.jsonl", "--seconds", "0.2")
    assert (done.returncode, figures) == (1, [{"figure": "earlier"}])
    assert "ran out of time" in done.stdout
