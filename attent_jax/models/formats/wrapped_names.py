"""The names of a model's arrays, without what training code has wrapped around them."""

import re

from attent_jax.core.errors import InputError
from attent_jax.models.checkpoint import Arrays

# torch.compile, FSDP and activation checkpointing add these at any depth.
_WRAPPER = re.compile(r"(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
# An array that each library's models have once. What stands before it was added by a wrapper.
_FIRST_LAYER = re.compile(
    r"(?P<prefix>(.*?\.)??)(patch_embed\.proj|conv_proj|layer1\.0\.conv1"
    r"|((vit|deit|dpt|dinov2|dinov2_with_registers|dinov3_vit|vision_model|resnet)\.)?"
    r"(embeddings\.patch_embeddings?(\.projection)?|embedder\.embedder\.convolution))\.weight"
)
_OF_A_LOSS = re.compile(r"\w*(criterion|loss)\w*\.(pos_)?weight")  # which Lightning saves too


def without_wrappers(name: str) -> str:
    return _WRAPPER.sub("", name)


def unwrapped(source: object, stored: Arrays) -> Arrays:
    """Removes a prefix such as Lightning's "model." or DDP's "module." from every name."""
    tensors = {without_wrappers(name): stored.pop(name) for name in list(stored)}
    prefixes = sorted({x["prefix"] for name in tensors if (x := _FIRST_LAYER.fullmatch(name))})
    if len(prefixes) > 1:
        raise InputError(
            f"{source} holds several models, under {' and '.join(map(repr, prefixes[:2]))}: save "
            "the one that you mean by itself"
        )
    prefix, names = "".join(prefixes), [x for x in tensors if not _OF_A_LOSS.fullmatch(x)]
    if outside := [name for name in names if not name.startswith(prefix)]:
        raise InputError(
            f"{source} has {min(outside)!r} beside the model under {prefix!r}, and only the "
            "training code knows how it is used: if it is a linear head, save it as the model's own"
        )
    return {name.removeprefix(prefix): tensors[name] for name in names}
