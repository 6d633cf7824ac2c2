"""Fetching a model from Hugging Face by name."""

from pathlib import Path

from attent_jax.core.errors import InputError
from attent_jax.models.formats.image_processors import JOINT_PROCESSOR_FILE, PROCESSOR_FILE
from attent_jax.models.formats.torch_layout import SHARD_INDEX, read_config, shards_in
from attent_jax.models.text_tower import TOKENIZER_FILES

_WEIGHTS = "model.safetensors"


def fetch(name: str) -> Path:
    """Returns the folder with the model's files. Once cached, they need no network."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    unknown = f"--model {name} is not a file, a folder or a Hugging Face model that you can read"

    def fetch_file(filename: str) -> Path | None:
        try:
            # The cache gives a path, or its note that there is no such file.
            found = try_to_load_from_cache(name, filename) or hf_hub_download(name, filename)
            return Path(found) if isinstance(found, str) else None
        except errors.RemoteEntryNotFoundError:
            return None
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            raise InputError(f"{unknown}: check the spelling, or run `hf auth login`") from error
        except Exception as error:  # the HTTP library's errors share no base with the hub's
            raise InputError(
                f"--model {name} is not a local path and could not be downloaded "
                f"({type(error).__name__}): check the name and the network, or give a local path"
            ) from error

    if (config := fetch_file("config.json")) is None:
        raise InputError(unknown)
    described = read_config(config)
    if "model_type" in described and not fetch_file(PROCESSOR_FILE):
        fetch_file(JOINT_PROCESSOR_FILE)
    is_classifier = "ForImageClassification" in str(described.get("architectures"))
    if described.get("model_type") in ("clip", "siglip") and not is_classifier:
        for filename in TOKENIZER_FILES:
            fetch_file(filename)
    if fetch_file(_WEIGHTS) is None:
        if (index := fetch_file(SHARD_INDEX)) is None:
            raise InputError(
                f"--model {name} has no safetensors weights: download it, and give its folder to "
                "see how to convert it"
            )
        for shard in shards_in(index):
            fetch_file(shard)
    return config.parent
