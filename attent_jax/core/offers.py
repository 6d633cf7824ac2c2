"""What a model can offer a method, and the one place that compares the two."""

from collections.abc import Collection, Mapping
from enum import StrEnum

from attent_jax.core.errors import InputError


class Offer(StrEnum):
    CLASSIFIER = "classifier"  # its logits come from a trained head
    SOFTMAX = "softmax"  # its classes compete, so that each image has one
    LINEAR_HEAD = "linear_head"  # they are a linear map of its features, whose weights it has
    ATTENTION = "attention"  # it returns attention entropies when asked
    STAGES = "stages"  # it can stop after a block and go on from there, and takes maps
    NUMBERED_BLOCKS = "numbered_blocks"  # the names of its weights tell early from late
    CLASS_TOKEN = "class_token"  # it has the weight "cls"
    PROMPTS = "prompts"  # it takes prompts, classifies a class token, and returns that when asked
    SEPARATE_IMAGES = "separate_images"  # no image's output depends on the rest of its batch
    PIXELWISE = "pixelwise"  # it answers for each patch, and returns its tokens' moments


# Each offer that is needed, with the method or flag that needs it.
Needs = Mapping[Offer, str]

_REFUSALS = {
    Offer.CLASSIFIER: "{model} has a missing or all-zero classifier head, so it predicts nothing: "
    "give a fine-tuned checkpoint, make one with `attent finetune --head-only`, or for CLIP and "
    "SigLIP name the classes with --classes",
    Offer.SOFTMAX: "{part} takes a softmax, and {model} is multi-label, with a sigmoid for each "
    "class: give --method attent+tent, or --recipe auto",
    Offer.PIXELWISE: "{part} is for a pixel-wise head, and {model} has none: choose another method",
    Offer.STAGES: "{part} needs a ViT of two or more blocks that attent-jax has loaded, not a "
    "ResNet or a Flax model of your own: give such a model, or leave that out",
    Offer.ATTENTION: "{part} reads attention, and {model} is a ResNet or another model that "
    "reports none: give a ViT, or use tent alone",
    Offer.LINEAR_HEAD: "{part} reads the classifier's weights, and so needs a model from `load`: "
    "choose another method",
    Offer.NUMBERED_BLOCKS: "{part} adapts the early blocks, and those of {model} cannot be told "
    'apart: give params="ln"',
    Offer.CLASS_TOKEN: "{part} needs a class token, and {model} has none: choose ln or all",
    Offer.PROMPTS: "{part} needs a ViT that classifies its class token, and {model} is none: give "
    "such a ViT, or choose another method",
    Offer.SEPARATE_IMAGES: "an adapted ResNet normalises by each batch, and so cannot answer one "
    'image: give a ViT, or method="neo"',
}
# A plain function is trusted to have the weights that a method reads.
_UNDECLARED = frozenset(Offer) - {
    Offer.ATTENTION,
    Offer.STAGES,
    Offer.SEPARATE_IMAGES,
    Offer.PIXELWISE,
}


def offers_of(model: object) -> Collection[str]:
    """Returns what a model or a checkpoint declares in its attribute `offers`."""
    return getattr(model, "offers", _UNDECLARED)


def check_needs(needs: Needs, model: object, name: str = "the model") -> None:
    """Refuses a model or a checkpoint that lacks one of `needs`. The message calls it `name`."""
    for offer, refusal in _REFUSALS.items():
        if offer in needs and offer not in offers_of(model):
            raise InputError(refusal.format(part=needs[offer], model=name))
