"""The wrappers, from the inside out, with what switches each on and what it needs."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from attent_jax.core.contracts import Method
from attent_jax.core.offers import Offer
from attent_jax.methods.auto.steering import automatic
from attent_jax.methods.later.roid import correcting_the_prior
from attent_jax.methods.wrappers.collapse import watching
from attent_jax.methods.wrappers.drift import FEWEST_SCENES, recording_drift
from attent_jax.methods.wrappers.pacing import for_a_while, gathering
from attent_jax.methods.wrappers.recolour import recolouring_patches, recolouring_tokens
from attent_jax.methods.wrappers.steering import steered
from attent_jax.methods.wrappers.variety import is_varied, learning_if
from attent_jax.stats.early import PATCHES, SIGNATURE, TOKENS
from attent_jax.stats.sample import SAMPLE


class Wrapper(NamedTuple):
    part: str  # its name in messages
    is_on: Callable[[Any], Any]  # of an object with the settings, `batch_size` and `step_images`
    wrap: Callable[..., Method]  # of the inner method's `Build`, the model, and its `settings`
    settings: tuple[str, ...] = ()
    statistics: tuple[str, ...] = ()
    needs: tuple[Offer, ...] = ()  # beside what its statistics need
    fewest_images: int = 1  # in a step; with fewer it would never act
    restarts: bool = False  # whether its step calls `init`, and so compiles in the hyperparameters


_if_varied = partial(learning_if, is_varied, "varied")
_DRIFT: dict[str, Any] = {"statistics": (SIGNATURE,), "fewest_images": math.ceil(FEWEST_SCENES)}
_TOKENS: dict[str, Any] = {"statistics": (TOKENS,), "fewest_images": 2}
PRIOR_CORRECTION = Wrapper("roid", lambda s: "roid" in s.method.split("+"), correcting_the_prior)

WRAPPERS = [
    Wrapper(
        "--learn-from varied",
        lambda s: s.learn_from == "varied",
        _if_varied,
        fewest_images=2,
    ),
    PRIOR_CORRECTION,
    Wrapper(
        "--on-collapse", lambda s: s.on_collapse in ("warn", "undo"), watching, ("on_collapse",)
    ),
    Wrapper("--recolour tokens", lambda s: s.recolour == "tokens", recolouring_tokens, **_TOKENS),
    Wrapper("recolour", lambda s: s.recolour, recolouring_patches, statistics=(PATCHES,)),
    # `--drift auto` counts the images of each shift itself.
    Wrapper(
        "--learn-for", lambda s: s.learn_for and s.drift != "auto", for_a_while, ("learn_for",)
    ),
    Wrapper("--drift", lambda s: s.drift == "record", recording_drift, **_DRIFT),
    Wrapper("--drift", lambda s: s.drift == "steer", steered, restarts=True, **_DRIFT),
    Wrapper(
        "--drift auto",
        lambda s: s.drift == "auto",
        automatic,
        settings=("learn_for",),
        statistics=(SIGNATURE, PATCHES, SAMPLE),
        fewest_images=_DRIFT["fewest_images"],
        restarts=True,
    ),
    Wrapper(
        "--gather",
        lambda s: s.step_images > s.batch_size,
        gathering,
        settings=("step_images", "batch_size"),
        needs=(Offer.STAGES,),
    ),
]
