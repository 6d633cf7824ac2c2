import io
import json

import numpy as np
import pytest
import scipy.ndimage
import skimage.color
import skimage.transform
from PIL import Image

from attent_jax.data.corruptions.blur import copy_neighbours
from attent_jax.data.corruptions.catalogue import NAMES, Corruption, corrupted_file, distort
from attent_jax.data.corruptions.filters import streak, zoom_centre
from tests import samples

RECORDED = np.load(samples.DATA / "corruptions.npz")
PHOTO = RECORDED["photo"]
SMALL = PHOTO[:32, :32]


def ours(name, severity, photo=PHOTO, rng=None, frost=()):
    # The old generator has the methods that are used, and repeats the other library's draws.
    rng = rng or np.random.RandomState(severity)
    return distort(photo, Corruption(name, severity), rng, frost).astype(int)


@pytest.mark.parametrize(
    "name",
    "gaussian_noise shot_noise speckle_noise defocus_blur gaussian_blur motion_blur fog spatter "
    "brightness contrast saturate jpeg_compression".split(),
)
def test_pixels_are_those_of_imagecorruptions(name):
    for severity, expected in enumerate(RECORDED[name], 1):
        assert np.abs(ours(name, severity)[:24, :24] - expected).max() <= 1, severity


@pytest.mark.parametrize("name", ["zoom_blur", "snow"])
def test_pixels_are_close_to_imagecorruptions_which_trims_its_zooms_off_centre(name, monkeypatch):
    def off_centre(x, factor):
        kept = int(np.ceil(len(x) / factor))
        crop = x[(len(x) - kept) // 2 :][:kept, (len(x) - kept) // 2 :][:, :kept]
        return scipy.ndimage.zoom(crop, (factor, factor, 1)[: x.ndim], order=1)[: len(x), : len(x)]

    for module in ("blur", "weather"):
        monkeypatch.setattr(f"attent_jax.data.corruptions.{module}.zoom_centre", off_centre)
    for severity, expected in enumerate(RECORDED[name], 1):
        # It also trims snow after the streaks are drawn, which shows near the sides.
        assert np.abs(ours(name, severity)[:24, :24] - expected)[:, 20:].max() <= 2, severity


def test_pixelate_is_that_of_imagecorruptions_but_for_pixels_between_two_blocks():
    # It enlarges by nearest neighbour and the release by box, which break ties differently.
    for severity, expected in enumerate(RECORDED["pixelate"], 1):
        assert np.mean(ours("pixelate", severity)[:24, :24] == expected) > 0.9, severity


@pytest.mark.parametrize("factor", [1, 1.07, 1.3, 2.5, 4.5])
def test_a_zoom_is_scipys_trimmed_evenly(factor):
    kept = int(np.ceil(66 / factor))
    crop = PHOTO[(66 - kept) // 2 :][:kept, (66 - kept) // 2 :][:, :kept] / 255
    zoomed = scipy.ndimage.zoom(crop, (factor, factor, 1), order=1, mode="nearest")
    trim = (len(zoomed) - 66) // 2
    np.testing.assert_allclose(zoom_centre(PHOTO / 255, factor), zoomed[trim:, trim:][:66, :66])


@pytest.mark.parametrize("name", ["impulse_noise", "glass_blur"])
def test_the_average_damage_is_that_of_imagecorruptions(name):
    rng = np.random.default_rng(0)
    for severity, expected in enumerate(RECORDED[name], 1):
        damage = np.mean([np.abs(ours(name, severity, rng=rng) - PHOTO) for _ in range(40)])
        assert damage == pytest.approx(expected, rel=0.03)


def test_motion_blur_is_imagemagicks():
    blurred = np.rint(255 * streak(PHOTO / 255, 15, 8, 31))
    assert np.abs(blurred - RECORDED["imagemagick_15x8+31"]).max() <= 1


@pytest.mark.parametrize("reach", [1, 2, 4])
def test_glass_blurs_copies_are_those_of_the_walk(reach):
    offsets = np.random.default_rng(reach).integers(-reach, reach, (2, 20, 30))
    walked = PHOTO[:20, :30].copy()
    for row in range(20 - reach, reach, -1):
        for column in range(30 - reach, reach, -1):
            down, across = offsets[:, row, column]
            walked[row, column] = walked[row + down, column + across]
    np.testing.assert_array_equal(copy_neighbours(PHOTO[:20, :30], offsets, reach), walked)


def test_elastic_is_an_affine_map_and_then_a_smooth_displacement():
    rng = np.random.default_rng(0)
    corners = np.array([[55.0, 55], [55, 11], [11, 11]])
    moved = corners + rng.uniform(-4.88, 4.88, (3, 2))
    back = np.linalg.solve(np.c_[moved, np.ones(3)], np.c_[corners, np.ones(3)]).T
    warped = skimage.transform.warp(PHOTO / 255, back, order=1, mode="reflect")
    across, down = (
        29.28 * scipy.ndimage.gaussian_filter(rng.uniform(-1, 1, (66, 66)), 2.44, truncate=3)
        for _ in range(2)
    )
    places = np.indices(PHOTO.shape) + np.stack([down, across, 0 * down])[..., None]
    expected = 255 * scipy.ndimage.map_coordinates(warped, places, order=1, mode="reflect")
    assert np.abs(ours("elastic_transform", 5, rng=np.random.default_rng(0)) - expected).max() < 3


def test_frost_mixes_in_the_given_photographs():
    overlay, rng = np.full((300, 300, 3), 100, np.uint8), np.random.default_rng(0)
    assert np.abs(ours("frost", 5, PHOTO, rng, [overlay]) - (0.6 * PHOTO + 75)).max() <= 1
    assert np.abs(ours("frost", 5, SMALL, rng, [overlay[:9]]) - (0.75 * SMALL + 45)).max() <= 1


def test_up_to_64_pixels_take_cifars_parameters_and_no_jpeg_step():
    def stored(side):
        grey = np.full((side, side, 3), 128, np.uint8)
        return Image.open(
            io.BytesIO(corrupted_file(grey, Corruption("gaussian_noise", 1), 0, 0)[0])
        )

    assert np.asarray(stored(64)).std() == pytest.approx(0.04 * 255, rel=0.03)
    reference = io.BytesIO()
    Image.fromarray(PHOTO).save(reference, "JPEG", quality=85)
    assert stored(65).quantization == Image.open(reference).quantization
    hsv = skimage.color.rgb2hsv(SMALL)
    hsv[..., 2] = np.minimum(hsv[..., 2] + 0.3, 1)
    assert np.abs(ours("brightness", 5, SMALL) - 255 * skimage.color.hsv2rgb(hsv)).max() <= 1.001


@pytest.mark.parametrize("name", NAMES)
def test_every_corruption_takes_any_shape_and_depends_only_on_its_arguments(name):
    black = np.zeros((5, 5, 3), np.uint8)
    with np.errstate(invalid="raise", divide="raise"):
        for photo in (SMALL, PHOTO[:20, :50], PHOTO[:1, :1], black, samples.photo(0, 72, 72)):
            for severity in range(1, 6):
                file, _ = corrupted_file(photo, Corruption(name, severity), 1, 2)
                assert np.asarray(Image.open(io.BytesIO(file))).shape == photo.shape
                assert corrupted_file(photo, Corruption(name, severity), 1, 2)[0] == file
    assert np.abs(ours(name, 5, SMALL, np.random.default_rng(0)) - SMALL).mean() > 1


def test_the_seed_and_the_index_each_change_the_noise():
    noise = Corruption("gaussian_noise", 3)
    assert len({corrupted_file(SMALL, noise, *key) for key in [(0, 0), (0, 1), (1, 0)]}) == 3


def test_a_written_tree_gives_the_answers_of_corrupting_on_the_way(
    attent, imagenet_model, tmp_path
):
    names = ["n01440764/a.png", "n01440764/b.jpg", "n01443537/c.JPEG"]
    clean, tree = samples.write_photos(tmp_path / "clean", names), tmp_path / "tree"
    attent(
        "corrupt", "--data", clean, "--out", tree, "--image-size", 72, "--corrupt", "snow:2,frost"
    )
    assert {path.name for path in (tree / "frost").iterdir()} == set("12345")
    for corruption in ("snow:2", "frost:4"):
        on_the_way, written = (
            attent.adapt(
                data, "--corrupt", corruption, "--preprocess", "paper", model=imagenet_model
            )
            for data in (clean, tree)
        )
        assert written.answers == on_the_way.answers
        assert written.column("label") == on_the_way.column("label")
        for [segment] in (written.result["segments"], on_the_way.result["segments"]):
            assert (segment["corruption"], segment["origin"]) == (corruption, "regenerated")
            assert segment["made_frost"] == (corruption == "frost:4")

    again = ("corrupt", "--data", clean, "--image-size", 72, "--corrupt")
    assert "already exists" in attent.refuses(*again, "snow", "--out", tree)
    assert "inside" in attent.refuses(*again, "snow", "--out", clean / "snowy")
    attent(*again, "frost:1", "--out", tmp_path / "real", "--frost", clean)
    assert not json.loads((tmp_path / "real/frost/1/regenerated.json").read_text())["made_frost"]


def test_a_tree_from_arrays_keeps_their_class_indices(attent, tmp_path):
    np.savez(
        tmp_path / "x.npz", images=[samples.photo(n, 32, 32) for n in range(3)], labels=[2, 10, 11]
    )
    attent(
        "corrupt", "--data", tmp_path / "x.npz", "--out", tmp_path / "tree", "--corrupt", "fog:5"
    )
    written = attent.adapt(tmp_path / "tree", "--no-shuffle")
    assert written.column("label", int) == [2, 10, 11]
    direct = attent.adapt(tmp_path / "x.npz", "--no-shuffle", "--corrupt", "fog:5")
    assert written.answers == direct.answers
