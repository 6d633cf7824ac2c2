"""Times ViT-S and DINOv2-S on a CPU, beside PyTorch and onnxruntime, in one run.

    pip install ".[benchmark,onnx]" && python benchmarks/small_models.py

The jobs are inference on 1 and 16 images, and a step of Tent on 16, with the published weights.
Each library has a process of its own, and they take turns for several rounds. The table has the
median times, and the step's share of the machine's matrix-multiply rate.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

MODELS = {
    "ViT-S": "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
    "DINOv2-S": "facebook/dinov2-small",
}
JOBS = {"1 image": 1, "16 images": 16, "step": 16}
CLASSES, SECONDS = 10, 1.5  # of DINOv2's random head; that a job is repeated for in each round


def pixels(count):
    return np.random.default_rng(0).integers(0, 256, (count, 224, 224, 3), np.uint8)


def with_a_head(name):
    from dataclasses import replace

    from attent_jax.assembly.models import open_model
    from attent_jax.core.settings import ModelSettings

    checkpoint = open_model(ModelSettings(name, image_size=224))
    if "dinov2" not in name:
        return checkpoint
    config = replace(checkpoint.config, classes=CLASSES)
    kernel = np.random.default_rng(0).normal(0, 0.02, (config.feature_width, CLASSES))
    head = {"head/kernel": np.float32(kernel), "head/bias": np.zeros(CLASSES, np.float32)}
    return replace(checkpoint, config=config, weights=checkpoint.weights | head)


def in_jax(name):
    import jax

    from attent_jax import Batch, Frozen, make_method
    from attent_jax.api.functions import on_one_device
    from attent_jax.core.settings import ComputeSettings
    from attent_jax.engine.compiling import tuned_jit

    checkpoint = with_a_head(name)
    model = on_one_device(checkpoint, ComputeSettings(16))
    # Random pixels all get one answer, on which the collapse watch would spend a further pass.
    method = make_method(model, "tent", on_collapse="ignore")
    frozen = jax.device_put(Frozen(checkpoint.weights, {}))
    state, predict = method.init(frozen), jax.jit(method.predict)
    step = tuned_jit(method.step, model)

    def run(job, images):
        if job == "step":
            return jax.block_until_ready(step(frozen, state, Batch.of(images)))
        return np.asarray(predict(frozen, state, images))

    return run


def in_onnxruntime(name):
    import onnxruntime

    from attent_jax.models.formats.onnx_writer import onnx_graph

    checkpoint = with_a_head(name)
    graph = onnx_graph(checkpoint.config, checkpoint.weights, {})
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    return lambda job, images: session.run(["logits"], {"pixels": images})


def in_torch(compiles, name):
    import timm
    import torch
    from transformers import Dinov2ForImageClassification

    if "dinov2" in name:
        model = Dinov2ForImageClassification.from_pretrained(name, num_labels=CLASSES)
    else:
        model = timm.create_model(f"hf-hub:{name}", pretrained=True)
    model.eval().requires_grad_(False)
    norms = [module for module in model.modules() if isinstance(module, torch.nn.LayerNorm)]
    params = [param.requires_grad_() for norm in norms for param in norm.parameters()]
    optimizer = torch.optim.SGD(params, lr=0.001, momentum=0.9)

    def logits(images):
        output = model(images.permute(0, 3, 1, 2) / 127.5 - 1)
        return getattr(output, "logits", output)

    forward = torch.compile(logits, dynamic=False) if compiles else logits

    def run(job, images):
        with torch.inference_mode(job != "step"):
            log_p = forward(torch.from_numpy(images)).log_softmax(-1)
        if job == "step":
            optimizer.zero_grad()
            (-(log_p.exp() * log_p).sum(-1).mean()).backward()
            optimizer.step()

    return run


LIBRARIES = {
    "attent-jax": in_jax,
    "onnxruntime": in_onnxruntime,
    "PyTorch, eager": partial(in_torch, False),
    "PyTorch, compiled": partial(in_torch, True),
}


def serve_timings(library):
    """Times each job that it reads, and waits in between, so that the libraries can take turns."""
    runs = {model: LIBRARIES[library](name) for model, name in MODELS.items()}
    for line in sys.stdin:
        model, job = json.loads(line)
        images, seconds = pixels(JOBS[job]), []
        runs[model](job, images)
        while sum(seconds) < SECONDS:
            started = time.perf_counter()
            runs[model](job, images)
            seconds.append(time.perf_counter() - started)
        print(statistics.median(seconds), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument("--torch-python", default=sys.executable, help="a Python with PyTorch")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve_timings(options.serve)
        return
    from compare import gflop_an_image

    workers, times, rates = {}, defaultdict(list), []
    for library in options.libraries:
        python = options.torch_python if "PyTorch" in library else sys.executable
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        workers[library] = subprocess.Popen([python, __file__, "--serve", library], **pipes)
    cells = [(model, job) for model in MODELS for job in JOBS]
    for _ in range(options.rounds):
        for cell, (library, worker) in product(cells, workers.items()):
            if (cell[1], library) != ("step", "onnxruntime"):
                print(json.dumps(cell), file=worker.stdin)
                times[library, cell].append(float(worker.stdout.readline()))
        measuring = [sys.executable, Path(__file__).with_name("matmul_rate.py")]
        rates.append(float(subprocess.check_output(measuring)))
    medians = {key: statistics.median(each) for key, each in times.items()}
    print("| Milliseconds |", " | ".join(map(", ".join, cells)), "|\n" + "|---" * 7 + "|")
    for library, worker in workers.items():
        worker.communicate()
        row = (
            f"{1000 * medians[key]:.0f}" if (key := (library, x)) in medians else "" for x in cells
        )
        print(f"| {library} |", " | ".join(row), "|")
    print(f"\nMatrix products run at {(rate := statistics.median(rates)):.0f} GFLOP/s.")
    for model, name in MODELS.items():
        needed = JOBS["step"] * gflop_an_image("tent", with_a_head(name).config)
        print(
            f"{model} steps at {needed / medians['attent-jax', (model, 'step')] / rate:.0%} of it."
        )


if __name__ == "__main__":
    main()
