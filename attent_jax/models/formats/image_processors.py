"""What the image processors of transformers do, read from their JSON files."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from attent_jax.core.resize import Resize
from attent_jax.core.schemas import Count, Positive, schema
from attent_jax.models.formats.assumptions import Assumed, require
from attent_jax.models.formats.torch_layout import Channels, per_channel, read_config

PROCESSOR_FILE = "preprocessor_config.json"
JOINT_PROCESSOR_FILE = "processor_config.json"  # of a model with a tokenizer, in transformers 5

_SIZE = Count | schema(height=Count, width=Count, shortest_edge=Count | None)
_PROCESSOR = schema(
    size=_SIZE,
    crop_size=_SIZE | None,
    crop_pct=Positive | None,
    **dict.fromkeys(["image_processor_type", "feature_extractor_type"], str | None),
    resample=Literal[0, 1, 2, 3, 4, 5],
    rescale_factor=Positive | None,
    **dict.fromkeys(["image_mean", "image_std"], Channels | None),
)
_RESNET_SQUASHED_FROM = 384  # pixels, as transformers' ConvNeXt processor has it

Processor = dict[str, Any]
Size = tuple[int, int]

_SQUARE = {"height": 224, "width": 224}
_CROPS: Processor = {"do_center_crop": True, "crop_size": _SQUARE}
_SHORTER_SIDE: Processor = {"size": 224, "default_to_square": False, "resample": 3}
ROUNDS_TO_EVEN = "attent_jax_crop_rounds_to_even"  # our own key, which transformers ignores
IMAGENET: Processor = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_OPENAI: Processor = {"image_mean": [0.48145466, 0.4578275, 0.40821073]}
_OPENAI |= {"image_std": [0.26862954, 0.26130258, 0.27577711]}
# What each class does where its file is silent. All resize bilinearly and normalise by 0.5 unless
# they say otherwise.
_DEFAULTS: dict[str, Processor] = {
    "ViT": {"size": _SQUARE},
    "DeiT": _CROPS | {"size": 256, "resample": 3},
    "Beit": {"size": _SQUARE, "crop_size": _SQUARE, "resample": 3},
    "DPT": {"size": {"height": 384, "width": 384}, "resample": 3},
    "Bit": _SHORTER_SIDE | _CROPS | _OPENAI,
    "CLIP": _SHORTER_SIDE | _CROPS | _OPENAI,
    "Siglip": _SHORTER_SIDE | {"size": _SQUARE},
    "DINOv3ViT": IMAGENET | {"size": _SQUARE},
    "ConvNext": _SHORTER_SIDE | {"size": _RESNET_SQUASHED_FROM},
}


def read_processor(
    folders: Sequence[Path], usual: Processor, side: int, assumed: Assumed
) -> Processor:
    """Returns the first processor in these folders, with the defaults of its own class.

    Args:
        usual: What the model family's published processor adds to its class, for 224 pixels. It is
            offered in the refusal of a model without one, and then scaled to the model's `side`.
    """
    stored = next(filter(None, map(_stored_in, folders)), {})
    name = _class_of(stored) or _class_of(usual)
    if stored and name in _DEFAULTS:
        processor = _DEFAULTS[name] | stored | {"image_processor_type": name}
    else:
        processor = _DEFAULTS[_class_of(usual)] | usual
        processor |= stored or {"size": _scaled(processor["size"], side), "crop_size": side}
        likely = {x: processor.get(f"image_{x}", 0.5) for x in ("mean", "std")}
        likely["crop"] = resize_of(processor)[1].crop_fraction
        lacks = f"{PROCESSOR_FILE} of a known class" if stored else PROCESSOR_FILE
        require(folders[0], lacks, likely, assumed)
    if given := {f"image_{x}": assumed[x] for x in ("mean", "std") if x in assumed}:
        processor |= given | {"do_normalize": True, "do_rescale": True, "rescale_factor": None}
    return processor


def _stored_in(folder: Path) -> Processor:
    if (joint := folder / JOINT_PROCESSOR_FILE).exists():
        stored = read_config(joint, schema(image_processor=_PROCESSOR))
        if "image_processor" in stored:
            return stored["image_processor"]
    file = folder / PROCESSOR_FILE
    return read_config(file, _PROCESSOR) if file.exists() else {}


def _class_of(processor: Processor) -> str:
    """Returns "ViT" for ViTImageProcessorFast, and for the older ViTFeatureExtractor."""
    name = processor.get("image_processor_type") or processor.get("feature_extractor_type") or ""
    return re.sub("(ImageProcessor|FeatureExtractor).*", "", name)


def _scaled(size: int | dict[str, int], side: int) -> int | dict[str, int]:
    scaled = _side(size) * side // 224
    return scaled if isinstance(size, int) else dict.fromkeys(size, scaled)


def normalisation_of(folder: Path, processor: Processor) -> dict[str, Any]:
    factor = processor.get("rescale_factor") if processor.get("do_rescale", True) else 1
    white = round(255 * (factor or 1 / 255), 9)  # ours are for pixels whose white is 1

    def of_white(name: str, neutral: float) -> tuple[float, ...]:
        given = processor.get(name, 0.5) if processor.get("do_normalize", True) else neutral
        return tuple(value / white for value in per_channel(folder, given))

    return {"pixel_mean": of_white("image_mean", 0), "pixel_std": of_white("image_std", 1)}


def _side(size: int | dict[str, int]) -> int:
    return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]


def _interpolation(processor: Processor) -> str:
    return Image.Resampling(processor.get("resample", 2)).name.lower()


def resize_of(processor: Processor, crop: float | None = None) -> tuple[Size | None, Resize]:
    """Returns the height and width that a processor gives, and how. `crop` overrides its own."""
    size, interpolation = processor["size"], _interpolation(processor)
    if _class_of(processor) == "ConvNext":
        side, squash = _side(size), _side(size) >= _RESNET_SQUASHED_FROM
        fraction = crop or (1 if squash else processor.get("crop_pct") or 224 / 256)
        return (side, side), Resize(fraction, squash, interpolation, rounds_down=not squash)
    cropped = processor.get("do_center_crop") and processor.get("crop_size")
    fraction = min(_side(cropped or size) / _side(size), 1)
    fraction = fraction if crop in (None, fraction) else crop  # as fingerprints tell 1 from 1.0
    if isinstance(size, int):
        squash = processor.get("default_to_square") is not False
    else:
        squash = not size.get("shortest_edge")
    rounds_down = (fraction < 1 or not squash) and not processor.get(ROUNDS_TO_EVEN)
    resize = Resize(fraction, squash, interpolation, rounds_down)
    if not (final := cropped or (processor.get("do_resize", True) and size)):
        return None, resize
    height = _side(final)
    return (height, height if isinstance(final, int) else final.get("width", height)), resize


def processor_for(resize: Resize, size: int, usual: Processor) -> Processor:
    """Returns a processor that resizes so: of the family's `usual` class, if that can."""
    assert not resize.border
    side = resize.resized_side(size)
    crops, name = side > size or not resize.squash, _class_of(usual)
    # In transformers 4, only some classes crop, and only some resize by the shorter side.
    if crops and name not in ("Bit", "CLIP"):
        name = "DeiT" if resize.squash else "Bit"
    return {
        "image_processor_type": f"{name}ImageProcessor",
        "size": {"height": side, "width": side} if resize.squash else {"shortest_edge": side},
        "do_center_crop": crops,
        "crop_size": {"height": size, "width": size},
        "resample": int(Image.Resampling[resize.interpolation.upper()]),
    }
