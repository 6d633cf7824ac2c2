"""Writing a model for another stack, for `attent export` and `Adapter.export`."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from attent_jax.assembly.models import public_name
from attent_jax.core.contracts import Weights
from attent_jax.core.errors import InputError
from attent_jax.core.extras import check_extra
from attent_jax.core.resize import Resize
from attent_jax.core.settings import PATH_SETTINGS, ExportFormat
from attent_jax.core.storage import check_folder, check_unused, staged, write_json
from attent_jax.core.version import __version__
from attent_jax.data.labels.names import display_names
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.edits import split_edits
from attent_jax.models.formats.google_writer import write_npz
from attent_jax.models.formats.huggingface_writer import is_writable, write_huggingface
from attent_jax.models.formats.timm_writer import token_scale, write_timm
from attent_jax.models.heads.reading import with_head_as_stored
from attent_jax.models.vit.config import ViTConfig
from attent_jax.stats.sample import can_score_drift

log = logging.getLogger(__name__)

ORIGIN, FORMAT_VERSION = "adaptation.json", 1
_ONNX_FORMAT_VERSION = 2  # which added the output "drift"
_MOST_ONNX_BYTES = 2**31 - 2**24  # of one protocol buffer, less room for the graph
_BY_SUFFIX: dict[str, ExportFormat] = {".onnx": "onnx", ".npz": "npz"}


class Target(NamedTuple):
    out: Path
    format: ExportFormat

    @property
    def is_a_graph(self) -> bool:
        return self.format in ("onnx", "triton")


def target_at(out: Path, format: ExportFormat | None = None) -> Target:
    """Refuses a place that is taken. Without a `format`, the name's ending chooses one."""
    named = _BY_SUFFIX.get(out.suffix.lower())
    target = Target(out, format or named or "huggingface")
    if named not in (None, target.format):
        raise InputError(f"--out {out} ends in .{named}, and --format is {format}: change one")
    if named is None and format in _BY_SUFFIX.values():
        raise InputError(f"--format {format} writes one file: give an --out that ends in .{format}")
    if target.is_a_graph:
        check_extra("onnx", "an export as ONNX", "onnx")
    if named is None:
        check_unused(out)
        return target
    check_folder(out.parent)
    if out.exists() or out.is_symlink():
        raise InputError(f"--out {out} exists already: name a new file")
    return target


def check_exportable(adapted: Weights, target: Target) -> None:
    if not adapted:
        raise InputError(
            "there are no adapted weights, as after `source` or in an evaluation's cell: run "
            "`attent adapt` with a method that learns, or give `attent export` the model itself"
        )
    _, edits = split_edits(adapted)
    if edits.maps and not target.is_a_graph:
        raise InputError(
            "recoloured tokens cannot be folded into a ViT's weights, because the map lies on the "
            "residual stream and spares the class token: give an --out that ends in .onnx, or "
            "adapt with --recolour patches"
        )
    if edits.filter is not None and not target.is_a_graph:
        raise InputError(
            "a plain ViT has no place for the filter of `auto`: give an --out that ends in .onnx, "
            "or adapt with --drift off"
        )
    if edits.prompts is not None and not target.is_a_graph:
        raise InputError(
            "a plain ViT has no place for FOA's prompts: give an --out that ends in .onnx, or "
            "adapt with --method neo"
        )


class Exported(NamedTuple):
    """What an export takes from the run, the `Adapter` or the model that it comes from."""

    source: Checkpoint
    adapted: Weights  # empty for a model that is exported as it is
    settings: Mapping[str, Any]
    resize: Resize | None  # None if the images had the model's size already
    statistics: Mapping[str, Any]  # a graph has the drift score if these can give it


def check_adapted(run: Exported, shift: str | None) -> None:
    if not isinstance(run.source.config, ViTConfig):
        raise InputError(
            "only a ViT can be exported, and an adapted ResNet normalises by each batch: take its "
            "parameters from the run's params folder"
        )
    if all(np.all(x == run.source.weights.get(name, 0)) for name, x in run.adapted.items()):
        raise InputError(
            "the adapted weights are the source's, because nothing was learnt or the last batch "
            "was not shifted: adapt on shifted images alone, or with --drift off, or give "
            "`attent export` the model itself"
        )
    if run.settings.get("drift") in ("steer", "auto") and shift != "last":
        raise InputError(
            "the run adapted only while its images were shifted, and an export cannot switch, so "
            "it may fail on clean ones: if all its images will be like the run's last, give "
            '--shift last, or shift="last" in Python'
        )


