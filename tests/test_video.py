"""Video files as `--data`."""

import json

import numpy as np
import pytest

from attent_jax.data.decode import decode
from attent_jax.data.sources import open_data
from tests.conftest import Run
from tests.videos import write_video
from tests.world import dimmed, plain_outputs, scenes


def pixels(records):
    return np.stack([decode(record.image, apply_exif=True) for record in records])


def shades(count):
    """Frames that can be told apart after any codec, with some detail to fill the file."""
    noise = np.random.default_rng(0).integers(-8, 9, (count, 48, 64, 1))
    return (30 + 4 * np.arange(count)[:, None, None, None] + noise).repeat(3, 3).astype(np.uint8)


def numbers_of(frames):
    return np.rint((frames.mean(axis=(1, 2, 3)) - 30) / 4).astype(int).tolist()


KINDS = [
    "mp4 libx264",
    "mkv libx264",
    "ts libx264",
    "avi libx264",
    "h264 libx264",
    "avi mjpeg",
    "webm libvpx-vp9",
]


@pytest.mark.parametrize("kind", KINDS)
def test_frames_come_in_order_or_by_seeking(tmp_path, kind, caplog):
    suffix, codec = kind.split()
    [data] = open_data(str(write_video(tmp_path / f"a.{suffix}", shades(40), codec)))
    assert numbers_of(pixels(data.records(range(data.size)))) == list(range(40))
    jumps = [33, 5, 6, 39, 0, 17, 16, 16, 15]
    assert (
        numbers_of(pixels(data.records(jumps)))
        == numbers_of(pixels(map(data.record, jumps)))
        == jumps
    )
    assert data.moment(25).seconds == pytest.approx(2.5)
    assert not caplog.text


@pytest.mark.parametrize("kind", ["mp4 libx264", "mkv libx264", "avi mjpeg", "webm libvpx-vp9"])
def test_a_truncated_file_keeps_its_good_frames_and_says_so(attent, tmp_path, kind):
    suffix, codec = kind.split()
    options = {"movflags": "faststart"} if suffix == "mp4" else {}
    video = write_video(tmp_path / f"a.{suffix}", shades(40), codec, **options)
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    run = attent.adapt(video)
    assert f"truncated or damaged. Its {run.result['images']} good frames" in attent.stderr
    [data] = open_data(str(video))
    found = numbers_of(pixels(data.records(range(data.size))))
    assert 10 < len(found) < 35
    assert found == [round(10 * time) for time in run.column("time", float)]


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_rotation_is_applied(tmp_path, degrees):
    upright = np.hstack([scenes(3), scenes(3, seed=2)])
    stored = np.rot90(upright, -degrees // 90, axes=(1, 2))
    [data] = open_data(str(write_video(tmp_path / "a.MOV", stored, rotation=degrees)))
    np.testing.assert_array_equal(pixels(data.records(range(3))), upright)


def test_a_folder_of_videos_is_sampled_in_order(attent, world, tmp_path):
    (folder := tmp_path / "clips").mkdir()
    write_video(folder / "b.mkv", scenes(20, seed=2), rate=30)
    write_video(folder / "a.mp4", scenes(12))
    run = attent.adapt(folder, "--fps", 5, model=world.model)
    assert run.column("file")[5:8] == ["a.mp4[10]", "b.mkv[0]", "b.mkv[6]"]
    assert run.column("time", float) == [0, 0.2, 0.4, 0.6, 0.8, 1, 0, 0.2, 0.4, 0.6]
    frames = np.concatenate([scenes(12)[::2], scenes(20, seed=2)[::6]])
    assert run.column("prediction", int) == world.classes(frames).tolist()
    assert "video" in attent("inspect", folder)


def test_smoothing_is_a_moving_average_and_survives_a_stop(attent, world, tmp_path, stop_after):
    video = write_video(tmp_path / "a.mp4", scenes(30))
    words = ("adapt", "--data", video, "--model", world.model, "--method", "source", "--baseline")
    words += ("--smooth", 0.5, "--batch-size", 4, "--out", tmp_path / "run")
    stop_after(3)
    attent.refuses(*words)
    attent(*words)
    exponents = np.exp(plain_outputs(world.model, scenes(30)).logits)
    weights = np.tril(np.exp(-np.subtract.outer(np.arange(30), np.arange(30)) / 5))
    means = weights / weights.sum(1, keepdims=True) @ (exponents / exponents.sum(1, keepdims=True))
    assert Run(tmp_path / "run").result["resumed_from_step"] > 0
    for run in (Run(tmp_path / "run"), Run(tmp_path / "run/baseline")):
        assert run.column("prediction", int) == means.argmax(axis=1).tolist()
        np.testing.assert_allclose(run.column("confidence", float), means.max(axis=1), atol=1e-4)


@pytest.mark.slow
def test_drift_and_score(attent, world, tmp_path):
    model = ("--model", world.model, "--stats", world.stats)
    for name, frames in {"moving": scenes(48), "fixed": scenes(1).repeat(48, 0)}.items():
        for word, shown in (("Not shifted", frames), ("Shifted", dimmed(frames))):
            video = write_video(tmp_path / f"{name} {word}.mp4", shown)
            assert attent("drift", "--data", video, *model).startswith(word)
    video, labels = tmp_path / "moving Shifted.mp4", tmp_path / "labels.json"
    run = attent.adapt(video, "--stats", world.stats, model=world.model, method="recolour")
    truth = world.classes(scenes(48)).tolist()
    labels.write_text(json.dumps(dict(zip(run.column("file"), truth, strict=True))))
    assert "Helped: exactly" in attent("score", run.folder, "--labels", labels)
    assert "data:image/jpeg" in (run.folder / "report.html").read_text()


def test_what_is_no_video_is_refused(attent, pets, tmp_path):
    write_video(tmp_path / "whole.mp4", shades(40), "libx264")
    (tmp_path / "cut.mp4").write_bytes((tmp_path / "whole.mp4").read_bytes()[:3000])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile whole.mp4\n")
    (tmp_path / "empty.mkv").touch()
    for name in ("cut.mp4", "list.mp4", "empty.mkv"):
        assert f"cannot read {tmp_path / name}" in attent.refuses_to_adapt(tmp_path / name)
    for flag in ("--fps", "--smooth"):
        assert "has no video" in attent.refuses_to_adapt(pets, flag, 1)


def test_tags_that_are_not_utf_8_do_no_harm(tmp_path):
    video = write_video(tmp_path / "a.avi", shades(4), "mjpeg")
    assert b"Lavf" in video.read_bytes()  # the name of the program that wrote it
    video.write_bytes(video.read_bytes().replace(b"Lavf", "Café".encode("latin-1")))
    [data] = open_data(str(video))
    assert numbers_of(pixels(data.records(range(data.size)))) == [0, 1, 2, 3]
