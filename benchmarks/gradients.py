"""Attent + Tent in each precision: its gradient beside Flax's stock layers', or its accuracy.

python -m benchmarks.gradients --data PHOTOS
python -m benchmarks.gradients --data PHOTOS --accuracy 512 --model M --stats STATS

A CPU computes tensorfloat32 as float32, so here its operands are rounded to a GPU's ten bits.
"""

import argparse
from typing import get_args

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

import attent_jax
from attent_jax.assembly.images import open_images
from attent_jax.core.resize import PAPER_RESIZE
from attent_jax.core.settings import DEFAULT_MODEL, DataSettings, Precision
from attent_jax.data.batches import load_batches
from attent_jax.data.corruptions.catalogue import parse_corruption
from attent_jax.data.labels.matching import match_labels
from attent_jax.models.slicing import Slicing
from attent_jax.models.vit import lean_ops
from attent_jax.models.vit.network import ViT
from attent_jax.models.vit.sliced import SlicedViT
from tests.stock_vit import stock_model

BATCH_SIZE, exact_product = 16, lean_ops.product


def as_on_a_gpu(pattern, left, right, precision="float32"):
    if precision == "tensorfloat32" and jax.default_backend() == "cpu":
        left, right = (jax.lax.reduce_precision(x, 8, 10) for x in (left, right))
    return exact_product(pattern, left, right, precision)


def photos(options, corruption, count):
    opened = open_images(options.data, DataSettings(limit=count), [parse_corruption(corruption)])
    to_class = match_labels(opened.datasets[0], None, 1000)
    for batch in load_batches(opened.segments(224, PAPER_RESIZE), BATCH_SIZE):
        yield attent_jax.Batch.of(batch.images), np.array(list(map(to_class, batch.labels)))


def compare_gradients(models, frozen, options):
    # At rate 1 with no clipping, the first update is the gradient.
    methods = {
        n: attent_jax.make_method(x, "attent+tent", lr=1.0, clip_norm=0) for n, x in models.items()
    }
    steps, start = {n: jax.jit(x.step) for n, x in methods.items()}, methods["plain"].init(frozen)
    for corruption in options.corrupt:
        [(batch, _)] = photos(options, corruption, BATCH_SIZE)
        for name, step in steps.items():
            state, _ = step(frozen, start, batch)
            gradient = np.array(
                ravel_pytree(start.params)[0] - ravel_pytree(state.params)[0], float
            )
            if name == "plain":
                plain, plain_length = gradient, np.linalg.norm(gradient)
                continue
            cosine = gradient @ plain / np.linalg.norm(gradient) / plain_length
            error = np.linalg.norm(gradient - plain) / plain_length
            print(f"{corruption}, {name}: cosine {cosine:.6f}, error {error:.1e}", flush=True)


def compare_accuracies(models, frozen, options):
    batches, exact = list(photos(options, options.corrupt[0], options.accuracy)), None
    labels = np.concatenate([labels for _, labels in batches])
    for name, model in models.items():
        method = attent_jax.make_method(model, "attent+tent", lr=0.04, batch_size=BATCH_SIZE)
        state, step, answers = method.init(frozen), jax.jit(method.step), []
        for batch, _ in batches:
            state, info = step(frozen, state, batch)
            answers += info.logits.argmax(axis=1).tolist()
        exact = np.array(answers) if exact is None else exact
        same, accuracy = np.mean(exact == answers), np.mean(labels == answers)
        print(f"{name}: accuracy {accuracy:.1%}, and {same:.1%} of float32's answers", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--stats")
    parser.add_argument("--corrupt", nargs="+", default=["gaussian_noise:5", "contrast:5"])
    parser.add_argument("--accuracy", type=int, metavar="PHOTOS", help="under the first corruption")
    options = parser.parse_args()
    lean_ops.product = as_on_a_gpu
    loaded, frozen = attent_jax.load(options.model, stats=options.stats)
    models = {
        x: SlicedViT(ViT(loaded.config, precision=x), Slicing(2)) for x in get_args(Precision)
    }
    if options.accuracy:
        compare_accuracies(models, frozen, options)
    else:
        compare_gradients({"plain": stock_model(loaded.config)} | models, frozen, options)


if __name__ == "__main__":
    main()
