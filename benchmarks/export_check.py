"""How far each export's logits are from this project's, in the library that it is meant for.

python benchmarks/export_check.py PHOTOS MODEL... [--python OTHER] [--images N]

Each library loads the export itself, and preprocesses the photos' files itself. For ONNX, Pillow
follows the graph's metadata. OTHER is a Python with timm, transformers and onnxruntime.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

FORMATS = {"onnx": "model.onnx", "timm": "timm", "huggingface": "huggingface"}


def in_timm(folder, photos):
    import timm
    import torch

    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model(torch.stack([transform(photo) for photo in photos])).detach().numpy()


def in_transformers(folder, photos):
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    # The default backend resizes with torchvision, which rounds pixels differently from Pillow.
    processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
    model = AutoModelForImageClassification.from_pretrained(folder).eval()
    return model(**processor(photos, return_tensors="pt")).logits.detach().numpy()


def as_the_metadata_says(photo, resize):
    side, crop = resize["resize_to"], resize["centre_crop"]
    sizes = [side if resize["side"] == "both" else side * x // min(photo.size) for x in photo.size]
    resized = photo.resize(sizes, Image.Resampling[resize["interpolation"].upper()])
    rounded = round if resize["crop_rounding"] == "even" else int
    left, top = (rounded((size - crop) / 2) for size in sizes)
    return np.asarray(resized)[top : top + crop, left : left + crop]


def in_onnxruntime(file, photos):
    import onnxruntime

    session = onnxruntime.InferenceSession(file)
    resize = json.loads(session.get_modelmeta().custom_metadata_map["resize"])
    pixels = np.stack([as_the_metadata_says(photo, resize) for photo in photos])
    return session.run(["logits"], {"pixels": pixels})[0]


def compare(work):
    """Runs in the other Python, which need not have this project."""
    files, exports = json.loads(Path(work).read_text())
    photos = [ImageOps.exif_transpose(Image.open(file)).convert("RGB") for file in files]
    run = {"onnx": in_onnxruntime, "timm": in_timm, "huggingface": in_transformers}
    for model, format, path, ours in exports:
        gaps = np.abs(run[format](path, photos) - ours).max(axis=1)
        print(f"{model} as {format}: {gaps.max():.1e}, and over 1e-3 on {np.sum(gaps > 1e-3)}")


def logits_of(model, files):
    import jax

    from attent_jax import load
    from attent_jax.api.images import pixels_of
    from attent_jax.assembly.plan import resolve
    from attent_jax.core.run_settings import RunSettings
    from attent_jax.core.settings import ModelSettings

    pipeline = resolve(RunSettings(model=ModelSettings(model))).pipeline
    network, frozen = load(model)
    pixels = np.stack([pixels_of(file, pipeline) for file in files])
    return jax.jit(network)(frozen.weights, pixels).logits.tolist()


def main():
    from attent_jax.cli.main import main as attent

    parser = argparse.ArgumentParser()
    parser.add_argument("photos", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--images", type=int, default=16)
    given = parser.parse_args()
    files = [str(x) for x in sorted(given.photos.rglob("*.*"))[: given.images]]
    with tempfile.TemporaryDirectory() as folder:
        exports = []
        for number, model in enumerate(given.models):
            for format, name in FORMATS.items():
                out = f"{folder}/{number}/{name}"
                if attent(["export", model, "--out", out, "--format", format]) == 0:
                    exports.append([model, format, out])
            if own := [each for each in exports if each[0] == model]:
                ours = logits_of(model, files)
                for each in own:
                    each.append(ours)
        Path(folder, "work.json").write_text(json.dumps([files, exports]))
        subprocess.run([given.python, __file__, "--compare", f"{folder}/work.json"], check=True)


if __name__ == "__main__":
    compare(sys.argv[2]) if sys.argv[1:2] == ["--compare"] else main()
