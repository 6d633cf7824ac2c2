"""Progress of long work: a bar on a terminal, plain lines in a log."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def progress(title: str, total: int, unit: str = "images") -> Iterator[Callable[[int], object]]:
    """Yields a function to call with each amount of work done."""
    if sys.stdout.isatty():
        with tqdm(desc=title, total=total, unit=f" {unit}", file=sys.stdout) as bar:
            yield bar.update
        return

    started, printed, done = time.perf_counter(), -math.inf, 0

    def advance(amount: int) -> None:
        nonlocal printed, done
        done += amount
        now = time.perf_counter()
        if done and (done >= total or now - printed >= _SECONDS_BETWEEN_LINES):
            printed, rate = now, done / (now - started)
            left = tqdm.format_interval((total - done) / rate)
            print(f"{title}: {done}/{total} {unit}, {rate:.2f} a second, {left} left", flush=True)

    yield advance
