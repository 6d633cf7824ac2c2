"""Ordinary image files, in their many spellings."""

import io
import itertools
import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from attent_jax.core.resize import PAPER_RESIZE, Resize
from attent_jax.data.batches import map_ahead
from attent_jax.data.decode import UnreadableImageError, decode
from attent_jax.data.listing import list_images
from attent_jax.data.pipeline import resize_and_crop
from tests import samples

PIXELS = samples.photo(0)
RGB = Image.fromarray(PIXELS)
GREY = RGB.convert("L")


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def turned(format, image=RGB):
    """Stored on its side, with the EXIF tag that sets it upright."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(image.transpose(Image.Transpose.ROTATE_90), format, exif=exif, lossless=True)


def sixteen_bit(dtype):
    return Image.fromarray((np.asarray(GREY).astype(np.uint16) * 257).astype(dtype))


SPELLINGS = {
    "RGBA": (saved(RGB.convert("RGBA"), "PNG"), RGB),
    "WebP": (saved(RGB, "WEBP", lossless=True), RGB),
    "TIFF": (saved(RGB, "TIFF", compression="tiff_lzw"), RGB),
    "BMP": (saved(RGB, "BMP"), RGB),
    "CMYK": (saved(RGB.convert("CMYK"), "TIFF"), RGB),
    "palette": (saved(GREY.convert("P"), "GIF"), GREY),
    "greyscale": (saved(GREY, "PNG"), GREY),
    "greyscale with alpha": (saved(GREY.convert("LA"), "PNG"), GREY),
    "16-bit PNG": (saved(sixteen_bit("<u2"), "PNG"), GREY),
    "16-bit big-endian TIFF": (saved(sixteen_bit(">u2"), "TIFF"), GREY),
    "16-bit PGM": (saved(sixteen_bit("<u2"), "PPM"), GREY),
    "turned PNG": (turned("PNG"), RGB),
    "turned WebP": (turned("WEBP"), RGB),
    "turned TIFF": (turned("TIFF"), RGB),
    "turned 16-bit": (turned("PNG", sixteen_bit("<u2")), GREY),
    "transparent": (saved(Image.new("RGBA", (3, 3)), "PNG"), Image.new("RGB", (3, 3), "white")),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelling_gives_the_clean_files_pixels(spelling, tmp_path):
    file, clean = SPELLINGS[spelling]
    (tmp_path / "wrong.jpg").write_bytes(file)
    for source in (file, tmp_path / "wrong.jpg"):
        np.testing.assert_array_equal(decode(source, apply_exif=True), clean.convert("RGB"))


def test_a_cmyk_jpeg_is_not_inverted():
    decoded = decode(saved(RGB.convert("CMYK"), "JPEG", quality=100), apply_exif=True)
    assert np.abs(np.asarray(decoded, int) - PIXELS).max() <= 3


def test_exif_rotation_is_ignored_on_benchmarks_alone(attent, tmp_path):
    def run(name, contents, *flags):
        folder = tmp_path / f"data{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        (folder / name).write_bytes(contents)
        done = attent.adapt(folder, *flags)
        return done.answers, done.result["segments"][0]["exif_applied"]

    upright = run("a.png", saved(RGB, "PNG"))[0]
    sideways = run("a.png", saved(RGB.transpose(Image.Transpose.ROTATE_90), "PNG"))[0]
    assert upright != sideways
    assert run("holiday.jpg", turned("PNG")) == (upright, True)
    assert run("ILSVRC2012_val_00000001.JPEG", turned("PNG")) == (sideways, False)
    assert run("ILSVRC2012_val_00000001.JPEG", turned("PNG"), "--exif", "apply") == (upright, True)


def test_listing_finds_images_by_any_name_and_ignores_clutter(tmp_path):
    images = ["a.JPG", "b.txt", "c", "deep/er/ü.Png"]
    samples.write_photos(
        tmp_path, [*images, "._a.JPG", "Thumbs.db", "__MACOSX/a.jpg", ".git/a.png"]
    )
    for name in (".DS_Store", "notes.txt", "LICENSE"):
        (tmp_path / name).write_text("not an image")
    (tmp_path / "c").write_bytes(saved(RGB, "JPEG")[:30])
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == images


def test_a_name_that_is_not_utf_8(attent, tmp_path):
    samples.write_photos(tmp_path / "data", [os.fsdecode(b"caf\xe9.png")])
    assert attent.adapt(tmp_path / "data").column("file") == ["caf\\udce9.png"]


@pytest.mark.parametrize(
    "damage", [b"", b"text", saved(RGB, "JPEG")[:900], saved(RGB, "PNG")[:900]]
)
def test_a_damaged_image_stops_the_run_or_is_skipped_and_listed(attent, tmp_path, damage):
    data = samples.write_photos(tmp_path / "data", ["a.png", "c.png"])
    (data / "b.jpg").write_bytes(damage)
    assert "b.jpg" in attent.refuses_to_adapt(data)
    run = attent.adapt(data, "--skip-unreadable", "--no-shuffle", "--batch-size", 1)
    assert run.column("file") == ["a.png", "c.png"]
    assert (run.result["images"], run.result["unreadable"][0]["file"]) == (2, "b.jpg")


def test_nothing_readable_is_an_error(attent, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "phone.HEIC").write_bytes(b"ftypheic")
    assert "phone.HEIC" in attent.refuses_to_adapt(tmp_path / "data", "--skip-unreadable")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 12_000, 100_000])
def test_the_pixel_limit_is_applied_from_the_header(side):
    file = bytearray(saved(RGB, "PNG"))
    file[16:24] = struct.pack(">II", side, side)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    with pytest.raises(UnreadableImageError, match="80,000,000 pixels"):
        decode(bytes(file), apply_exif=True)


@pytest.mark.parametrize("mode", ["I", "F"])
def test_samples_with_no_fixed_white_are_refused(mode):
    with pytest.raises(UnreadableImageError, match="32-bit"):
        decode(saved(GREY.convert(mode), "TIFF"), apply_exif=True)


def test_a_sliver_is_not_enlarged_without_bound():
    with pytest.raises(UnreadableImageError, match="80,000,000 pixels"):
        resize_and_crop(Image.new("RGB", (1, 50_000)), PAPER_RESIZE, 224)


@pytest.mark.parametrize(
    ("resize", "size", "resized", "corner", "resample"),
    [
        (PAPER_RESIZE, 224, (341, 256), (58, 16), Image.Resampling.BILINEAR),
        (PAPER_RESIZE, 384, (584, 438), (100, 27), Image.Resampling.BILINEAR),
        (Resize(0.9, False, "bicubic"), 224, (330, 248), (53, 12), Image.Resampling.BICUBIC),
        (Resize(squash=True), 224, (224, 224), (0, 0), Image.Resampling.BILINEAR),
    ],
)
def test_resize_and_crop(resize, size, resized, corner, resample):
    image = Image.fromarray(samples.photo(0, 375, 500))
    expected = np.asarray(image.resize(resized, resample))[corner[1] :, corner[0] :][:size, :size]
    np.testing.assert_array_equal(resize_and_crop(image, resize, size), expected)


def test_decoding_runs_a_bounded_way_ahead_and_in_order():
    endless = itertools.count()
    assert list(itertools.islice(map_ahead(lambda n: n * n, endless, ahead=5), 3)) == [0, 1, 4]
    assert next(endless) == 3 + 5
