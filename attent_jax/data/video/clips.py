"""Video files, one after another, as a data set of their frames."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import cast

import numpy as np
from jaxtyping import Float, Int

from attent_jax.core.storage import digest
from attent_jax.data.dataset import Dataset, Moment, Record


def _sampled(times: Float[np.ndarray, "frames"], fps: float | None) -> Int[np.ndarray, "kept"]:
    """Returns the first frame of each 1/fps of a second. Files round times to a millisecond."""
    if fps is None:
        return np.arange(len(times))
    return np.unique(np.floor((times + 1e-3) * fps), return_index=True)[1]


def frames_of(whole: Dataset, fps: float | None, plain: bool) -> Dataset:
    """Turns a data set of video files into one of their frames, each with its video's label."""
    from attent_jax.data.video.frames import Cursor, scan  # slow to import
    from attent_jax.data.video.pictures import as_shown

    videos = [scan(cast(Path, whole.record(index).image), plain) for index in range(whole.size)]
    kept = [_sampled(video.times, fps) for video in videos]
    starts, numbers = np.cumsum([0, *map(len, kept)]), np.concatenate(kept)

    def place(index: int) -> int:
        return int(np.searchsorted(starts, index, "right")) - 1

    def pixels(index: int) -> np.ndarray:
        with closing(Cursor(videos[place(index)])) as cursor:
            return as_shown(cursor.frame(numbers[index]), cursor.pixel_aspect, plain)

    def record(index: int) -> Record:
        name, _, label = whole.record(place(index))
        return Record(f"{name}[{numbers[index]}]", partial(pixels, index), label)

    def read_together(indices: Sequence[int]) -> Iterator[Record]:
        for video, own in groupby(indices, place):
            with closing(Cursor(videos[video])) as cursor:
                for index in own:
                    frame = cursor.frame(numbers[index])
                    picture = partial(as_shown, frame, cursor.pixel_aspect, plain)
                    yield record(index)._replace(image=picture)

    uneven = [video.times.tolist() for video in videos if video.has_uneven_stamps]
    return replace(
        whole,
        layout="video",
        size=len(numbers),
        record=record,
        listing=digest([whole.listing, starts.tolist(), fps, *uneven]),
        benchmark=False,
        read_together=read_together,
        moment=lambda index: Moment(
            place(index), videos[place(index)].times[numbers[index]].item()
        ),
    )
