"""A classifier's head from the names of its classes, through the text tower of CLIP or SigLIP."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from jaxtyping import Float, Int

from attent_jax.core.errors import DoubtError, InputError, reading
from attent_jax.core.identity import identity
from attent_jax.core.paths import cache_folder
from attent_jax.core.progress import progress
from attent_jax.core.storage import digest, fingerprint, read_npz, replacing
from attent_jax.models.checkpoint import FIX, Checkpoint, checked_weights, damaged
from attent_jax.models.formats.torch_layout import read_config
from attent_jax.models.heads.linear import Linear
from attent_jax.models.text_tower import TOKENIZER_FILES, TextTower
from attent_jax.models.vit.config import ViTConfig

MOST_TEXTS = 100_000
_TEXTS_A_STEP = 16

Ids = Int[np.ndarray, "texts tokens"]
Lengths = Int[np.ndarray, "texts"]


def with_zero_shot_head(
    checkpoint: Checkpoint,
    words: Sequence[str],
    prompts: Sequence[str],
    *,
    allows_twins: bool = False,
    keeps_capitals: bool = False,
) -> Checkpoint:
    """Returns a classifier with a class for each of `words`, which go into each of the prompts."""
    tower, config = checkpoint.text_tower, checkpoint.config
    assert tower is not None and isinstance(config, ViTConfig)
    if len(words) * len(prompts) > MOST_TEXTS:
        raise InputError(
            f"{len(words):,} classes with {len(prompts):,} prompts make more than {MOST_TEXTS:,} "
            "texts: give fewer"
        )
    texts = [prompt.replace("{}", word) for word in words for prompt in prompts]
    # Both were trained on lower-case text, but SigLIP 2's tokenizer.json does not see to that.
    ids, lengths = _tokenized(tower, texts if keeps_capitals else [x.lower() for x in texts])
    if not allows_twins:
        _refuse_twins(words, ids.reshape(len(words), -1))
    tokens = hashlib.sha256(ids.tobytes() + lengths.tobytes()).hexdigest()
    sizes = identity(ViTConfig.STORED, tower.encoder.config)
    key = digest([fingerprint(tower.arrays), sizes, tower.logit_bias, tokens, len(words)])
    file, kernel = cache_folder() / "heads" / f"{key}.npz", None
    with suppress(InputError):  # a missing or damaged one is made anew
        kernel = read_npz(file, FIX).get("kernel")
    if kernel is None:
        kernel = _mean_directions(_encoded(tower, ids, lengths), len(words)).T
        with suppress(OSError), replacing(file) as opened:
            np.savez(opened, kernel=kernel)
    if len(kernel) != config.feature_width:
        raise damaged(tower.folder, "its text and image features differ in width")
    head = Linear(jnp.asarray(kernel), jnp.full(len(words), tower.logit_bias)).as_weights()
    return replace(
        checkpoint,
        config=replace(config, classes=len(words), head=tower.head.name, unit_features=True),
        weights=checkpoint.weights | {name: x.astype(jnp.float32) for name, x in head.items()},
        text_tower=None,  # which frees its memory
        head_fingerprint=key,
    )


def _tokenized(tower: TextTower, texts: Sequence[str]) -> tuple[Ids, Lengths]:
    from tokenizers import Tokenizer

    file, settings = (tower.folder / name for name in TOKENIZER_FILES)
    if not file.exists():
        raise InputError(
            f"{tower.folder} has no {file.name}, which zero-shot classification needs: copy it "
            "there from the model's page on Hugging Face"
        )
    with reading(file, FIX):
        tokenizer = Tokenizer.from_file(str(file))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # "</s>" in a name is text, and ends nothing
    pad = read_config(settings).get("pad_token") if settings.exists() else None
    padding_id = tokenizer.token_to_id(str(pad["content"] if isinstance(pad, dict) else pad))
    # Python spells the undecodable bytes of a file's name as surrogates, which are no text.
    encodable = [text.encode(errors="replace").decode() for text in texts]
    each = [encoding.ids for encoding in tokenizer.encode_batch(encodable)]
    lengths, most = np.array([len(own) for own in each], np.int32), tower.encoder.length
    if lengths.max() > most:
        raise InputError(
            f"the text {texts[int(lengths.argmax())][:80]!r} has {lengths.max()} tokens, and the "
            f"model reads {most}: shorten the class's name or the --prompt"
        )
    shape = len(each), lengths.max() if tower.encoder.is_causal else most
    ids = np.full(shape, tower.padding_id if padding_id is None else padding_id, np.int32)
    ids[np.arange(shape[1]) < lengths[:, None]] = list(chain(*each))
    if ids.max() >= tower.encoder.vocabulary:
        raise damaged(tower.folder, f"its {file.name} knows more tokens than the model")
    return ids, lengths


def _refuse_twins(words: Sequence[str], ids: Int[np.ndarray, "classes tokens"]) -> None:
    first: dict[bytes, int] = {}
    for index, own in enumerate(ids):
        if (twin := first.setdefault(own.tobytes(), index)) != index:
            raise DoubtError(
                f"the model reads class {index} ({words[index]}) as class {twin} ({words[twin]}), "
                "and would never answer it: give them different names with --classes FILE, or "
                "give --trust-classes",
                trust_classes=True,
            )


def _encoded(tower: TextTower, ids: Ids, lengths: Lengths) -> Float[np.ndarray, "texts features"]:
    weights = checked_weights(tower.folder, tower.arrays, tower.encoder.weight_shapes())
    variables, encode = {"params": unflatten_dict(weights, "/")}, jax.jit(tower.encoder.apply)
    count, size, parts = len(ids), min(len(ids), _TEXTS_A_STEP), []
    with progress("texts", count) as advance:
        for start in range(0, count, size):
            rows = np.arange(start, start + size) % count  # full steps, so that it compiles once
            parts.append(np.asarray(encode(variables, ids[rows], lengths[rows])))
            advance(min(size, count - start))
    return np.concatenate(parts)[:count]


def _mean_directions(
    encoded: Float[np.ndarray, "texts features"], classes: int
) -> Float[np.ndarray, "classes features"]:
    """Averages each class's prompts, and restores the length, which is the logits' scale."""
    mean = encoded.reshape(classes, -1, encoded.shape[1]).mean(axis=1)
    return mean * np.linalg.norm(encoded[0]) / np.linalg.norm(mean, axis=1, keepdims=True)
