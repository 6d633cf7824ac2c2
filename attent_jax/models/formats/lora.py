"""LoRA adapters as PEFT saves them, merged into the weights of their base model."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from attent_jax.core.errors import InputError, reading
from attent_jax.core.schemas import schema
from attent_jax.models.checkpoint import FIX, Arrays
from attent_jax.models.formats.torch_layout import read_config, read_tensors
from attent_jax.models.formats.wrapped_names import without_wrappers

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"

_CONFIG = schema(
    base_model_name_or_path=str | None,
    revision=str | None,
    lora_alpha=float,
    alpha_pattern=dict[str, float] | None,
)
# Other starts, such as PiSSA's, also change the base model, and the adapter does not record how.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_OTHER_VARIANTS = re.compile(
    "layer_replication|target_parameters|trainable_token_indices|alora_invocation_tokens"
    "|use_(qalora|bdlora)|(arrow|kasa|monteclora)_config"
)
_LOW_RANK = re.compile(r"(.+)\.lora_(A|B|magnitude_vector)(?:\.default)?(?:\.(weight|bias))?")
_COPY = re.compile(r"\.(base_layer|modules_to_save(\.default)?)(?=\.)")


class Lora(NamedTuple):
    file: Path
    config: dict[str, Any]
    tensors: Arrays


def read_lora(file: Path) -> Lora:
    config = read_config(file.with_name(CONFIG_FILE), _CONFIG)
    odd = [name for name, value in config.items() if value and _OTHER_VARIANTS.fullmatch(name)]
    if (start := config.get("init_lora_weights", True)) not in _PLAIN_STARTS:
        odd.append(f"init_lora_weights {start}")
    if config["peft_type"] != "LORA":
        odd = [f"the peft_type {config['peft_type']}"]
    if odd:
        raise _unmergeable(file, odd[0])
    return Lora(file, config, read_tensors(file))


def _unmergeable(file: Path, what: str) -> InputError:
    return InputError(
        f"the adapter {file} has {what}, which cannot be merged here: merge it with PEFT's "
        "merge_and_unload(), and give the model that save_pretrained() then writes"
    )


def merged(base: Arrays, lora: Lora, module_of: Callable[[str], str] = str) -> Arrays:
    """Returns the base's arrays with the adapter's added in, and its copies of whole modules.

    Args:
        module_of: Gives the same text for every spelling of one module's name.
    """

    def key_of(name: str) -> tuple[str, str]:
        module, _, leaf = name.rpartition(".")
        return module_of(module), leaf

    tensors, names = dict(base), {key_of(name): name for name in base}
    factors: dict[str, Arrays] = defaultdict(dict)
    for stored, tensor in lora.tensors.items():
        name = without_wrappers(stored).removeprefix("base_model.model.")
        if found := _LOW_RANK.fullmatch(name):
            factors[found[1]]["bias" if found[3] == "bias" else found[2]] = tensor.astype(
                np.float32
            )
        elif ".original_module." not in name:
            name = _COPY.sub("", name)
            tensors[names.setdefault(key_of(name), name)] = tensor

    for module, own in factors.items():
        if (weight := names.get(key_of(f"{module}.weight"))) is None:
            raise _unmergeable(lora.file, f"factors for {module}, a name that its base model lacks")
        with reading(f"{module} of {lora.file}", f"give its own base model, or {FIX}"):
            scale = _scale(lora.config, module, rank=len(own["A"]))
            tensors[weight] = _adapted(tensors[weight].astype(np.float32), own, scale)
            if "bias" in own:
                bias = names[key_of(f"{module}.bias")]
                tensors[bias] = tensors[bias].astype(np.float32) + scale * own["bias"]
    return tensors


def _scale(config: dict[str, Any], module: str, rank: int) -> float:
    patterns = config.get("alpha_pattern") or {}
    fitting = (x for pattern, x in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", module))
    alpha = next(fitting, config.get("lora_alpha", 8))
    return alpha / (rank**0.5 if config.get("use_rslora") else rank)


def _adapted(weight: np.ndarray, factors: Arrays, scale: float) -> np.ndarray:
    """Returns W + scale·B·A. DoRA then gives each output's weights the length that it learnt."""
    down, up = (factors[name].reshape(len(factors[name]), -1) for name in "AB")
    if (len(up), down.shape[1]) != (len(weight), weight[0].size):
        raise ValueError(f"its factors do not fit a weight of shape {weight.shape}")
    rows = weight.reshape(len(weight), -1) + scale * up @ down
    if "magnitude_vector" in factors:
        rows *= (factors["magnitude_vector"].ravel() / np.linalg.norm(rows, axis=1))[:, None]
    return rows.reshape(weight.shape)
