"""What the image processors of transformers do, read from their JSON files."""

import logging
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from attent_jax.core.resize import Resize
from attent_jax.core.schemas import Count, Positive, schema
from attent_jax.models.formats.torch_layout import Channels, per_channel, read_config

log = logging.getLogger(__name__)

PROCESSOR_FILE = "preprocessor_config.json"
JOINT_PROCESSOR_FILE = "processor_config.json"  # of a model with a tokenizer, in transformers 5

_SIZE = Count | schema(height=Count, width=Count, shortest_edge=Count | None)
_PROCESSOR = schema(
    size=_SIZE,
    crop_size=_SIZE | None,
    crop_pct=Positive | None,
    resample=Literal[0, 1, 2, 3, 4, 5],
    rescale_factor=Positive | None,
    **dict.fromkeys(["image_mean", "image_std"], Channels | None),
)
_RESNET_SQUASHED_FROM = 384  # pixels, as transformers' ConvNeXt processor has it

Processor = dict[str, Any]


def read_processor(folder: Path, usual: Processor, side: int | None = None) -> Processor:
    """Returns the folder's processor over the family's `usual` one, which is for 224 pixels.

    Where there is none, it is the usual one, at the model's `side` if that is given.
    """
    if (joint := folder / JOINT_PROCESSOR_FILE).exists():
        stored = read_config(joint, schema(image_processor=_PROCESSOR))
        if "image_processor" in stored:
            return usual | stored["image_processor"]
    if (folder / PROCESSOR_FILE).exists():
        return usual | read_config(folder / PROCESSOR_FILE, _PROCESSOR)
    mean, deviation = usual.get("image_mean", 0.5), usual.get("image_std", 0.5)
    both = f"and deviation of {mean}" if mean == deviation else f"{mean} and deviation {deviation}"
    log.warning(
        f"{folder} has no {PROCESSOR_FILE}, so pixels are normalised with the default mean {both}; "
        "if the model was trained otherwise, save its image processor there"
    )
    if side is None or "size" not in usual:
        return usual
    return usual | {"size": _side(usual["size"]) * side // 224, "crop_size": side}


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


def resize_of(processor: Processor) -> Resize:
    size = processor.get("size", 224)
    crop = processor.get("do_center_crop") and processor.get("crop_size")
    fraction = min(_side(crop or size) / _side(size), 1)
    if isinstance(size, int):
        squash = processor.get("default_to_square") is not False
    else:
        squash = not size.get("shortest_edge")
    return Resize(
        fraction, squash, _interpolation(processor), rounds_down=fraction < 1 or not squash
    )


def resnet_resize_of(processor: Processor) -> tuple[int, Resize]:
    """Returns the input's side, and how the ConvNeXt processor that ResNets use gets there."""
    size = _side(processor.get("size", 224))
    fraction, interpolation = processor.get("crop_pct") or 224 / 256, _interpolation(processor)
    if size >= _RESNET_SQUASHED_FROM:
        return size, Resize(1, True, interpolation)
    return size, Resize(fraction, False, interpolation, rounds_down=True)


def final_size_of(processor: Processor) -> tuple[int, int] | None:
    resized = processor.get("do_resize", True) and processor.get("size")
    if not (size := (processor.get("do_center_crop") and processor.get("crop_size")) or resized):
        return None
    return _side(size), _side(size) if isinstance(size, int) else size.get("width", _side(size))


def processor_for(resize: Resize, size: int) -> Processor:
    """Returns the settings with which a processor resizes so."""
    if resize.border:
        log.warning("the saved image processor crops, where the source model's pads with a border")
        resize = Resize(min(resize.crop_fraction, 1), resize.squash, resize.interpolation)
    side = resize.resized_side(size)
    return {
        "size": {"height": side, "width": side} if resize.squash else {"shortest_edge": side},
        "do_center_crop": side > size or not resize.squash,
        "crop_size": {"height": size, "width": size},
        "resample": int(Image.Resampling[resize.interpolation.upper()]),
    }
