"""A tiny model whose answers are varied, the scenes that it knows, and ways to damage them."""

from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from attent_jax.cli.main import main
from attent_jax.models.load import load_checkpoint
from tests import samples
from tests.stock_vit import stock_model


@cache
def scenes(count, seed=1):
    return np.stack([samples.photo((seed, n), 16, 16) for n in range(count)])


def dimmed(images):
    """Affine, so recolouring can undo it."""
    return (images * 0.25 + [20, 30, 10]).astype(np.uint8)


def glared(images):
    return (images * 0.3 + [170, 120, 170]).astype(np.uint8)


@cache
def _plain_model(config):
    return jax.jit(partial(stock_model(config), entropy=True))


def plain_outputs(model, images, weights=None):
    """By the Flax definition, and not by the path that the product runs."""
    checkpoint = load_checkpoint(str(model))
    run, weights = _plain_model(checkpoint.config), checkpoint.weights | (weights or {})
    # Parts of one shape and type compile once.
    parts = np.resize(np.float32(images), (-(-len(images) // 32), 32, *images.shape[1:]))
    outputs = [run(weights, part) for part in parts]
    return jax.tree.map(lambda *each: np.concatenate(each)[: len(images)], *outputs)


class World(NamedTuple):
    model: Path
    stats: Path

    def classes(self, images):
        return plain_outputs(self.model, images).logits.argmax(-1)

    def one_class(self, count):
        pool = scenes(600, seed=7)
        classes = self.classes(pool)
        return np.resize(pool[classes == np.bincount(classes).argmax()], (count, 16, 16, 3))

    def adapt(self, attent, images, *flags, method=None, labels=None):
        """Runs on the images in their order."""
        out = attent.new_path()
        extra = {} if labels is None else {"labels": labels}
        np.savez(data := out.with_suffix(".npz"), images=images, **extra)
        named = () if method is None else ("--method", method)
        model = ("--model", self.model, "--stats", self.stats)
        attent("adapt", "--data", data, "--out", out, "--no-shuffle", *model, *named, *flags)
        return attent.run_in(out)


def make_world(folder):
    tensors = samples.random_hf_tensors(depth=3, classes=24)
    model = samples.save_npz(folder / "model.npz", samples.to_google_layout(tensors, heads=2))
    features = plain_outputs(model, scenes(256, seed=0)).features
    # The classes are evenly spread directions among the features' eight main ones.
    variances, directions = np.linalg.eigh(np.cov(features.T))
    spread = np.random.default_rng(0).standard_normal((8, 24))
    kernel = (
        directions[:, -8:] / np.sqrt(variances[-8:]) @ (4 * spread / np.linalg.norm(spread, axis=0))
    )
    tensors["classifier.weight"] = kernel.T.astype(np.float32)
    tensors["classifier.bias"] = (-features.mean(0) @ kernel).astype(np.float32)
    samples.save_npz(model, samples.to_google_layout(tensors, heads=2))
    world, clean = World(model, folder / "stats"), scenes(256, seed=0)
    np.savez(folder / "clean.npz", images=clean, labels=world.classes(clean))
    words = ("collect", "--data", folder / "clean.npz", "--model", model, "--out", folder / "stats")
    assert main(list(map(str, words))) == 0
    return world
