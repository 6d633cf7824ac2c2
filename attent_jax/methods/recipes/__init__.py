"""The stages of each recipe, from the outermost to the one next to the learner.

`--drift` chooses the list, and the other flags switch its stages on. The flags that each `--recipe`
stands for are in `core/recipes.py`, where `--help` can read them without importing JAX.
"""

from attent_jax.core.settings import MethodSettings
from attent_jax.methods.chain import Stage
from attent_jax.methods.recipes import auto, fast, paper, pixelwise

_BY_DRIFT = {"off": paper, "record": paper, "steer": fast, "auto": auto}


def stages_for(settings: MethodSettings) -> list[Stage]:
    recipe = pixelwise if settings.pixelwise else _BY_DRIFT[settings.drift]
    return [stage for stage in recipe.stages(settings) if stage is not None]
