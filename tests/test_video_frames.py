"""A video's frames and times are those that a player shows. A TIFF's pages are no photo."""

import io
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from attent_jax import InputError
from attent_jax.data.decode import UnreadableImageError, decode
from attent_jax.data.sources import Labelling, open_data
from attent_jax.data.video.pictures import as_shown
from tests import samples
from tests.containers import encoded, write
from tests.videos import write_video

FRAMES = [samples.photo(seed, 16, 32) for seed in range(24)]


def opened(path, fps=None, **flags):
    [dataset] = open_data(str(path), Labelling(**flags), fps=fps)
    return dataset


def frames_in(dataset):
    return np.stack([record.image() for record in dataset.records(range(dataset.size))])


def patch(path, box, offset, layout, *values):
    """Overwrites numbers in an MP4's box, at an offset from the end of its name."""
    content = bytearray(path.read_bytes())
    struct.pack_into(layout, content, content.rindex(box) + 4 + offset, *values)
    path.write_bytes(content)


@pytest.mark.parametrize("y", [1, -1])
@pytest.mark.parametrize("x", [1, -1])
@pytest.mark.parametrize("turns", [False, True])
def test_every_display_matrix_of_turns_and_mirrors(tmp_path, x, y, turns):
    a, b, c, d = (0, x, y, 0) if turns else (x, 0, 0, y)
    video = write_video(tmp_path / "a.mp4", FRAMES[:1])
    patch(video, b"tkhd", 40, ">5i", *(value << 16 for value in (a, b, 0, c, d)))
    rows, columns = np.indices((16, 32))
    across, down = a * columns + c * rows, b * columns + d * rows
    shown = frames_in(opened(video))[0]
    np.testing.assert_array_equal(shown[down - down.min(), across - across.min()], FRAMES[0])


def test_an_edit_list_is_no_damage(tmp_path, caplog):
    video = write_video(tmp_path / "a.mp4", FRAMES)
    movie, track = (
        struct.unpack_from(">I", video.read_bytes(), video.read_bytes().rindex(box) + 16)[0]
        for box in (b"mvhd", b"mdhd")
    )
    patch(video, b"elst", 8, ">Ii", movie // 2, track)  # half a second, from 1 s
    np.testing.assert_array_equal(frames_in(opened(video)), FRAMES[10:15])
    assert not caplog.text


def test_a_repeated_timestamp_leaves_the_other_times_alone(tmp_path):
    milliseconds = [0, 100, 100, 20_000, 20_100, 40_000]
    with av.open(str(video := tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("mjpeg", rate=10)
        stream.height, stream.width, stream.pix_fmt = 16, 32, "yuvj420p"
        for pixels, time in zip(FRAMES, milliseconds, strict=False):
            packet = av.Packet(encoded(pixels, "JPEG"))
            packet.stream, packet.time_base = stream, Fraction(1, 1000)
            packet.pts = packet.dts = time
            container.mux(packet)
    dataset, sampled = opened(video), opened(video, fps=1)
    assert [1000 * dataset.moment(n).seconds for n in range(6)] == pytest.approx(milliseconds)
    assert [sampled.record(n).name for n in range(3)] == ["a.mkv[0]", "a.mkv[3]", "a.mkv[5]"]
    assert dataset.fingerprint != opened(video, accept="plain-video").fingerprint


@pytest.mark.parametrize(
    ("name", "before"),
    [("a.mjpeg", b""), ("a.MJPG", b""), ("a.mjpg", b"--x\r\nContent-Type: image/jpeg\r\n\r\n")],
)
def test_raw_motion_jpeg_gives_every_frame(tmp_path, name, before):
    greys = [encoded(np.full((16, 16, 3), 20 * n, np.uint8), "JPEG") for n in range(9)]
    video = write(tmp_path / name, b"".join(before + x + b"\r\n" * bool(before) for x in greys))
    for data in (video, tmp_path):
        np.testing.assert_allclose(frames_in(opened(data))[:, 0, 0, 0], 20 * np.arange(9), atol=2)


def test_a_folder_of_images_and_videos_is_a_doubt(tmp_path):
    write(tmp_path / "cover.png", encoded(FRAMES[0]))
    write_video(tmp_path / "a.mp4", FRAMES)
    with pytest.raises(InputError, match=r"--fps N .*--accept images"):
        opened(tmp_path)
    assert (opened(tmp_path, fps=10).size, opened(tmp_path, accept="images").size) == (24, 1)


def flat_frame(values, height, width, format="yuv444p", **tags):
    frame = av.VideoFrame(width, height, format)
    for plane, value in zip(frame.planes, values, strict=True):
        kind = np.dtype(np.uint16 if "10" in format else np.uint8)
        plane.update(np.full(plane.buffer_size // kind.itemsize, value, kind).tobytes())
    for name, value in tags.items():
        setattr(frame, name, value)
    return frame


def test_untagged_video_is_bt_709_if_it_is_hd():
    red_709, red_601 = (63, 102, 240), (81, 90, 240)
    frames = [
        flat_frame(red_709, 720, 1280),
        flat_frame(red_601, 480, 640),
        flat_frame(red_601, 720, 1280, colorspace=6),
    ]
    for frame in frames:
        np.testing.assert_allclose(as_shown(frame, 1)[0, 0], (255, 0, 0), atol=2)
    assert as_shown(frames[0], 1, plain=True)[0, 0, 0] < 240


@pytest.mark.parametrize(
    ("transfer", "expected"),
    [(16, {0.1: 5, 0.25: 44, 0.38: 99, 0.5: 179}), (18, {0.1: 16, 0.25: 61, 0.5: 137})],
)
def test_hdr_greys_are_those_of_ffmpegs_conversion_and_highlights_stay_apart(transfer, expected):
    def shown(level):
        tags = {"color_trc": transfer, "color_primaries": 9, "colorspace": 9, "color_range": 1}
        frame = flat_frame((64 + 876 * level, 512, 512), 16, 16, "yuv444p10le", **tags)
        return int(as_shown(frame, 1)[0, 0, 1])

    assert {level: shown(level) for level in expected} == pytest.approx(expected, abs=2)
    assert 200 < shown(0.72) < shown(0.85) <= shown(1)


def test_a_tiff_of_pages_is_refused_unless_they_are_previews():
    def tiff(*pages):
        first, *others = map(Image.fromarray, pages)
        first.save(file := io.BytesIO(), "TIFF", save_all=True, append_images=others)
        return file.getvalue()

    channels = tiff(*FRAMES[0].transpose(2, 0, 1))
    with pytest.raises(UnreadableImageError, match=r"channels.*--accept first-page"):
        decode(channels, apply_exif=True)
    first = np.asarray(decode(channels, apply_exif=True, first_page=True))
    np.testing.assert_array_equal(first[..., 2], FRAMES[0][..., 0])
    with_preview = tiff(FRAMES[0], FRAMES[0][::2, ::2])
    np.testing.assert_array_equal(decode(with_preview, apply_exif=True), FRAMES[0])
