"""Fetching a model from Hugging Face by name."""

from pathlib import Path

from attent_jax.core.errors import InputError
from attent_jax.models.torch_layout import SHARD_INDEX, read_json

_WEIGHTS = "model.safetensors"


def fetch(name: str) -> Path:
    """The folder with the model's files. Once they are cached, the network is left alone."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    def fetch_file(filename: str) -> Path | None:
        cached = try_to_load_from_cache(name, filename)
        if cached is not None:  # a path, or the cache's note that there is no such file
            return Path(cached) if isinstance(cached, str) else None
        try:
            return Path(hf_hub_download(name, filename))
        except errors.RemoteEntryNotFoundError:
            return None

    try:
        config = fetch_file("config.json")
        if config is None:
            raise InputError(f"--model {name} is not a file, a folder or a Hugging Face model")
        if "model_type" in read_json(config):
            fetch_file("preprocessor_config.json")
        if fetch_file(_WEIGHTS) is None:
            index = fetch_file(SHARD_INDEX)
            if index is None:
                raise InputError(
                    f"--model {name} has no safetensors weights: download it, and give its folder "
                    "to see how to convert it"
                )
            for shard in set(read_json(index)["weight_map"].values()):
                fetch_file(shard)
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise InputError(
            f"--model {name} is not a file, a folder or a Hugging Face model that you can read: "
            "check the spelling, or run `hf auth login`"
        ) from error
    except InputError:
        raise
    except Exception as error:  # the HTTP library's errors share no base with the hub's
        raise InputError(
            f"--model {name} is not a local path and could not be downloaded "
            f"({type(error).__name__}): check the name and the network, or give a local checkpoint"
        ) from error
    return config.parent
