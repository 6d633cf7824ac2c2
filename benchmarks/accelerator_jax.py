"""This project's part of `accelerator.py`."""

import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
from accelerator_jobs import PRECISIONS, SIZES, Job, jobs_of, save, seconds_of
from jax.flatten_util import ravel_pytree

from attent_jax import Batch, Frozen, make_method, measure
from attent_jax.engine.devices import memory_bytes
from attent_jax.models.build import Hardware, build_model
from attent_jax.models.slicing import Slicing
from attent_jax.models.vit.attention import PlainAttention
from attent_jax.models.vit.config import ViTConfig
from attent_jax.models.vit.lean_ops import product
from attent_jax.models.vit.network import ViT, weight_shapes
from attent_jax.models.vit.sliced import SlicedViT

# The largest error of the gradient, as a share of its length.
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.1}
CHECKED_IMAGES = 4
AUTO_BATCH, AUTO_STEPS = 16, 32


def random_model(config: ViTConfig) -> Frozen:
    rng = np.random.default_rng(0)
    weights = {
        name: rng.standard_normal(shape, np.float32) / config.width**0.5 + name.endswith("scale")
        for name, shape in weight_shapes(config).items()
    }
    moments = np.zeros((5, config.depth, config.heads, config.tokens), np.float32)
    moments[0] = 0.7 * math.log(config.tokens)
    return Frozen(weights, {"attention_entropy": moments})


def model_for(config: ViTConfig, job: Job, device: jax.Device):
    hardware = Hardware(job.batch_size, device.platform, memory_bytes(device))
    return build_model(config, hardware, "auto", job.precision, all_weights=False)[0]


def compiled_step(method, frozen: Frozen, state, batch):
    return partial(jax.jit(method.step).lower(frozen, state, batch).compile(), frozen)


def compiled(config: ViTConfig, job: Job, frozen: Frozen, model=None, **settings):
    """The step for the device that `frozen` is on, with its first state and a batch."""
    device = frozen.weights["positions"].device
    method = make_method(model or model_for(config, job, device), job.method, **settings)
    shape = (job.batch_size, config.image_size, config.image_size, 3)
    images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    state, batch = jax.device_put((jax.jit(method.init)(frozen), Batch.of(images)), device)
    return compiled_step(method, frozen, state, batch), state, batch


def compiled_auto(config: ViTConfig, job: Job, frozen: Frozen):
    """Returns a function that runs `auto` over a shifted stream, and gives its steps' metrics."""
    model, rng = (
        model_for(config, job, frozen.weights["positions"].device),
        np.random.default_rng(0),
    )
    shape = (AUTO_STEPS, AUTO_BATCH, config.image_size, config.image_size, 3)
    frozen = measure(model, frozen, rng.integers(0, 256, shape, np.uint8), recipe="auto")
    method = make_method(model, recipe="auto", batch_size=AUTO_BATCH)
    # The squares keep the images different from each other when they are made small.
    squares = rng.integers(0, 96, (*shape[:2], 4, 4, 3), np.uint8)
    dim = squares.repeat(config.image_size // 4, 2).repeat(config.image_size // 4, 3)
    batches, first = jax.device_put([*map(Batch.of, dim)]), jax.jit(method.init)(frozen)
    step = compiled_step(method, frozen, first, batches[0])

    def run():
        state, metrics = first, []
        for batch in batches:
            state, info = step(state, batch)
            metrics.append(info.metrics)
        return jax.block_until_ready(metrics)

    return run


def gradient(step, state, batch) -> np.ndarray:
    """At rate 1 with no clipping, the first update is the gradient."""
    before, after = (ravel_pytree(x.params)[0] for x in (state, step(state, batch)[0]))
    return np.array(before - after, np.float64)


def matmul_tflops(config: ViTConfig, batch_size: int, precision: str) -> float:
    """Of the MLP's first product, which is the model's largest."""
    rows, inner, columns = batch_size * config.tokens, config.width, config.mlp_width
    keys = jax.random.split(jax.random.key(0))
    left = jax.random.normal(keys[0], (rows, inner), precision)
    right = jax.random.normal(keys[1], (inner, columns), precision)
    multiply = jax.jit(lambda a, b: product("mk,kn->mn", a, b).astype(precision))
    seconds = seconds_of(lambda: jax.block_until_ready([multiply(left, right) for _ in range(8)]))
    return 8 * 2 * rows * inner * columns / seconds / 1e12


def main() -> None:
    size, device = SIZES[sys.argv[1]], jax.devices()[0]
    config, jobs = ViTConfig(**size.vit), jobs_of(size)
    record = partial(save, library=f"jax {jax.__version__}", device=device.device_kind)
    for precision in PRECISIONS:
        tflops = matmul_tflops(config, size.batch_sizes[-1], precision)
        record(figure="matmul", precision=precision, tflops=tflops)

    weights = random_model(config)
    frozen, on_cpu = (jax.device_put(weights, x) for x in (device, jax.devices("cpu")[0]))
    plain = SlicedViT(ViT(config, PlainAttention), Slicing(CHECKED_IMAGES))
    checked = {name: Job("attent+tent", CHECKED_IMAGES, name) for name in PRECISIONS}
    for_gradient = partial(compiled, config, lr=1.0, clip_norm=0, on_collapse="ignore")
    # Compiling takes most of the time, so all of it is done at once, and before any timing.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        reference = pool.submit(for_gradient, checked["float32"], on_cpu, plain)
        ours = {name: pool.submit(for_gradient, job, frozen) for name, job in checked.items()}
        steps = {job: pool.submit(compiled, config, job, frozen) for job in jobs}
        auto_jobs = [Job("auto", AUTO_BATCH, name) for name in PRECISIONS]
        streams = {job: pool.submit(compiled_auto, config, job, frozen) for job in auto_jobs}
        expected = gradient(*reference.result())
        for name, step in ours.items():
            error = np.linalg.norm(gradient(*step.result()) - expected) / np.linalg.norm(expected)
            agrees = bool(error < TOLERANCES[name])
            record(figure="gradient", precision=name, relative_error=error, agrees=agrees)

    for job, ready in steps.items():
        try:
            step, *inputs = ready.result()
            seconds = seconds_of(lambda step=step, x=inputs: jax.block_until_ready(step(*x)))
            record(figure="step", **job._asdict(), images_per_second=job.batch_size / seconds)
        except jax.errors.JaxRuntimeError as error:  # such as a lack of memory
            record(figure="step", **job._asdict(), error=str(error)[:200])
    for job, ready in streams.items():
        rate = AUTO_STEPS * AUTO_BATCH / seconds_of(run := ready.result())
        learnt = sum(bool(np.isfinite(step["loss"])) for step in run())
        record(figure="stream", **job._asdict(), images_per_second=rate, gradient_steps=learnt)


if __name__ == "__main__":
    main()
