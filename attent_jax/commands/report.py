"""`attent report`: the tables and plots of an evaluation, finished or not."""

from attent_jax.commands.options import Report
from attent_jax.core.paths import as_path
from attent_jax.reports.evaluation import write_report
from attent_jax.stored.grids import read_grids


def report(settings: Report) -> None:
    for grid in read_grids(out := as_path(settings.folder)):
        write_report(grid, out)
