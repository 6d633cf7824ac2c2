"""Checkpoints of Google's vision_transformer and big_vision: .npz, Flax msgpack and Orbax."""

import re
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from flax.serialization import msgpack_restore

from attent_jax.core import storage
from attent_jax.core.array_folders import load_arrays
from attent_jax.core.errors import InputError, reading
from attent_jax.core.resize import Resize
from attent_jax.core.schemas import check_version, parse_json
from attent_jax.models import checkpoint as canonical
from attent_jax.models.checkpoint import FIX, Arrays, Checkpoint
from attent_jax.models.vit.config import ViTConfig
from attent_jax.models.vit.positions import Interpolation, sincos_positions, with_extra_positions

# An export's JSON, as bytes: what Google's layout has no place for.
NOTE, NOTE_VERSION = "attent_jax", 3  # which added pixel-wise heads; other models are saved as 2
OURS = "attent_jax/"  # before the canonical name of an array that Google's layout lacks

# A fixed list, because optimiser state repeats every name under prefixes of its own.
# "0/" is the first of the (weights, optimiser state, step) that the fine-tuning code saves.
_PREFIXES = ("", "params/", "params/img/", "img/", "opt/target/", "target/", "0/", "0/params/")

_TOP_LEVEL = {
    r"(embedding|pre_logits|head)/(kernel|bias)|cls": r"\g<0>",
    r"(Transformer/(posembed_input/)?)?pos_embedding": "positions",
    r"Transformer/encoder_norm/(scale|bias)": r"final_norm/\1",
    r"conv_root/kernel": "stem/root/kernel",
    r"gn_root/(scale|bias)": r"stem/root/norm/\1",
    rf"{OURS}(.+)": r"\1",
}
_IN_POOL = {
    "probe": "probe",
    r"MultiHeadDotProductAttention_0/((query|key|value|out)/(kernel|bias))": r"attention/\1",
    r"LayerNorm_0/(scale|bias)": r"mlp_norm/\1",
    r"MlpBlock_0/Dense_0/(kernel|bias)": r"mlp_in/\1",
    r"MlpBlock_0/Dense_1/(kernel|bias)": r"mlp_out/\1",
}
_TOP_LEVEL |= {f"(?:MAPHead_0/)?{theirs}": f"pool/{ours}" for theirs, ours in _IN_POOL.items()}
UNITS = {"1": "unit_0", "2": "unit_1", "3": "unit_2", "_proj": "shortcut"}  # of a hybrid's stem
# Before Linen a block's modules were numbered together (0, 1, 2, 3); now by kind (0, 0, 1, 0).
_IN_BLOCK = {
    r"LayerNorm_0/(scale|bias)": r"attention_norm/\1",
    r"MultiHeadDotProductAttention_[01]/((query|key|value|out)/(kernel|bias))": r"attention/\1",
    r"LayerNorm_[12]/(scale|bias)": r"mlp_norm/\1",
    r"MlpBlock_[03]/Dense_0/(kernel|bias)": r"mlp_in/\1",
    r"MlpBlock_[03]/Dense_1/(kernel|bias)": r"mlp_out/\1",
}


def read_npz(path: Path) -> Checkpoint:
    with reading(path, FIX), zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
    arrays = storage.read_npz(path, FIX, _find_prefix(path, names))
    note = arrays.pop(NOTE, None)
    # NumPy has no bfloat16, and hands it back as raw pairs of bytes.
    arrays = {name: a.view(jnp.bfloat16) if a.dtype == "V2" else a for name, a in arrays.items()}
    noted = ({}, {}) if note is None else _read_note(note.tobytes(), path)
    checkpoint = _convert(path, "Google .npz", arrays, *noted)
    return replace(checkpoint, unused=_outside(_find_prefix(path, names), names))


