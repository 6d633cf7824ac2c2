"""`attent export`: a run's adapted model as plain weights, for any stack."""

from attent_jax.assembly.exporting import check_exportable, write_adapted
from attent_jax.commands.options import Export
from attent_jax.commands.reopening import FinishedRun
from attent_jax.core.paths import as_path
from attent_jax.core.progress import say
from attent_jax.models.load import with_classes
from attent_jax.reports.run_folder import load_params


def export(settings: Export) -> None:
    run = FinishedRun(settings.run, {"model": settings.model, "classes": settings.classes})
    adapted, out, subset = (
        load_params(run.folder),
        as_path(settings.out),
        run.result["class_subset"],
    )
    check_exportable(adapted, out)
    checkpoint = with_classes(run.checkpoint, subset) if subset else run.checkpoint
    write_adapted(checkpoint, adapted, run.result["settings"], out)
    say(f"The adapted model is in {out}")
