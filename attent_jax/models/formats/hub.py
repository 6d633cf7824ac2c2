"""Fetching a model from Hugging Face by name."""

import re
from http import HTTPStatus
from pathlib import Path

from attent_jax.core.errors import InputError
from attent_jax.models.formats import lora
from attent_jax.models.formats.image_processors import JOINT_PROCESSOR_FILE, PROCESSOR_FILE
from attent_jax.models.formats.torch_layout import SHARD_INDEX, read_config, shards_in
from attent_jax.models.text_tower import TOKENIZER_FILES

_CONFIG, _WEIGHTS = "config.json", "model.safetensors"


class _Repository:
    """Keeps to the commit of the first file, so that all come to lie in one folder of the cache."""

    def __init__(self, name: str, revision: str | None) -> None:
        self.name, self.revision = name, revision
        self.failure: Exception | None = None  # of the network, after which it is not tried again

    def cached(self, filename: str) -> object:
        """Returns a path, the cache's note that there is no such file, or None if it cannot say."""
        from huggingface_hub import try_to_load_from_cache

        return try_to_load_from_cache(self.name, filename, revision=self.revision)

    def file(self, filename: str) -> Path | None:
        """Returns None if there is no such file, or if only the network could tell and is away."""
        from huggingface_hub import errors, hf_hub_download

        try:
            found = self.cached(filename)
            if found is None and self.failure is None:
                found = hf_hub_download(self.name, filename, revision=self.revision)
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.GatedRepoError as error:
            raise InputError(
                f"--model {self.name} is gated: accept its terms on its page on Hugging Face, and "
                "log in with `hf auth login`"
            ) from error
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            raise self.lacks("check the spelling, or log in with `hf auth login`") from error
        except Exception as error:  # the HTTP library's errors share no base with the hub's
            # A mirror may answer a bare 404, which the library reports as a lost connection.
            response = getattr(error.__cause__, "response", None)
            if getattr(response, "status_code", None) != HTTPStatus.NOT_FOUND:
                self.failure = error
            return None
        if not isinstance(found, str):
            return None
        if commit := re.search(r"snapshots[/\\](\w+)", found):
            self.revision = commit[1]
        return Path(found)

    def lacks(self, fix: str) -> InputError:
        if self.failure is not None:
            return InputError(
                f"--model {self.name} is not a local path and could not be downloaded "
                f"({type(self.failure).__name__}): check the name and the network, or give a "
                "local path"
            )
        return InputError(
            f"--model {self.name} is not a file, a folder or a Hugging Face model with safetensors "
            f"weights that you can read: {fix}"
        )


def fetch(name: str, revision: str | None = None) -> Path:
    """Returns the folder with the model's files. Once cached, they need no network."""
    repository = _Repository(name, revision)
    config = repository.file(_CONFIG)
    is_cached = any(isinstance(repository.cached(x), str) for x in (_WEIGHTS, SHARD_INDEX))
    adapter = None if config and is_cached else repository.file(lora.CONFIG_FILE)
    if (first := config or adapter) is None:
        raise repository.lacks("check its name")

    described = read_config(config) if config else {}
    if (adapter or "model_type" in described) and not repository.file(PROCESSOR_FILE):
        repository.file(JOINT_PROCESSOR_FILE)
    is_classifier = "ForImageClassification" in str(described.get("architectures"))
    if described.get("model_type") in ("clip", "siglip") and not is_classifier:
        for filename in TOKENIZER_FILES:
            repository.file(filename)

    needed = [lora.WEIGHTS_FILE] if adapter else []
    if config and not repository.file(_WEIGHTS):
        index = repository.file(SHARD_INDEX)
        needed += shards_in(index) if index else [] if adapter else [_WEIGHTS]
    if not all(map(repository.file, needed)):
        raise repository.lacks("download it, and give its folder to see how to convert it")
    return first.parent