def _read_note(text: bytes, path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the settings of the `ViTConfig`, and the other details of the `Checkpoint`."""
    check_version(text, path, FIX, NOTE_VERSION)
    note = parse_json(text, path, FIX)
    with reading(path, FIX):
        config = msgspec.convert(note["config"], ViTConfig)
        details = {
            "class_names": msgspec.convert(note["class_names"], tuple[str, ...] | None),
            "resize": msgspec.convert(note["resize"], Resize),
            "position_interpolation": msgspec.convert(
                note.get("position_interpolation", "corners"), Interpolation
            ),
        }
        settings = {name: getattr(config, name) for name in note["config"]}
    details |= {"problem_type": note.get("problem_type"), "family": note.get("family", "ViT")}
    details["processor_size"] = (config.image_size,) * 2 if "image_size" in settings else None
    return settings, details | {"sincos_positions": note["sincos_positions"]}


def read_msgpack(path: Path) -> Checkpoint:
    with reading(path, FIX):
        tree = msgpack_restore(path.read_bytes())
    return _convert(path, "Flax msgpack", _flatten(tree))


def read_orbax(path: Path) -> Checkpoint:
    return _convert(path, "Orbax", _flatten(load_arrays(path, FIX)))


def _flatten(tree: object) -> Arrays:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _find_prefix(path: Path, names: list[str]) -> str:
    for prefix in _PREFIXES:
        if f"{prefix}embedding/kernel" in names:
            return prefix
    raise InputError(f"{path} holds no ViT (no embedding/kernel in it): give a ViT's checkpoint")


def _rename(name: str, rules: dict[str, str]) -> str | None:
    for pattern, ours in rules.items():
        if match := re.fullmatch(pattern, name):
            return match.expand(ours)
    return None


def _outside(prefix: str, names: Collection[str]) -> tuple[str, ...]:
    """Names what lies beside the image model, such as an optimiser's state or a text tower."""
    depth = prefix.count("/")
    others = {"/".join(name.split("/")[:depth]) for name in names if not name.startswith(prefix)}
    return tuple(sorted(others))


def _in_stem(name: str) -> str | None:
    found = re.fullmatch(r"block(\d+)/unit(\d+)/(conv|gn)([123]|_proj)/(kernel|scale|bias)", name)
    if found is None:
        return None
    stage, index, kind, unit, leaf = found.groups()
    leaf = f"norm/{leaf}" if kind == "gn" else leaf
    return f"stem/stage_{int(stage) - 1}_{int(index) - 1}/{UNITS[unit]}/{leaf}"


def _renamed(path: Path, stored: Arrays, prefix: str) -> Arrays:
    arrays: Arrays = {}
    leftovers = []
    for full_name, array in stored.items():
        if not full_name.startswith(prefix):
            continue
        name = full_name.removeprefix(prefix)
        block = re.fullmatch(r"Transformer/encoderblock(?:_(\d+))?/(.+)", name)
        ours = (
            _rename(block[2], _IN_BLOCK) if block else _rename(name, _TOP_LEVEL) or _in_stem(name)
        )
        if ours is None:
            leftovers.append(name)
        elif block is None:
            is_vector = ours in ("cls", "pool/probe") or "/norm/" in ours
            arrays[ours] = array.ravel() if is_vector else array
        elif block[1] is None:  # stacked by scan
            layers = enumerate(np.atleast_1d(array))
            arrays |= {f"block_{index}/{ours}": np.asarray(x) for index, x in layers}
        else:
            arrays[f"block_{block[1]}/{ours}"] = array
    canonical.refuse_leftovers(path, leftovers)
    return arrays


def _convert(
    path: Path,
    format: str,
    stored: Arrays,
    noted_settings: Mapping[str, Any] = MappingProxyType({}),
    noted_details: Mapping[str, Any] = MappingProxyType({}),
) -> Checkpoint:
    prefix = _find_prefix(path, list(stored))
    arrays = _renamed(path, stored, prefix)
    settings = {"pooling": "token" if "cls" in arrays else "mean"}
    details: dict[str, Any] = {"unused": _outside(prefix, stored)}
    if "pool/probe" in arrays:
        settings["pooling"], details["family"] = "attention", "big_vision"
    if "stem/root/kernel" in arrays:
        details["family"] = "Hybrid"
    if "rotary_base" not in noted_settings:
        details["sincos_positions"] = "positions" not in arrays
        arrays["positions"] = _positions(path, arrays, "image_width" in noted_settings)
    return canonical.assemble(
        path, format, arrays, settings | dict(noted_settings), **details | dict(noted_details)
    )


def _positions(path: Path, arrays: Arrays, is_oblong: bool) -> np.ndarray:
    patch, *_, width = canonical.shape_of(path, arrays, "embedding/kernel", 4)
    if "positions" in arrays or "stem/root/kernel" in arrays:
        if canonical.shape_of(path, arrays, "positions")[-1:] != (width,):
            raise canonical.damaged(
                path, f"its positions have the shape {arrays['positions'].shape}"
            )
        positions = arrays["positions"].reshape(-1, width)
    else:  # nothing tells the input size, so take the usual one
        positions = sincos_positions((ViTConfig.image_size // patch,) * 2, width)
    # big_vision adds the positions before the class token joins.
    is_unplaced = "registers" not in arrays and canonical.is_square(len(positions))
    return with_extra_positions(positions, int(is_unplaced and "cls" in arrays and not is_oblong))
