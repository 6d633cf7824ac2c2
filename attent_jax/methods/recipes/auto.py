"""The auto recipe: rest, or recall the batch's shift, try a map on it, and learn.

Each stage reads the reports of those above it. `stages/reports.py` lists them.
"""

from attent_jax.core.settings import MethodSettings
from attent_jax.methods.chain import Stage
from attent_jax.methods.recipes.paper import around_the_learner
from attent_jax.methods.stages.camera import Camera
from attent_jax.methods.stages.decide import Decide
from attent_jax.methods.stages.detect import Detect
from attent_jax.methods.stages.inputs import FitMap, TryMap
from attent_jax.methods.stages.prior import FollowPrior
from attent_jax.methods.stages.recall import Recall
from attent_jax.methods.stages.weights import LearnShift


def stages(settings: MethodSettings) -> list[Stage | None]:
    return [
        Detect(),  # How far is the batch's attention from the source's?
        Camera(),  # Does it show a fixed camera's scene, and has that moved from its own past?
        Recall(),  # Which shift is it: one of the last four, or a new one?
        Decide(settings.learn_for),  # Rest or adapt? If it adapts: try the map? Learn?
        FollowPrior(),  # Afterwards, favour a class that has just become more frequent.
        FitMap(),  # Fit the map that gives this shift's patches the clean mean and covariance.
        TryMap(),  # Use that map only if it makes the images more like clean ones.
        LearnShift(),  # Answer and take a gradient step, from this shift's weights.
        *around_the_learner(settings),
    ]
