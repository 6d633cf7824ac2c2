"""One video file: which frames it holds, and decoding them."""

import logging
from array import array
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from jaxtyping import Float, Int

from attent_jax.core.errors import InputError, reading

log = logging.getLogger(__name__)

# FFmpeg knows others, such as playlists, that would make it open further files and addresses.
_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,h264,hevc,m4v,mxf,yuv4mpegpipe"
_FORMATS += ",mjpeg,jpeg_pipe"  # JPEGs end to end
# Before version 19, PyAV refuses a file whose tags are not UTF-8. Since then it has no such option.
_IS_STRICT = int(av.__version__.split(".")[0]) < 19
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if _IS_STRICT else {}
_SLACK = 0.5  # seconds by which a whole file may end before its header says
_USUAL_RATE = 25
_FIX = "copy or record it again; an MP4 that was cut off before its index cannot be read"


class Video(NamedTuple):
    path: Path
    times: Float[np.ndarray, "frames"]  # in seconds from the first frame
    stamps: Int[np.ndarray, "frames"] | None  # the file's own, if they can be sought by
    key_frames: Int[np.ndarray, "keys"]
    has_uneven_stamps: bool  # whether `times` come from stamps that repeat or go back


class _Decoding:
    """An open file. Damaged packets are passed over, and noted."""

    def __init__(self, path: Path) -> None:
        with ExitStack() as stack, reading(path, _FIX):
            file = stack.enter_context(path.open("rb"))
            options = {"format_whitelist": _FORMATS}
            # JPEGs as a camera serves them over HTTP. FFmpeg's own reader of that drops the last.
            format = "mjpeg" if file.peek(2).startswith(b"--") else None
            opened = av.open(file, "r", format, container_options=options, **_ANY_TAGS)
            self.container = stack.enter_context(opened)
            self.stream: Any = self.container.streams.best("video")
            if self.stream is None:
                raise InputError(f"{path} holds no video, and may be sound alone: move it away")
            # With a thread for each frame, errors would go unseen.
            self.stream.codec_context.thread_type = "SLICE"
            self.close = stack.pop_all().close
        self.is_damaged, self.packets, self.end = False, 0, 0.0

    def frames(self) -> Iterator[Any]:
        try:
            for packet in self.container.demux():
                if packet.pts is not None and packet.time_base:
                    self.end = max(
                        self.end, float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    )
                if packet.stream.index == self.stream.index and packet.size:
                    self.packets += 1
                    yield from self._decoded(packet)
        except av.FFmpegError:
            self.is_damaged = True
        yield from self._decoded(None)  # those that the decoder still holds

    def _decoded(self, packet: Any) -> list[Any]:
        with suppress(av.FFmpegError):
            if packet is None or not packet.is_corrupt:
                frames = self.stream.decode(packet)
                self.is_damaged |= any(frame.is_corrupt for frame in frames)
                return [frame for frame in frames if not frame.is_corrupt]
        self.is_damaged = True
        return []

    def ends_early(self) -> bool:
        if self.stream.frames and self.container.format.name != "avi":  # which counts empty ones
            # An MP4's header also counts the frames that its edit list hides. Its index does not.
            is_mp4 = self.container.format.name.startswith("mov")
            return self.packets < (len(self.stream.index_entries) if is_mp4 else self.stream.frames)
        stated = (self.container.duration or 0) / av.time_base
        if self.container.format.name == "avi":
            stated = float(self.stream.frames * self.stream.time_base)
        return 0 < self.end < stated - _SLACK


def scan(path: Path, plain: bool = False) -> Video:
    """Decodes the whole file once, because only that tells which frames are good.

    With `plain`, frames whose stamps do not all rise are timed by the frame rate.
    """
    decoding, stamps, keys, has_stamps = _Decoding(path), array("q"), array("q"), True
    try:
        for frame in decoding.frames():
            keys.extend([len(stamps)] * frame.key_frame)
            has_stamps &= frame.pts is not None
            stamps.append(frame.pts or 0)
        is_cut, stream = decoding.is_damaged or decoding.ends_early(), decoding.stream
        tick, rate = float(stream.time_base), float(stream.guessed_rate or _USUAL_RATE)
        is_avi = decoding.container.format.name == "avi"
    finally:
        decoding.close()
    if not stamps:
        raise InputError(f"{path} has no frame that can be decoded: {_FIX}")
    own = np.array(stamps)
    steps = np.diff(own, prepend=own[0])
    in_order = has_stamps and (steps[1:] > 0).all()
    # A camera's clock may stand still or jump back. AVI's stamps only count the packets.
    is_uneven = bool(has_stamps and not (in_order or is_avi or plain) and (steps > 0).any())
    is_timed = in_order or is_uneven
    times = np.cumsum(steps.clip(0)) * tick if is_timed else np.arange(len(own)) / rate
    if is_cut:
        log.warning(
            f"{path} is truncated or damaged. Its {len(own)} good frames are used, of which the "
            f"last is at {times[-1]:.2f} s"
        )
    return Video(path, times, own if in_order else None, np.array(keys), is_uneven)


class Cursor:
    """Reads frames by their number. Going on is quick, and going back or far ahead seeks."""

    def __init__(self, video: Video) -> None:
        self.video, self._decoding = video, _Decoding(video.path)
        self._frames, self._last = self._decoding.frames(), -1

    def close(self) -> None:
        self._decoding.close()

    def frame(self, number: int) -> Any:
        keys, stamps = self.video.key_frames, self.video.stamps
        key = keys[place - 1] if (place := np.searchsorted(keys, number, "right")) else 0
        if stamps is not None and (number <= self._last or key > self._last + 1):
            with suppress(av.FFmpegError):
                self._decoding.container.seek(int(stamps[key]), stream=self._decoding.stream)
                self._frames, self._last = self._decoding.frames(), -1
        if (found := self._go_on_to(number)) is None:  # some containers seek past the goal
            self.close()
            self._decoding = _Decoding(self.video.path)
            self._frames, self._last = self._decoding.frames(), -1
            found = self._go_on_to(number)
        if found is None:
            raise InputError(f"{self.video.path} has changed while it was read: give a copy of it")
        return found

    def _go_on_to(self, number: int) -> Any:
        stamps = self.video.stamps
        for frame in self._frames if number > self._last else ():
            self._last = (
                self._last + 1 if stamps is None else int(np.searchsorted(stamps, frame.pts or 0))
            )
            if self._last >= number and (stamps is None or (frame.pts or 0) >= stamps[number]):
                return frame if self._last == number else None
        return None

    @property
    def pixel_aspect(self) -> float:
        return float(self._decoding.stream.sample_aspect_ratio or 1)
