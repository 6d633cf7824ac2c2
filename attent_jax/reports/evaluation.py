"""Writing the tables and plots of an evaluation, finished or not."""

import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

from attent_jax.core.paths import copy_files
from attent_jax.core.progress import say
from attent_jax.reports import markup
from attent_jax.reports.results import FIGURES, CellResult, read_cells
from attent_jax.reports.tables import tables_of
from attent_jax.stored.grids import DEPARTURES, REPORT, Grid
from attent_jax.stored.tables import write_csv


def write_report(grid: Grid, out: Path) -> None:
    whole = read_cells(grid, out)
    cells = [part for cell in whole for part in cell]
    tables, unfinished = tables_of(grid, cells), sum(not cell[0].scores for cell in whole)
    remark = f"{unfinished} of {len(whole)} cells are not finished." if unfinished else ""
    with tempfile.TemporaryDirectory(prefix="attent-") as temporary:
        folder = Path(temporary)
        plots = _draw(cells, folder, grid.name)
        texts = {
            "md": markup.as_markdown(grid.title, remark, tables, plots),
            "tex": markup.as_latex(grid.title, remark, tables),
        }
        for suffix, text in texts.items():
            (folder / f"{grid.name}.{suffix}").write_text(text, "utf-8", "backslashreplace")
        write_csv(folder / f"{grid.name}.csv", markup.CSV_COLUMNS, markup.as_rows(tables))
        _write_cells(grid, [cell[0] for cell in whole], folder / f"{grid.name}-cells.csv")
        copy_files(list(folder.iterdir()), folder, out / REPORT)
    say("", *markup.as_markdown(grid.title, remark, tables, plots={}).split("\n"))
    say(f"The tables and plots are {out / REPORT / grid.name}*")


def _write_cells(grid: Grid, results: Sequence[CellResult], path: Path) -> None:
    """Writes a row for each cell, with a column for each setting."""
    rows = [
        {"cell": folder, "finished": result.whole is not None} | point | (result.whole or {})
        for (folder, point), result in zip(grid.cells.items(), results, strict=True)
    ]
    keys = dict.fromkeys(key for point in grid.cells.values() for key in point if key != DEPARTURES)
    columns = ["cell", *keys, "finished", *FIGURES]
    write_csv(path, columns, (map(row.get, columns) for row in rows))


def _draw(cells: Sequence[CellResult], folder: Path, name: str) -> dict[str, str]:
    import matplotlib  # slow to import

    from attent_jax.reports import plots

    drawings = {
        "sensitivity": (plots.sensitivity, "The effect of each setting"),
        "stream": (plots.error_along_the_stream, "Error along the stream"),
        "entropy-shift": (plots.entropy_shift, "The shift of attention entropy by layer and head"),
    }
    captions = {}
    with matplotlib.rc_context(plots.STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.simplefilter("ignore", UserWarning)  # of a name that crowds, or the font lacks
        for kind, (draw, caption) in drawings.items():
            if figure := draw(cells):
                figure.savefig(folder / f"{name}-{kind}.png", dpi=110)
                captions[f"{name}-{kind}.png"] = caption
    return captions
