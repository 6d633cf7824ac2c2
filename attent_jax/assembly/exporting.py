"""Writing an adapted model as plain weights or ONNX, for `attent export` and `Adapter.export`."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from attent_jax.assembly.models import public_name
from attent_jax.core.contracts import Weights
from attent_jax.core.errors import InputError
from attent_jax.core.extras import check_extra
from attent_jax.core.resize import Resize
from attent_jax.core.settings import PATH_SETTINGS
from attent_jax.core.storage import check_folder, check_unused, staged, write_json
from attent_jax.core.version import __version__
from attent_jax.data.labels.names import display_names
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.edits import split_edits
from attent_jax.models.formats.google_writer import write_npz
from attent_jax.models.formats.huggingface_writer import is_writable, write_huggingface
from attent_jax.models.heads.reading import with_head_as_stored
from attent_jax.models.vit.config import ViTConfig

ORIGIN, FORMAT_VERSION = "adaptation.json", 1
_ONNX_FORMAT_VERSION = 1
_MOST_ONNX_BYTES = 2**31 - 2**24  # of one protocol buffer, less room for the graph


def is_onnx(out: Path) -> bool:
    return out.suffix.lower() == ".onnx"


def _is_npz(out: Path) -> bool:
    return out.suffix.lower() == ".npz"


def check_exportable(adapted: Weights, out: Path) -> None:
    if not adapted:
        raise InputError(
            "there are no adapted weights, as after `source` or in an evaluation's cell: run "
            "`attent adapt` with a method that learns"
        )
    _, edits = split_edits(adapted)
    if is_onnx(out):
        check_extra("onnx", "an .onnx export", "onnx")
    elif edits.maps:
        raise InputError(
            "recoloured tokens cannot be folded into a ViT's weights, because the map lies on the "
            "residual stream and spares the class token: give an --out that ends in .onnx, or "
            "adapt with --recolour patches"
        )
    elif edits.prompts is not None:
        raise InputError(
            "a plain ViT has no place for FOA's prompts: give an --out that ends in .onnx, or "
            "adapt with --method neo"
        )
    elif not _is_npz(out):
        return check_unused(out)
    check_folder(out.parent)
    if out.exists() or out.is_symlink():
        raise InputError(f"--out {out} exists already: name a new file")
    return None


class Run(NamedTuple):
    """What an export takes from the run or the `Adapter` that it comes from."""

    adapted: Weights
    settings: Mapping[str, Any]
    resize: Resize | None  # None if the images had the model's size already


def write_adapted(source: Checkpoint, run: Run, out: Path, shift: str | None) -> None:
    adapted, settings = run.adapted, run.settings
    config = source.config
    if not isinstance(config, ViTConfig):
        raise InputError(
            "only a ViT can be exported, and an adapted ResNet normalises by each batch: take its "
            "parameters from the run's params folder"
        )
    if all(np.all(values == source.weights.get(name, 0)) for name, values in adapted.items()):
        raise InputError(
            "the adapted weights are the source's, because nothing was learnt or the last batch "
            "was not shifted: adapt on shifted images alone, or with --drift off"
        )
    if settings.get("drift") in ("steer", "auto") and shift != "last":
        raise InputError(
            "the run adapted only while its images were shifted, and an export cannot tell when "
            "they are, so it may fail on clean ones: if all its images will be like the run's "
            'last, give --shift last, or shift="last" in Python'
        )
    checkpoint = replace(
        source, weights=source.weights | adapted, resize=run.resize or source.resize
    )
    origin = {
        "source_model": public_name(settings["model"]),
        "source_weights": source.fingerprint,
        "adapted": sorted(adapted),
        "settings": {name: x for name, x in settings.items() if name not in PATH_SETTINGS},
        "attent-jax": __version__,
    }
    if is_onnx(out):
        _write_onnx(checkpoint, config, run.resize, origin, out)
        return
    checkpoint = with_head_as_stored(checkpoint)
    if _is_npz(out):
        with staged(out.parent) as folder:
            write_npz(checkpoint, folder / out.name, origin)
        return
    if not is_writable(checkpoint):
        raise InputError(
            "transformers has no classifier with this model's parts, pooling, head and padding: "
            "give an --out that ends in .npz"
        )
    with staged(out, last=ORIGIN) as folder:
        write_huggingface(checkpoint, folder)
        write_json(folder / ORIGIN, {"format_version": FORMAT_VERSION} | origin)


def _write_onnx(
    model: Checkpoint, config: ViTConfig, resize: Resize | None, origin: dict[str, Any], out: Path
) -> None:
    from attent_jax.models.formats.onnx_writer import onnx_model  # its library is an extra

    if sum(values.nbytes for values in model.weights.values()) > _MOST_ONNX_BYTES:
        raise InputError("the model is over one ONNX file's limit of 2 GB: export it as an .npz")
    side = config.image_size
    metadata = {
        "format_version": _ONNX_FORMAT_VERSION,
        "class_names": list(display_names(model.class_names, config.classes)),
        "head": config.head,
        "resize": resize
        and {
            "description": resize.describe(side),
            "resize_to": resize.resized_side(side),
            "side": "both" if resize.squash else "longer" if resize.border else "shorter",
            "interpolation": resize.interpolation,
            "centre_crop": side,
            "padding_colour": resize.border,
        },
        "origin": origin,
    }
    texts = {name: json.dumps(value) for name, value in metadata.items()}
    with staged(out.parent) as folder:
        (folder / out.name).write_bytes(onnx_model(config, model.weights, texts))
