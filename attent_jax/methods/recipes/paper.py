"""The paper's protocol: learn from every batch. By default only the collapse watch is on."""

from attent_jax.core.settings import MethodSettings
from attent_jax.methods.chain import Stage
from attent_jax.methods.stages.collapse import WatchForCollapse
from attent_jax.methods.stages.detect import RecordDrift
from attent_jax.methods.stages.head import CorrectPrior
from attent_jax.methods.stages.inputs import RecolourPatches, RecolourTokens
from attent_jax.methods.stages.pace import Pace
from attent_jax.methods.stages.weights import LearnFor, LearnIfVaried


def stages(settings: MethodSettings) -> list[Stage | None]:
    return [
        RecordDrift() if settings.drift == "record" else None,
        LearnFor(settings.learn_for) if settings.learn_for else None,
        RecolourPatches() if settings.recolour else None,
        RecolourTokens() if settings.recolour == "tokens" else None,
        *around_the_learner(settings),
    ]


def around_the_learner(settings: MethodSettings) -> list[Stage | None]:
    """Returns the stages that every recipe ends with."""
    watches = settings.on_collapse in ("warn", "undo")
    return [
        WatchForCollapse(undoes=settings.on_collapse == "undo") if watches else None,
        CorrectPrior() if "roid" in settings.method.split("+") else None,
        LearnIfVaried() if settings.learn_from == "varied" else None,
        Pace() if settings.pace == "relative" else None,
    ]
