"""Runs this project and PyTorch on the same photos, in turns and in separate processes.

    python benchmarks/compare.py --data PHOTOS --out results.jsonl

Each measurement is appended to --out as it is made, and the table is of all that the file holds.
"""

import argparse
import csv
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import measure

from attent_jax.data.listing import list_images
from attent_jax.models.vit.config import ViTConfig
from attent_jax.stored.statistics import SHIPPED, load_statistics

HERE = Path(__file__).parent

# Name → the method whose work it does, and its words. Neighbours are compared with each other.
# Fused attention returns no attention weights, so PyTorch cannot use it for Attent.
JOBS = {
    "attent+tent": ("attent+tent", "attent adapt --method attent+tent"),
    "torch-eager": ("attent+tent", "torch --method attent+tent --attention eager"),
    "attent+tent-tuned": ("attent+tent", "attent adapt --method attent+tent"),
    "torch-eager-tuned": ("attent+tent", "torch --method attent+tent --attention eager"),
    "attent+tent-low": ("attent+tent", "attent adapt --method attent+tent --memory low"),
    "torch-compiled": ("attent+tent", "torch --method attent+tent --attention eager --compile"),
    "tent": ("tent", "attent adapt --method tent"),
    "torch-tent-fused": ("tent", "torch --method tent --attention sdpa"),
    "source": ("source", "attent adapt --method source"),
    "torch-source-fused": ("source", "torch --method source --attention sdpa"),
    "collect": ("source", "attent collect --for attent"),
}
# The environment of the "-tuned" jobs: huge pages for both, and for JAX a device for each core.
TUNING = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1", "JAX_NUM_CPU_DEVICES": str(os.cpu_count())}


def gflop_an_image(method: str, vit: ViTConfig = ViTConfig()) -> float:
    """The matrix products that the result needs. Recomputing and unused tokens earn no credit."""
    square = 2 * vit.tokens * vit.width**2
    dense = 4 * square + 4 * vit.tokens * vit.width * vit.mlp_width
    attention = 4 * vit.tokens**2 * vit.width
    # The last block needs keys and values, and for Attent all queries and their scores as well.
    last_dense, last_attention = (
        (3 * square, attention / 2) if "attent" in method else (2 * square, 0)
    )
    if vit.pooling != "token":  # then the head reads every token of the last block
        last_dense, last_attention = dense, attention
    dense = (vit.depth - 1) * dense + last_dense
    attention = (vit.depth - 1) * attention + last_attention
    forward = (
        2 * (vit.tokens - vit.extra_tokens) * 3 * vit.patch_size**2 * vit.width + dense + attention
    )
    return (forward if method == "source" else forward + dense + 2 * attention) / 1e9


def run_job(name: str, work: Path, torch_python: str) -> dict:
    library, *words = JOBS[name][1].split()
    out = work / "out"
    if library == "torch":
        command = [torch_python, HERE / "torch_job.py", *words]
        command += ["--photos", work / "photos.txt", "--moments", work / "moments.npy"]
    else:
        command = [sys.executable, HERE.parent / "run.py", *words]
        command += ["--data", work / "photos", "--no-shuffle", "--exif", "ignore"]
        command += ["--preprocess", "paper"]
    with tempfile.TemporaryDirectory() as cache:  # so that every start is a first one
        caches = {"JAX_COMPILATION_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
        environment = os.environ | caches | (TUNING if name.endswith("-tuned") else {})
        record = measure([*command, "--out", out], environment)._asdict()
    if (out / "predictions.csv").exists():
        with (out / "predictions.csv").open(newline="") as file:
            record["predictions"] = [int(row["prediction"]) for row in csv.DictReader(file)]
    shutil.rmtree(out)
    rate = float(subprocess.check_output([sys.executable, HERE / "matmul_rate.py"]))
    return {"job": name, "matmul_gflops": rate} | record


def print_table(records: list[dict]) -> None:
    matmul = statistics.median(record["matmul_gflops"] for record in records)
    print("| job | runs | images/s | of matmul | first result | whole run | peak memory | same |")
    print("|---" * 8 + "|")
    first_predictions = {}
    for name, (method, _) in JOBS.items():
        runs = [record for record in records if record["job"] == name]
        if not runs:
            continue
        steady, first, whole, peak = (
            statistics.median(run[key] for run in runs)
            for key in ("steady", "first_result", "whole", "peak_gb")
        )
        same = ""
        if predictions := runs[0].get("predictions"):
            agreeing = np.equal(predictions, first_predictions.setdefault(method, predictions))
            same = f"{agreeing.sum()}/{len(agreeing)}"
        share = steady * gflop_an_image(method) / matmul
        print(
            f"| {name} | {len(runs)} | {steady:.2f} | {share:.0%} "
            f"| {first:.0f} s | {whole:.0f} s | {peak:.1f} GB | {same} |"
        )
    rates = [record["matmul_gflops"] for record in records]
    print(f"\nMatrix products: {matmul:.0f} GFLOP/s (from {min(rates):.0f} to {max(rates):.0f}).")
    print("`same` counts the predictions that equal those of the method's first job.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder of photos")
    parser.add_argument("--out", type=Path, required=True, help="a JSON Lines file to append to")
    parser.add_argument("--images", type=int, default=192)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--torch-python", default=sys.executable, help="if PyTorch lives elsewhere")
    options = parser.parse_args()
    files = list_images(options.data)[: options.images]
    if len(files) < 128 or len(files) % 64:
        parser.error(f"{len(files)} photos are not two or more whole batches of 64")

    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        (work / "photos").mkdir()
        photos = [work / "photos" / f"{number:06}.jpg" for number in range(len(files))]
        for file, photo in zip(files, photos, strict=True):
            shutil.copyfile(options.data / file, photo)
        (work / "photos.txt").write_text("\n".join(map(str, photos)))
        np.save(work / "moments.npy", load_statistics(SHIPPED).arrays()["attention_entropy"])
        for name in options.jobs * options.rounds:
            print(name, file=sys.stderr)
            try:
                record = run_job(name, work, options.torch_python)
            except subprocess.CalledProcessError as error:
                print(f"{name} does not work here (exit status {error.returncode})")
                continue
            with options.out.open("a") as file:
                print(json.dumps(record), file=file)
    print_table([json.loads(line) for line in options.out.read_text().splitlines()])


if __name__ == "__main__":
    main()
