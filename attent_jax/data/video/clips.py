"""Video files, one after another, as a data set of their frames."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from attent_jax.core.storage import digest
from attent_jax.data.dataset import Dataset, Moment, Record
from attent_jax.data.folders import read_folder
from attent_jax.data.labels.label_files import LabelsFile
from attent_jax.data.listing import list_files

_SUFFIXES = (
    "mp4 m4v mov mkv webm avi ts mts m2ts mpg mpeg flv wmv asf ogv 3gp mxf y4m h264 h265 hevc"
)


def is_video(name: str) -> bool:
    return name.rpartition(".")[2].lower() in _SUFFIXES.split() and "." in name


def list_videos(folder: Path) -> list[str]:
    return list_files(folder, lambda _, entry: entry.is_file() and is_video(entry.name))


def _sampled(times: Float[np.ndarray, "frames"], fps: float | None) -> Int[np.ndarray, "kept"]:
    """Returns the first frame of each 1/fps of a second. Files round times to a millisecond."""
    if fps is None:
        return np.arange(len(times))
    return np.unique(np.floor((times + 1e-3) * fps), return_index=True)[1]


def read_videos(
    root: Path, files: Sequence[str], table: LabelsFile | None, fps: float | None
) -> Dataset:
    """A video's label, from its class folder or the table, is that of all its frames."""
    from attent_jax.data.video.frames import Cursor, as_shown, scan  # slow to import

    whole, videos = read_folder(root, table, files=files), [scan(root / file) for file in files]
    kept = [_sampled(video.times, fps) for video in videos]
    starts, numbers = np.cumsum([0, *map(len, kept)]), np.concatenate(kept)

    def place(index: int) -> int:
        return int(np.searchsorted(starts, index, "right")) - 1

    def pixels(index: int) -> np.ndarray:
        with closing(Cursor(videos[place(index)])) as cursor:
            return as_shown(cursor.frame(numbers[index]), cursor.pixel_aspect)

    def record(index: int) -> Record:
        name, _, label = whole.record(place(index))
        return Record(f"{name}[{numbers[index]}]", partial(pixels, index), label)

    def read_together(indices: Sequence[int]) -> Iterator[Record]:
        for video, own in groupby(indices, place):
            with closing(Cursor(videos[video])) as cursor:
                for index in own:
                    frame = partial(as_shown, cursor.frame(numbers[index]), cursor.pixel_aspect)
                    yield record(index)._replace(image=frame)

    return replace(
        whole,
        layout="video",
        size=len(numbers),
        record=record,
        listing=digest([whole.listing, starts.tolist(), fps]),
        benchmark=False,
        read_together=read_together,
        moment=lambda index: Moment(
            place(index), videos[place(index)].times[numbers[index]].item()
        ),
    )
