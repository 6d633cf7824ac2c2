"""`attent export`: a run's adapted model as plain weights, for any stack."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from attent_jax.core.contracts import Weights
from attent_jax.core.errors import InputError, reading
from attent_jax.core.paths import as_path
from attent_jax.core.settings import ModelSettings, group_at, required, setting
from attent_jax.core.storage import check_folder, check_unused, staged, write_json
from attent_jax.core.version import __version__
from attent_jax.engine.workspace import UNFINISHED
from attent_jax.experiments.inputs import model_fingerprints, open_model
from attent_jax.experiments.run_folder import RESULT, load_params, read_result
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.config import ViTConfig
from attent_jax.models.google_writer import write_npz
from attent_jax.models.huggingface_writer import write_huggingface
from attent_jax.models.load import with_classes
from attent_jax.models.maps import without_maps

ORIGIN, FORMAT_VERSION = "adaptation.json", 1


@dataclass(frozen=True)
class Export:
    """Write a run's adapted model as a Hugging Face folder, or as Google's .npz."""

    run: str = required("the --out of `adapt`", "RUN", positional=True)
    out: str = required("a new folder, or a new file whose name ends in .npz", "PATH")
    model: str | None = setting(None, "the run's model, if it has moved since", "M")
    classes: str | None = setting(None, "the run's --classes, if that file has moved", "FILE")


def export(settings: Export) -> None:
    run, out = as_path(settings.run), as_path(settings.out)
    if not (run / RESULT).exists():
        fix = "repeat its command" if (run / UNFINISHED).exists() else "give the --out of `adapt`"
        raise InputError(f"{settings.run} holds no finished run: {fix}")
    result, adapted = read_result(run), load_params(run)
    check_exportable(adapted, out)
    moved = {name: getattr(settings, name) for name in ("model", "classes")}
    with reading(run / RESULT, "copy the run again"):
        given = result["settings"] | {name: path for name, path in moved.items() if path}
        model, subset = group_at(given, ModelSettings), result["class_subset"]
        theirs = {name: result["fingerprints"][name] for name in ("weights", "model_configuration")}
    checkpoint = open_model(model)
    if model_fingerprints(checkpoint) != theirs:
        raise InputError(
            f"{model.model} is not the model that {settings.run} adapted, or has other class "
            "names: give that one with --model, and any --classes"
        )
    checkpoint = with_classes(checkpoint, subset) if subset else checkpoint
    write_adapted(checkpoint, adapted, result["settings"], out)
    print(f"The adapted model is in {out}")


def _is_npz(out: Path) -> bool:
    return out.suffix.lower() == ".npz"


def check_exportable(adapted: Weights, out: Path) -> None:
    if not adapted:
        raise InputError(
            "there are no adapted weights, as after `source` or in an evaluation's cell: run "
            "`attent adapt` with a method that learns"
        )
    if len(without_maps(adapted)) < len(adapted):
        raise InputError(
            "recoloured tokens cannot be folded into a ViT's weights, because the map lies on the "
            "residual stream and spares the class token: adapt with --recolour patches"
        )
    if "prompts" in adapted:
        raise InputError("a plain ViT has no place for FOA's prompts: adapt with --method neo")
    if not _is_npz(out):
        return check_unused(out)
    check_folder(out.parent)
    if out.exists() or out.is_symlink():
        raise InputError(f"--out {out} exists already: name a new file")
    return None


def write_adapted(
    source: Checkpoint, adapted: Weights, settings: Mapping[str, Any], out: Path
) -> None:
    config = source.config
    if not isinstance(config, ViTConfig):
        raise InputError(
            "only a ViT can be exported, and an adapted ResNet normalises by each batch: take its "
            "parameters from the run's params folder"
        )
    if all(np.array_equal(values, source.weights[name]) for name, values in adapted.items()):
        raise InputError(
            "the adapted weights are the source's, because nothing was learnt or the last batch "
            "was not shifted: adapt on shifted images alone, or with --drift off"
        )
    checkpoint = replace(source, weights=source.weights | adapted)
    origin = {
        "source_model": settings["model"],
        "source_weights": source.fingerprint,
        "adapted": sorted(adapted),
        "settings": settings,
        "attent-jax": __version__,
    }
    if _is_npz(out):
        with staged(out.parent) as folder:
            write_npz(checkpoint, folder / out.name, origin)
        return
    if config.pooling != "token" or config.pre_logits_width:
        raise InputError(
            "a Hugging Face ViT classifies its class token directly, and this model does not: give "
            "an --out that ends in .npz"
        )
    with staged(out, last=ORIGIN) as folder:
        write_huggingface(checkpoint, folder)
        write_json(folder / ORIGIN, {"format_version": FORMAT_VERSION} | origin)
