"""Serves several cameras from one model. Each video file stands for a camera, in real time.

python examples/cameras.py gate.mp4 yard.mp4 --state camera-state
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np

from attent_jax import Adapter


def frames(video, fps):
    """Yields upright RGB frames with their times, each when it is due."""
    started, last_slot = time.monotonic(), None
    with av.open(video) as container:
        for frame in container.decode(video=0):
            if (slot := int(frame.time * fps + 1e-3)) != last_slot:
                time.sleep(max(started + frame.time - time.monotonic(), 0))
                last_slot = slot
                yield frame.time, np.rot90(frame.to_ndarray(format="rgb24"), frame.rotation // 90)


def watch(adapter, video, fps):
    camera, last = adapter.stream(video), None
    for seconds, frame in frames(video, fps):
        answer = camera.predict(frame)
        if answer.index != last:
            print(f"{video} {seconds:6.1f} s: {answer.name or answer.index}\n", end="")
        last = answer.index


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+")
    parser.add_argument("--fps", type=float, default=1, help="frames a second from each camera")
    parser.add_argument("--state", help="a folder that keeps what was learnt for the next start")
    parser.add_argument("--model", default="google/vit-base-patch16-224")
    parser.add_argument("--stats", help="from `attent collect --for auto`, for another model")
    options = parser.parse_args()

    settings = {"background": True, "autosave": options.state}
    with Adapter(options.model, stats=options.stats, **settings) as adapter:
        adapter.warm_up()
        with ThreadPoolExecutor(len(options.videos)) as threads:
            list(threads.map(lambda video: watch(adapter, video, options.fps), options.videos))
    for video in options.videos:
        print(video, adapter.status[video])


if __name__ == "__main__":
    main()
