"""Runs a command, and reports its speed from its progress lines and its peak memory.

python benchmarks/measure.py python run.py adapt --data DIR --out RUN
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Measurement(NamedTuple):
    steady: float | None  # images a second, after the first batch
    first_result: float | None  # seconds from the start of the process
    whole: float
    peak_gb: float  # resident memory on the host


def measure(command: Sequence[object], environment: Mapping[str, str] | None = None) -> Measurement:
    started, marks = time.perf_counter(), []
    words = [str(word) for word in command]
    process = subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=environment)
    for line in process.stdout:
        print(f"  {line}", end="", file=sys.stderr)
        if match := re.search(r": (\d+)/\d+ images", line):
            marks.append((int(match[1]), time.perf_counter() - started))
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), words)
    steady = (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1]) if marks[1:] else None
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    first_result = marks[0][1] if marks else None
    return Measurement(steady, first_result, time.perf_counter() - started, peak_bytes / 1e9)


if __name__ == "__main__":
    print(measure(sys.argv[1:]))
