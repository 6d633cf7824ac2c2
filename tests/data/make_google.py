"""Saves small random models with Google's own model code, and records the logits that it gives.

Put google-research/vision_transformer and google-research/big_vision on PYTHONPATH.
"""

from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
from big_vision.models import vit as big_vision
from flax.traverse_util import flatten_dict, unflatten_dict
from vit_jax.models_vit import VisionTransformer

HERE = Path(__file__).parent / "families"
IMAGES = np.load(HERE / "expected.npz")["images"]


def original(patch, stages=None, **options):
    stem = None if stages is None else SimpleNamespace(width_factor=0.5, num_layers=stages)
    blocks = {"num_layers": 2, "mlp_dim": 24, "num_heads": 2}
    return VisionTransformer(12, SimpleNamespace(size=(patch, patch)), blocks, 16, stem, **options)


def later(**options):
    sizes = {"patch_size": (4, 4), "width": 16, "depth": 2, "mlp_dim": 24, "num_heads": 2}
    return big_vision.Model(12, **sizes, **options)


MODELS = {
    "google_vit": original(4, representation_size=8),
    "google_hybrid": original(1, (2, 1)),
    "google_hybrid_root": original(2, ()),
    "big_vision_map": later(pool_type="map"),
    "big_vision_token": later(pool_type="tok"),
    "big_vision_sincos": later(pool_type="gap", posemb="sincos2d", rep_size=True),
}


def main():
    rng, inputs, expected = np.random.default_rng(0), IMAGES / 127.5 - 1, {}
    for name, model in MODELS.items():
        fresh = flatten_dict(model.init(jax.random.key(0), inputs, train=False), sep="/")
        arrays = {
            path: (rng.normal(0, 0.2, x.shape) + path.endswith("scale")).astype(np.float16)
            for path, x in fresh.items()
        }
        np.savez_compressed(HERE / f"{name}.npz", **arrays)
        variables = unflatten_dict({x: y.astype(np.float32) for x, y in arrays.items()}, sep="/")
        output = model.apply(variables, inputs, train=False)
        expected[f"{name}.npz"] = output[0] if isinstance(output, tuple) else output
    np.savez_compressed(HERE / "expected_google.npz", **expected)


if __name__ == "__main__":
    main()
