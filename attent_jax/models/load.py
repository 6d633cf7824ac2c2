"""From `--model` to a checkpoint, by whichever reader its files call for."""

import re
import shlex
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from attent_jax.core.errors import DoubtError, InputError
from attent_jax.core.flags import check_range
from attent_jax.core.paths import as_path, is_remote, local_copy
from attent_jax.core.settings import MAX_IMAGE_SIZE
from attent_jax.models.checkpoint import Checkpoint
from attent_jax.models.formats import google, hub, lora, timm, torchvision
from attent_jax.models.formats.assumptions import Assumed, parse_assumptions
from attent_jax.models.formats.huggingface import read_huggingface
from attent_jax.models.formats.torch_layout import (
    SHARD_INDEX,
    read_config,
    read_tensors,
    refuse_oblong,
)
from attent_jax.models.formats.wrapped_names import unwrapped
from attent_jax.models.heads.linear import Linear
from attent_jax.models.resnet import ResNetConfig
from attent_jax.models.text_tower import TOKENIZER_FILES
from attent_jax.models.vit.positions import resize_positions, sincos_positions

# In a folder that `finetune` wrote. The first is for a model that transformers has no class for.
NPZ_IN_FOLDER, STATISTICS_FOLDER = "model.npz", "statistics"

_PICKLE_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".pkl")
_FILE_SUFFIXES = (".npz", ".safetensors", ".msgpack", *_PICKLE_SUFFIXES)
_ADAPTER = Path(lora.WEIGHTS_FILE).stem
_ORBAX_MARKS = ("_METADATA", "_CHECKPOINT_METADATA")


def load_as_stored(model: str, assume: str | None = None) -> Checkpoint:
    """Reads a path, or else a name on Hugging Face. Nothing is ever unpickled."""
    assumed, path = parse_assumptions(assume), _located(model)
    weights = _weights_of(path)
    if path.is_dir() and weights.stem != _ADAPTER and (path / lora.CONFIG_FILE).exists():
        raise DoubtError(
            f"{path} holds both a model and a LoRA adapter, which may be merged into it already: "
            f"give --model {path / lora.WEIGHTS_FILE} to apply it, or --model {weights} not to",
            model=str(weights),
        )
    checkpoint = (
        _read_lora(weights, assumed)
        if weights.name == lora.WEIGHTS_FILE
        else _read(weights, assumed)
    )
    if path.is_dir() and (path / STATISTICS_FOLDER).is_dir():
        return replace(checkpoint, statistics_folder=path / STATISTICS_FOLDER)
    return checkpoint


def load_checkpoint(
    model: str, image_size: int | None = None, assume: str | None = None
) -> Checkpoint:
    """Returns the model at this input size, or else at its image processor's."""
    checkpoint = load_as_stored(model, assume)
    side, theirs = checkpoint.config.image_size, checkpoint.processor_size
    if not checkpoint.is_of_the_papers_kinds and theirs and image_size in (None, theirs[0]):
        refuse_oblong(as_path(model), list(theirs))
        check_range(f"{model}'s input size", theirs[0], _patch_size(checkpoint), MAX_IMAGE_SIZE)
        return _resized(checkpoint, theirs[0])
    if image_size is not None:
        return with_image_size(checkpoint, image_size)
    if theirs and theirs != (side, side):
        raise DoubtError(
            f"the positions of {model} are for {side}x{side} pixels, and its image processor gives "
            f"{theirs[1]}x{theirs[0]}: give --image-size {side} or --image-size {min(theirs)}, "
            "whichever it was trained at",
            image_size=side,
        )
    return checkpoint


def _located(model: str, revision: str | None = None) -> Path:
    """Returns where a model lies on this disk, once it is downloaded."""
    path = as_path(model)
    if not path.exists():
        if not _is_hub_name(model):
            raise InputError(
                f"--model {model} does not exist: give a checkpoint's path, or a Hugging Face name "
                "such as google/vit-base-patch16-224"
            )
        return hub.fetch(model, revision)
    if not is_remote(path):
        return path
    shards = path.parent.glob("*.safetensors") if path.name == SHARD_INDEX else []
    beside = [*path.parent.glob("*config.json"), path.with_name(TOKENIZER_FILES[0]), *shards]
    return local_copy(path, beside=beside)


