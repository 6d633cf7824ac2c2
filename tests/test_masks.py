"""Reading masks, in each spelling and layout."""

import cv2
import numpy as np
import pytest
from PIL import Image

from attent_jax import InputError
from attent_jax.assembly.images import open_images
from attent_jax.assembly.masks import check_masks
from attent_jax.core.resize import STRAIGHT_RESIZE
from attent_jax.core.settings import DataSettings
from attent_jax.data.mask_folders import mask_name
from tests.frames import save

MASK = np.array([[0, 1, 2, 2], [3, 255, 1, 0]], np.uint8)
FRAME = np.zeros((2, 4, 3), np.uint8)


def read(data, classes=4, training=False, **flags):
    opened = open_images(str(data), DataSettings(**flags), training=training)
    [segment], [dataset] = opened.segments(8, STRAIGHT_RESIZE), opened.datasets
    check_masks(segment, classes, None)
    return {dataset.record(n).name: dataset.masks.load(n) for n in range(dataset.size)}


def with_palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.uint8(colours).tobytes())
    return image


SPELLINGS = {
    "grey": (MASK, {}),
    "palette": (with_palette(MASK, np.random.default_rng(0).integers(0, 256, (256, 3))), {}),
    "a palette of its own greys": (Image.fromarray(MASK).convert("P"), {}),
    "grey as RGB": (np.dstack([MASK] * 3), {}),
    "transparent": (np.dstack([MASK % 255] * 3 + [(MASK < 255) * np.uint8(255)]), {}),
    "16 bits": (np.where(MASK == 255, 65_535, MASK.astype(np.uint16)), {"ignore": 65_535}),
    "another ignored value": (np.minimum(MASK, 11), {"ignore": 11}),
    "from 1": (MASK + np.uint8(1), {"first_label": 1}),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_gives_the_same_mask(spelling, tmp_path):
    mask, flags = SPELLINGS[spelling]
    save(tmp_path / "images/a.jpg", FRAME)
    save(tmp_path / "masks/a.png", mask)
    np.testing.assert_array_equal(read(tmp_path, **flags)["a.jpg"], MASK)


def test_a_mask_of_one_bit_has_the_classes_0_and_1(tmp_path):
    save(tmp_path / "images/a.jpg", FRAME)
    save(tmp_path / "masks/a.png", MASK == 1)
    np.testing.assert_array_equal(read(tmp_path)["a.jpg"], MASK == 1)


REFUSALS = {
    "holds colours": np.dstack([MASK, MASK * 2, MASK]),
    "is 4x1, and its image is 4x2": MASK[:1],
    "give --ignore 11": np.minimum(MASK, 11),
    "only 0 and 255": (MASK > 1) * np.uint8(255),
    "no mask labels any pixel": np.full_like(MASK, 255),
    "palette of greys": with_palette(MASK % 3, [[2] * 3, [0] * 3, [1] * 3]),
    "at most 255 classes": MASK.astype(np.uint16) * 100,
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_doubtful_mask_is_refused_with_the_cause(cause, tmp_path):
    save(tmp_path / "images/a.jpg", FRAME)
    save(tmp_path / "masks/a.png", REFUSALS[cause])
    with pytest.raises(InputError, match=cause):
        read(tmp_path)


def test_files_that_would_lose_their_values_are_refused(tmp_path):
    save(tmp_path / "images/a.jpg", FRAME)
    lossy = save(tmp_path / "masks/a.jpg", MASK)
    with pytest.raises(InputError, match="it is a JPEG file"):
        read(tmp_path)
    cv2.imwrite(str(lossy.rename(lossy.with_suffix(".png"))), np.dstack([np.uint16(MASK)] * 3))
    with pytest.raises(InputError, match="several 16-bit channels"):
        read(tmp_path)


def test_masks_are_paired_by_name_and_by_folder(tmp_path):
    for image, mask, value in [("x/a.jpg", "x/a.png", 1), ("y/a.jpg", "y/a_mask.png", 2)]:
        save(tmp_path / "frames" / image, FRAME)
        save(tmp_path / "truth" / mask, np.full_like(MASK, value))
    data, given = tmp_path / "frames", {"masks": str(tmp_path / "truth")}
    assert {x: mask.max() for x, mask in read(data, **given).items()} == {
        "x/a.jpg": 1,
        "y/a.jpg": 2,
    }

    save(data / "y/b.jpg", FRAME)
    with pytest.raises(InputError, match=r"1 of the 3 images have no mask, such as y/b\.jpg"):
        read(data, **given)
    assert read(data, **given, accept="partial")["y/b.jpg"] is None
    save(data / "x/a.png", FRAME)
    with pytest.raises(InputError, match="fits both"):
        read(data, **given, accept="partial")
    with pytest.raises(InputError, match="lie among the images"):
        read(tmp_path, **given)


def test_cityscapes_has_its_own_layout_and_numbering(tmp_path):
    label_ids = np.array([[7, 8, 26, 33], [0, 9, 23, 30]], np.uint8)
    train_ids = np.array([[0, 1, 13, 18], [255, 255, 10, 255]], np.uint8)  # by its labels.py
    for split in ("train", "val", "test"):
        stem = f"{split}/ulm/ulm_{split}_000019"
        save(tmp_path / f"leftImg8bit/{stem}_leftImg8bit.png", FRAME)
        save(tmp_path / f"gtFine/{stem}_gtFine_labelIds.png", label_ids)
        save(tmp_path / f"gtFine/{stem}_gtFine_color.png", FRAME)
        save(tmp_path / f"gtFine/{stem}_gtFine_instanceIds.png", np.uint16(label_ids) * 1000)
    save(tmp_path / "gtFine/train/ulm/ulm_train_000019_gtFine_labelTrainIds.png", train_ids)
    for split in ("val", "train"):
        [(name, mask)] = read(tmp_path, 19, training=split == "train").items()
        assert name.startswith(split)
        np.testing.assert_array_equal(mask, train_ids)
    with pytest.raises(InputError, match="19 classes, and the model has 150"):
        read(tmp_path, 150)


def test_ade20k_counts_from_1(tmp_path):
    for split, stem in {"training": "ADE_train_00000001", "validation": "ADE_val_00000001"}.items():
        save(tmp_path / f"images/{split}/{stem}.jpg", FRAME)
        save(tmp_path / f"annotations/{split}/{stem}.png", np.uint8([[0, 1, 2, 150]] * 2))
    assert read(tmp_path, 150)["validation/ADE_val_00000001.jpg"][0].tolist() == [255, 0, 1, 149]
    save(tmp_path / "ours/ADE_val_00000001.png", SPELLINGS["palette"][0])
    [mask] = read(tmp_path, 150, masks=str(tmp_path / "ours")).values()
    np.testing.assert_array_equal(mask, MASK)


def test_each_split_may_have_its_own_images_and_masks(tmp_path):
    for split in ("train", "val"):
        save(tmp_path / split / f"images/{split}.jpg", FRAME)
        save(tmp_path / split / f"masks/{split}.png", MASK)
    assert [*read(tmp_path), *read(tmp_path, training=True)] == ["val.jpg", "train.jpg"]


def test_a_written_mask_stays_in_its_folder():
    assert mask_name("/../a\\..\\b.JPG") == "a/b.png"
