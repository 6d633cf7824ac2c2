"""Small video files."""

from fractions import Fraction

import av
import numpy as np


def write_video(path, frames, codec="libx264rgb", rate=10, rotation=0, **container_options):
    """The default codec is lossless, with a key frame in every eight."""
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream(codec, rate=Fraction(rate))
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = {"libx264rgb": "rgb24", "mjpeg": "yuvj420p"}.get(codec, "yuv420p")
        stream.options = {"g": "8", "crf": "0" if codec == "libx264rgb" else "10"}
        if rotation:
            stream.set_display_rotation(rotation)
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