def write_export(exported: Exported, target: Target) -> None:
    source, adapted, settings, resize, _ = exported
    origin = {
        "source_model": public_name(settings["model"]),
        "source_weights": source.fingerprint,
        "adapted": sorted(adapted),
        "settings": {name: x for name, x in settings.items() if name not in PATH_SETTINGS},
        "attent-jax": __version__,
    }
    if target.is_a_graph:
        _write_graph(exported, origin, target)
        return
    model = replace(source, weights=source.weights | adapted, resize=resize or source.resize)
    model = with_head_as_stored(model)
    if target.format == "npz":
        with staged(target.out.parent) as folder:
            write_npz(model, folder / target.out.name, origin)
    else:
        _write_folder(model, origin, target)


def _write_folder(model: Checkpoint, origin: dict[str, Any], target: Target) -> None:
    assert isinstance(model.config, ViTConfig)
    is_timm, resize = target.format == "timm", model.resize
    if not is_timm and not is_writable(model):
        raise InputError(
            "transformers has no classifier with this model's parts, pooling, head and padding: "
            "give an --out that ends in .npz or .onnx"
        )
    with staged(target.out, last=ORIGIN) as folder:
        theirs = replace(model, resize=replace(resize, rounds_down=not is_timm))
        (write_timm if is_timm else write_huggingface)(theirs, folder)
        write_json(folder / ORIGIN, {"format_version": FORMAT_VERSION} | origin)
    margin = resize.resized_side(model.config.image_size) - model.config.image_size
    if resize.rounds_down == is_timm and (not resize.squash or margin % 4 == 3):
        log.warning(
            f"{'timm' if is_timm else 'transformers'} rounds the place of a centre crop in another "
            "way than this model's preprocessing does, so it crops some photos one pixel apart"
        )
    if is_timm and (scale := token_scale(model.config, model.family)) > 1:
        log.warning(
            f"timm's LayerNorm has a fixed ε, so the tokens are scaled by {scale:g} to give the "
            "same logits: run the export in float32 or bfloat16, because float16 may overflow"
        )


def _metadata(exported: Exported, config: ViTConfig, origin: dict[str, Any]) -> dict[str, str]:
    side, resize = config.image_size, exported.resize
    metadata = {
        "format_version": _ONNX_FORMAT_VERSION,
        "class_names": list(display_names(exported.source.class_names, config.classes)),
        "head": config.head,
        "resize": resize
        and {
            "description": resize.describe(side, config.image_width),
            "resize_to": config.input_shape if config.image_width else resize.resized_side(side),
            "side": "both" if resize.squash else "longer" if resize.border else "shorter",
            "interpolation": resize.interpolation,
            "centre_crop": None if config.pooling == "none" else side,
            "crop_rounding": "down" if resize.rounds_down else "even",
            "padding_colour": resize.border,
        },
        "origin": origin,
    }
    return {name: json.dumps(value) for name, value in metadata.items()}


def _write_graph(exported: Exported, origin: dict[str, Any], target: Target) -> None:
    # Their library is an extra.
    from attent_jax.assembly.drift_graph import drift_score
    from attent_jax.models.formats.onnx_writer import Drift, onnx_graph
    from attent_jax.models.formats.triton import write_repository

    source, config = exported.source.weights, exported.source.config
    assert isinstance(config, ViTConfig)
    if config.taps:
        raise InputError("DPT's decoder cannot be written as ONNX: give an --out that ends in .npz")
    drift = None
    if can_score_drift(exported.statistics):
        drift = Drift(source, partial(drift_score, exported.statistics))
    weights = source | exported.adapted
    # The drift score reads up to a third of the weights as they were before adapting.
    unadapted = sum(x.nbytes for x in exported.adapted.values()) // 3 if drift else 0
    if sum(values.nbytes for values in weights.values()) + unadapted > _MOST_ONNX_BYTES:
        raise InputError("the model is over one ONNX file's limit of 2 GB: export it as an .npz")
    metadata = _metadata(exported, config, origin)
    graph = onnx_graph(config, weights, metadata, drift)
    with staged(target.out if target.format == "triton" else target.out.parent) as folder:
        if target.format == "triton":
            write_repository(graph, metadata, folder)
        else:
            (folder / target.out.name).write_bytes(graph.SerializeToString())
