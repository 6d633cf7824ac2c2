"""The recipes under a pixel-wise head. They leave out each stage that compares whole images."""

from attent_jax.core.errors import InputError
from attent_jax.core.settings import MethodSettings
from attent_jax.methods.chain import Stage
from attent_jax.methods.stages.filter import TryFilter
from attent_jax.methods.stages.frames import DetectInFrames, FollowShift, RecordDriftOfFrames
from attent_jax.methods.stages.inputs import RecolourPatches
from attent_jax.methods.stages.weights import LearnFor

_LOSSES = ("token-moments", "attent", "tent", "pl", "shot-im", "attention-entropy", "tent-cmd")
METHODS = ("source", *_LOSSES, "recolour")


def stages(settings: MethodSettings) -> list[Stage | None]:
    _check(settings)
    learn_for = LearnFor(settings.learn_for) if settings.learn_for else None
    if settings.drift == "auto":
        return [
            DetectInFrames(),  # How far is the frame's attention from the source's?
            FollowShift(),  # Rest, go on with the last shift, or start on a new one?
            TryFilter(),  # Filter the frame, if that makes its patches more like clean ones.
            learn_for,
        ]
    return [
        RecordDriftOfFrames() if settings.drift == "record" else None,
        learn_for,
        RecolourPatches() if settings.recolour else None,
    ]


def _check(settings: MethodSettings) -> None:
    unfit = [name for name in settings.method.split("+") if name not in METHODS and ":" not in name]
    if unfit:
        raise InputError(
            f"{unfit[0]} is not for a pixel-wise head: choose from {', '.join(METHODS)}"
        )
    flags = {
        "--gather": settings.gather,
        "--drift steer": settings.drift == "steer",
        "--learn-from varied": settings.learn_from == "varied",
        "--pace relative": settings.pace == "relative",
        "--on-collapse": settings.on_collapse in ("warn", "undo"),
    }
    if flag := next(filter(flags.get, flags), None):
        raise InputError(f"{flag} is not for a pixel-wise head: leave it out")
    if settings.recolour == "tokens":
        raise InputError("a pixel-wise head's tokens are not recoloured: give --recolour patches")
