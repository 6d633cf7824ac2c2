"""The recipes under a pixel-wise head. They leave out each stage that compares whole images."""

from attent_jax.core.errors import InputError
from attent_jax.core.settings import MethodSettings
from attent_jax.methods.chain import Stage
from attent_jax.methods.recipes import paper

METHODS = ("source", "attent", "tent", "pl", "shot-im", "attention-entropy", "tent-cmd", "recolour")


def stages(settings: MethodSettings) -> list[Stage | None]:
    _check(settings)
    return paper.stages(settings)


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
        "--on-collapse": settings.on_collapse in ("warn", "undo"),
    }
    if flag := next(filter(flags.get, flags), None):
        raise InputError(f"{flag} is not for a pixel-wise head: leave it out")
    if settings.recolour == "tokens":
        raise InputError("a pixel-wise head's tokens are not recoloured: give --recolour patches")
