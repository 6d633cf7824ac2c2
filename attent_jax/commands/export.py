"""`attent export`: a run's adapted model as plain weights, for any stack."""

from attent_jax.assembly.exporting import check_exportable, write_adapted
from attent_jax.assembly.models import model_fingerprints, open_model, zero_shot
from attent_jax.commands.options import Export
from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path
from attent_jax.core.progress import say
from attent_jax.core.revisions import revision_of
from attent_jax.core.settings import ModelSettings, group_at
from attent_jax.core.storage import UNFINISHED
from attent_jax.models.load import with_classes
from attent_jax.reports.run_folder import RESULT, load_params, read_result


def export(settings: Export) -> None:
    run, out = as_path(settings.run), as_path(settings.out)
    if not (run / RESULT).exists():
        fix = "repeat its command" if (run / UNFINISHED).exists() else "give the --out of `adapt`"
        raise InputError(f"{settings.run} holds no finished run: {fix}")
    result, adapted = read_result(run), load_params(run)
    check_exportable(adapted, out)
    moved = {name: getattr(settings, name) for name in ("model", "classes")}
    given = result["settings"] | {name: path for name, path in moved.items() if path}
    model, subset = group_at(given, ModelSettings), result["class_subset"]
    checkpoint = open_model(model, revision_of(result, run))
    if checkpoint.text_tower and "zero_shot_classes" in result:
        checkpoint = zero_shot(checkpoint, result["zero_shot_classes"], model)
    if not model_fingerprints(checkpoint).items() <= result["fingerprints"].items():
        raise InputError(
            f"{model.model} is not the model that {settings.run} adapted, or has other class "
            "names: give that one with --model, and any --classes"
        )
    checkpoint = with_classes(checkpoint, subset) if subset else checkpoint
    write_adapted(checkpoint, adapted, result["settings"], out)
    say(f"The adapted model is in {out}")