def _is_hub_name(model: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", model)) and not model.endswith(_FILE_SUFFIXES)


def looks_like_model(name: str) -> bool:
    """Tells a model from data, without reading either whole."""
    path = as_path(name)
    if not path.exists():
        return _is_hub_name(name) and not path.parent.exists()
    if path.is_dir():
        return _find_weights(path) is not None
    if path.suffix.lower() == ".npz":
        with path.open("rb") as file, suppress(zipfile.BadZipFile):
            return any("/" in member for member in zipfile.ZipFile(file).namelist())
    return path.name.endswith((*_FILE_SUFFIXES, SHARD_INDEX)) or path.name.startswith("checkpoint")


def _find_weights(folder: Path) -> Path | None:
    """Returns the file or Orbax folder that holds the weights, if `folder` is a model's."""
    if any((folder / mark).exists() for mark in _ORBAX_MARKS):
        return folder
    for name in ("model.safetensors", SHARD_INDEX, NPZ_IN_FOLDER):
        if (folder / name).exists():
            return folder / name
    saves = [path for path in folder.glob("checkpoint_*") if re.fullmatch(r"\D+\d+", path.name)]
    if saves:  # the working folder of Google's fine-tuning code
        return max(saves, key=lambda path: int(re.sub(r"\D", "", path.name)))
    for suffixes in ((".safetensors",), _PICKLE_SUFFIXES):
        files = [path for path in folder.iterdir() if path.suffix.lower() in suffixes]
        files = [path for path in files if path.name != "training_args.bin"]
        if len(files) == 1:
            return files[0]
    return None


def _weights_of(path: Path) -> Path:
    weights = _find_weights(path) if path.is_dir() else path
    if weights is None:
        raise InputError(
            f"--model {path} holds no model.safetensors or Orbax checkpoint: give the model's "
            "own folder, or the weights file"
        )
    return weights


def _read_lora(file: Path, assumed: Assumed) -> Checkpoint:
    """Reads the base model that lies beside an adapter, or else the one that its config names."""
    adapter = lora.read_lora(file)
    if (base := _weights_of(file.parent)) == file:
        named = adapter.config.get("base_model_name_or_path") or ""
        # A relative path was one from where it was trained, which is often a folder above it.
        near = [x / named for x in (Path(), *file.absolute().parents) if (x / named).exists()]
        if not named or not (near or _is_hub_name(named) or named.startswith("gs://")):
            raise InputError(
                f"the base model of the adapter {file}, {named!r}, is not there: correct "
                f"base_model_name_or_path in its {lora.CONFIG_FILE}"
            )
        base = _weights_of(near[0] if near else _located(named, adapter.config.get("revision")))
    if base.suffix.lower() in _PICKLE_SUFFIXES:
        raise _pickle_refusal(base)
    return _read_safetensors(base, assumed, adapter)


def _read(path: Path, assumed: Assumed) -> Checkpoint:
    suffix = path.suffix.lower()
    if suffix in _PICKLE_SUFFIXES and not path.is_dir():
        raise _pickle_refusal(path)
    if suffix == ".safetensors" or path.name == SHARD_INDEX:
        return _read_safetensors(path, assumed)
    if assumed:
        raise InputError(f"--assume is for safetensors, and the format of {path} needs none of it")
    if path.is_dir():
        return google.read_orbax(path)
    if zipfile.is_zipfile(path):
        return google.read_npz(path)
    if suffix == ".npz":
        raise InputError(f"--model {path} is not a whole .npz file: download or save it again")
    return google.read_msgpack(path)


def _read_safetensors(path: Path, assumed: Assumed, adapter: lora.Lora | None = None) -> Checkpoint:
    config_file = path.with_name("config.json")
    family = read_config(config_file).get("model_type") if config_file.exists() else None
    if family not in (None, "timm_wrapper"):
        return read_huggingface(path, assumed, adapter)
    config = read_config(config_file, timm.CONFIG) if config_file.exists() else {}
    tensors = unwrapped(path, read_tensors(path))
    if adapter is not None:
        tensors, config = timm.with_lora(tensors, config, adapter)
    read = torchvision.read_torchvision if torchvision.MARK in tensors else timm.read_timm
    return read(path, config, tensors, assumed)


def _pickle_refusal(path: Path) -> InputError:
    name = "model.safetensors" if path.name == "pytorch_model.bin" else f"{path.stem}.safetensors"
    if path.with_name(name).exists():
        return InputError(f"{path} is a pickle, which is never opened: give {path.with_name(name)}")
    script = (
        "import sys, torch, safetensors.torch as st; "
        'd = torch.load(sys.argv[1], map_location="cpu", weights_only=True); '
        'st.save_file(d.get("state_dict", d.get("model", d)), sys.argv[2])'
    )
    command = shlex.join(["python", "-c", script, str(path), str(path.with_name(name))])
    return InputError(f"{path} is a pickle, which is never opened; convert it with: {command}")


def _patch_size(checkpoint: Checkpoint) -> int:
    return getattr(checkpoint.config, "patch_size", 1)


def with_image_size(checkpoint: Checkpoint, image_size: int, aspect: float = 0) -> Checkpoint:
    """`aspect` is the input's width over its height, if that is to change."""
    if image_size % _patch_size(checkpoint):
        raise InputError(
            f"--image-size {image_size} does not fit the model's patches: give a multiple of "
            f"{_patch_size(checkpoint)}"
        )
    return _resized(checkpoint, image_size, aspect)


def _resized(checkpoint: Checkpoint, image_size: int, aspect: float = 0) -> Checkpoint:
    old = checkpoint.config
    if isinstance(old, ResNetConfig):
        return replace(checkpoint, config=replace(old, image_size=image_size))
    new = replace(old, image_size=image_size)
    if aspect := aspect or (old.image_width or 0) / old.image_size:
        columns = max(round(aspect * image_size / old.patch_size), 1)
        new = replace(new, image_width=columns * old.patch_size)
    if old.rotary_base or new.grid == old.grid:
        return replace(checkpoint, config=new)
    of_others, of_patches = np.split(
        np.asarray(checkpoint.weights["positions"]), [old.extra_tokens]
    )
    if checkpoint.sincos_positions:
        of_patches = sincos_positions(new.grid, new.width)
    else:
        interpolation = checkpoint.position_interpolation
        of_patches = resize_positions(of_patches, old.grid, new.grid, interpolation)
    positions = jnp.asarray(np.concatenate([of_others, of_patches]), jnp.float32)
    return replace(checkpoint, config=new, weights=checkpoint.weights | {"positions": positions})


def with_classes(checkpoint: Checkpoint, classes: Sequence[int]) -> Checkpoint:
    """Keeps only these columns of the head, so that no method ever sees the other classes."""
    columns = np.asarray(classes)
    head = Linear(*(part[..., columns] for part in Linear.of(checkpoint.weights))).as_weights()
    return replace(
        checkpoint,
        config=replace(checkpoint.config, classes=len(columns)),
        weights=checkpoint.weights | head,
        class_names=checkpoint.class_names and tuple(checkpoint.class_names[i] for i in classes),
    )
