"""The fast recipe: the paper's stages behind a gate, which lets only shifted batches through."""

from attent_jax.core.settings import MethodSettings
from attent_jax.methods.chain import Stage
from attent_jax.methods.recipes import paper
from attent_jax.methods.stages.steer import Steer


def stages(settings: MethodSettings) -> list[Stage | None]:
    return [Steer(), *paper.stages(settings)]
