"""Where the benchmarks keep their raw runs, and how a table of figures is written.

Raw runs go to `benchmarks/runs/COMMIT`, which git ignores. COMMIT is the last one that changed the
code under test, so other code never finds them. To go on with the runs of an earlier commit all the
same, name their folder in `ATTENT_BENCHMARK_RUNS`.

Each table is one CSV in `benchmarks/results`, and each row names the commit of its runs.
"""

import csv
import hashlib
import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
TABLES = HERE / "results"
_UNDER_TEST = ["attent_jax/*.py", "attent_jax/stored/shipped"]
_UNDER_TEST += ["benchmarks/recipe.py", "benchmarks/auto.py", "benchmarks/auto_[ps]*.py"]


class NotRunError(LookupError):
    """A figure needs a run that has not been made."""


def _git(*words: str) -> str:
    return subprocess.check_output(["git", *words, "--", *_UNDER_TEST], cwd=HERE.parent, text=True)


@cache
def runs_folder() -> Path:
    """Uncommitted changes add their digest to the commit."""
    if named := os.environ.get("ATTENT_BENCHMARK_RUNS"):
        return Path(named)
    commit = _git("log", "-1", "--format=%H")[:7]
    new_files = _git("ls-files", "--others", "--exclude-standard").splitlines()
    changes = _git("diff", "--binary", "HEAD").encode()
    changes += b"".join((HERE.parent / name).read_bytes() for name in new_files)
    digest = f"+{hashlib.sha256(changes).hexdigest()[:7]}" if changes else ""
    return HERE / "runs" / (commit + digest)


def if_run(figure: Callable, *arguments: object) -> object:
    """Returns the figure, or an empty cell if its runs are missing."""
    try:
        return figure(*arguments)
    except NotRunError:
        return ""


def write_table(name: str, header: Sequence[str], rows: Mapping[str, Callable[[], list]]) -> None:
    """Updates each row whose runs have been made. A row never loses a figure that it has."""
    file, table = TABLES / f"{name}.csv", {}
    if file.exists():
        _, *stored = csv.reader(file.read_text("utf-8").splitlines())
        table = {label: cells for label, *cells in stored}
    for label, figures in rows.items():
        cells = [str(cell) for cell in if_run(figures)]
        old = table.get(label, [])
        if any(cells) and all(new or not before for new, before in zip(cells, old, strict=False)):
            table[label] = [*cells, runs_folder().name]
            print(f"{name}: {label}: {' | '.join(cells)}")
    with file.open("w", encoding="utf-8", newline="") as out:
        lines = [[label, *table[label]] for label in rows if label in table]
        csv.writer(out, lineterminator="\n").writerows([[*header, "commit"], *lines])
