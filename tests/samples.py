"""Small models and images for the tests. Nothing here uses the project's readers."""

import re
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

DATA = Path(__file__).parent / "data"
CHECKPOINTS = DATA / "checkpoints"
HF = CHECKPOINTS / "hf"
EXPECTED = {
    **np.load(CHECKPOINTS / "expected.npz"),
    **np.load(CHECKPOINTS / "expected_training.npz"),
}


def photo(seed, height=80, width=96):
    """Smooth colours with some grain."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(20, 235, (4, 4, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR))
    return (smooth + rng.integers(-15, 16, smooth.shape)).astype(np.uint8)


def write_photos(folder, names, **size):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo(seed, **size)).save(folder / name, "PNG")
    return folder


def hf_tensors():
    return load_file(HF / "model.safetensors")


def random_hf_tensors(image_size=16, patch=4, classes=12, depth=2):
    shapes = {
        re.sub(r"layer\.0", f"layer.{index}", name): tensor.shape
        for name, tensor in sorted(hf_tensors().items())
        for index in range(depth)
        if "layer.1" not in name
    }
    shapes["vit.embeddings.position_embeddings"] = (1, (image_size // patch) ** 2 + 1, 16)
    shapes["vit.embeddings.patch_embeddings.projection.weight"] = (16, 3, patch, patch)
    shapes |= {"classifier.weight": (classes, 16), "classifier.bias": (classes,)}
    rng = np.random.default_rng(0)
    return {
        name: 0.3 * rng.standard_normal(shape, np.float32) + bool(re.search("norm.*weight", name))
        for name, shape in shapes.items()
    }


def to_google_layout(tensors, heads, linen=False):
    """Hugging Face tensors under the names and shapes of Google's original .npz files."""
    width = len(tensors["vit.layernorm.bias"])
    patches = "vit.embeddings.patch_embeddings.projection"
    arrays = {
        "cls": tensors["vit.embeddings.cls_token"],
        "Transformer/posembed_input/pos_embedding": tensors["vit.embeddings.position_embeddings"],
        "embedding/kernel": np.einsum("oihw->hwio", tensors[f"{patches}.weight"]),
        "embedding/bias": tensors[f"{patches}.bias"],
    }

    def copy(theirs, ours, kernel_shape=None, bias_shape=-1):
        weight = tensors[f"{theirs}.weight"]
        leaf = "scale" if weight.ndim == 1 else "kernel"
        arrays[f"{ours}/{leaf}"] = weight.T.reshape(kernel_shape or weight.T.shape)
        arrays[f"{ours}/bias"] = tensors[f"{theirs}.bias"].reshape(bias_shape)

    copy("vit.layernorm", "Transformer/encoder_norm")
    copy("classifier", "head")
    first, second, third = (0, 1, 0) if linen else (1, 2, 3)
    for index in range(sum("layernorm_before.bias" in name for name in tensors)):
        layer, block = f"vit.encoder.layer.{index}", f"Transformer/encoderblock_{index}"
        attention = f"{block}/MultiHeadDotProductAttention_{first}"
        copy(f"{layer}.layernorm_before", f"{block}/LayerNorm_0")
        for part in ("query", "key", "value"):
            theirs = f"{layer}.attention.attention.{part}"
            copy(theirs, f"{attention}/{part}", (width, heads, -1), (heads, -1))
        copy(f"{layer}.attention.output.dense", f"{attention}/out", (heads, -1, width))
        copy(f"{layer}.layernorm_after", f"{block}/LayerNorm_{second}")
        copy(f"{layer}.intermediate.dense", f"{block}/MlpBlock_{third}/Dense_0")
        copy(f"{layer}.output.dense", f"{block}/MlpBlock_{third}/Dense_1")
    return arrays


def save_npz(path, arrays, prefix=""):
    np.savez(path, **{prefix + name: array for name, array in arrays.items()})
    return path
