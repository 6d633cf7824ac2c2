"""Measures the auto recipe. Each run is saved as it ends, in the folder that `results.py` names.

    python benchmarks/auto.py --data DATA --work WORK [PART ...]
    python benchmarks/auto_tables.py

DATA holds imagenet-train (a photo of each class), imagenet-val, imagenette, pacs, street, aerial,
trailcam and frost. WORK gets the models' heads and statistics. Several processes can share the
work. A saved run has each image's label and eight highest logits, their log-sum-exp, and each
step's metrics.
"""

import argparse
import subprocess
import sys
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from unittest.mock import patch

import jax
import numpy as np
import psutil
from auto_plan import FITTING, METHODS, PARTS, file_of
from auto_streams import Streams
from results import runs_folder
from scipy.special import logsumexp

import attent_jax
from attent_jax.assembly.models import open_model
from attent_jax.core.rows import Rows
from attent_jax.core.settings import DEFAULT_MODEL, ModelSettings
from attent_jax.data import imagenet
from attent_jax.methods import drift, evidence
from attent_jax.methods.stages import camera, inputs, prior, recall

_ON_THE_HUB = {
    "vit-b": DEFAULT_MODEL,
    "augreg2": "timm/vit_base_patch16_224.augreg2_in21k_ft_in1k",
    "vit-s": "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
    "siglip": "google/siglip-base-patch16-224",
}
_FITTED_ON = {
    "dinov2-pacs": "pacs/photo-train",
    "dinov2-trailcam": "trailcam/day",
    "dinov2-street": "street/day",
    "dinov2-aerial": "aerial/near",
}
_KEPT_LOGITS = 8
# What the ablations change that no flag does.
_PATCHES = {
    "always the map": lambda: patch.object(evidence.Evidence, "favours_the_map", np.True_),
    "no map": lambda: patch.object(evidence.Evidence, "favours_the_map", np.False_),
    "full sharpening": lambda: patch.object(inputs, "_SHARPENING", 1),
    "no prior": lambda: patch.object(prior, "with_prior", lambda logits, _: logits),
    "no common look": lambda: patch.object(drift, "_CLEAN_LOOK", np.inf),
    "no memory": lambda: patch.object(recall, "_REMEMBERED", 1),
    "no own past": lambda: patch.object(camera, "_SAME_SCENE", 2),
    "no gate": lambda: patch.object(drift, "score", lambda view, *_: 2 + 0 * view.scenes),
}


def preprocess_of(name):
    """The plain ViTs were measured with the paper's crop."""
    return "paper" if name in ("vit-b", "augreg2", "vit-s") else "checkpoint"


def prepared(name, options):
    """Returns the arguments of `load`, once the model has its head and its statistics."""
    out, classes = options.work / name, options.work / "names.txt"
    if name == "vit-b":
        return {"model": DEFAULT_MODEL}
    if name in _FITTED_ON:
        loading = {"model": str(out)}
        words = ["finetune", "--head-only", "--model", "facebook/dinov2-small"]
        words += ["--data", options.data / _FITTED_ON[name]]
    else:
        loading = {"model": _ON_THE_HUB[name], "stats": str(out)}
        words = ["collect", "--model", _ON_THE_HUB[name], "--data", options.data / "imagenet-train"]
        # `fast` is compared on ViT-S.
        words += ["--for", "auto,fast" if name == "vit-s" else "auto"]
        words += ["--limit", 512] * (name == "siglip")
    if name == "siglip":
        firsts = (words.split(",")[0] for words in imagenet.class_names().values())
        # Some pairs of classes share their first name, such as the bird and the machine "crane".
        seen = {}
        for first, whole in zip(firsts, imagenet.class_names().values(), strict=True):
            own = f"{whole} (another kind)" if first.lower() in seen else first
            seen[own.lower()] = own
        classes.write_text("\n".join(seen.values()))
        loading["classes"] = str(classes)
        words += ["--classes", classes]
    words += ["--preprocess", preprocess_of(name)]
    if not out.exists() or not any(out.glob("*.json")):
        command = [sys.executable, Path(__file__).parents[1] / "run.py", *words, "--out", out]
        subprocess.run([*map(str, command), "--precision", options.precision], check=True)
    return loading


class Runner:
    """Runs one model's streams. Each method is compiled once."""

    def __init__(self, name, options):
        loading = prepared(name, options)
        self.model, frozen = attent_jax.load(
            **loading, precision=options.precision, images_a_device=16
        )
        self.frozen, self.method = jax.device_put(frozen), cache(self._method)
        checkpoint = open_model(ModelSettings(loading["model"], classes=loading.get("classes")))
        self.streams = Streams(options.data, checkpoint, preprocess_of(name))

    def _method(self, name):
        settings = {"batch_size": 16} | METHODS[name]
        method = attent_jax.make_method(self.model, **settings)
        return settings["batch_size"], jax.jit(method.init)(self.frozen), jax.jit(method.step)

    def run(self, stream, name):
        found, steps = {"labels": [], "classes": [], "logits": [], "log_sum_exp": []}, []
        with _PATCHES.get(name, nullcontext)():
            size, state, step = self.method(name)
            for images, labels in self.streams.batches(stream, size):
                padded = np.pad(images, [(0, size - len(images))] + [(0, 0)] * 3)
                places = np.arange(size, dtype=np.int32)
                batch = attent_jax.Batch(padded, Rows(places < len(images)), places)
                state, info = step(self.frozen, state, batch)
                logits = np.asarray(info.logits)[: len(images)]
                classes = np.argsort(-logits, axis=1, kind="stable")[:, :_KEPT_LOGITS]
                found["labels"].append(labels.astype(np.int16))
                found["classes"].append(classes.astype(np.int16))
                found["logits"].append(np.take_along_axis(logits, classes, 1).astype(np.float16))
                found["log_sum_exp"].append(logsumexp(logits, axis=1).astype(np.float16))
                numbers = {key: float(x) for key, x in info.metrics.items() if not x.ndim}
                steps.append(numbers | {"megabytes": psutil.Process().memory_info().rss / 1e6})
        arrays = {key: np.concatenate(parts) for key, parts in found.items()}
        return arrays | {
            "steps": np.rec.fromrecords([(*x.values(),) for x in steps], names=[*steps[0]])
        }


def main():
    parts = PARTS | {"fitting": FITTING}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    options = parser.parse_args()
    options.work /= f"{runs_folder().name}-{options.precision}"
    for folder in (options.work, runs_folder()):
        folder.mkdir(exist_ok=True, parents=True)
    runner = {}
    for part in options.parts:
        for model, stream, method in parts[part]:
            file = file_of(model, stream, method)
            claim = options.work / f"{file.stem}.running"  # delete these after a kill
            is_made = file.exists() and np.load(file)["precision"] == options.precision
            if is_made or claim.exists():
                continue
            claim.touch()
            runner = runner if model in runner else {model: Runner(model, options)}
            arrays = runner[model].run(stream, method)
            np.savez_compressed(file, **arrays, precision=options.precision)
            claim.unlink()
            accuracy = 100 * np.mean(arrays["classes"][:, 0] == arrays["labels"])
            print(f"{model}, {stream[:60]}, {method}: {accuracy:.1f}", flush=True)


if __name__ == "__main__":
    main()
