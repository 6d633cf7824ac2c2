"""From `--method` and its flags to one method."""

import logging
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from attent_jax.core.contracts import Build, Loss, Method, Model
from attent_jax.core.errors import InputError, unknown_name
from attent_jax.core.flags import flag_of, group_at
from attent_jax.core.offers import Needs, Offer
from attent_jax.core.recipes import RECIPES
from attent_jax.core.settings import MethodSettings
from attent_jax.methods import catalogue
from attent_jax.methods.catalogue import LEARNERS, LOSSES, PREFIXES, STANDALONE, Conditions, Listed
from attent_jax.methods.chain import Stage, chain
from attent_jax.methods.descent import Descent
from attent_jax.methods.outside import load_outside
from attent_jax.methods.recipes import stages_for
from attent_jax.methods.stages.gather import Gather
from attent_jax.methods.stages.head import CorrectPrior
from attent_jax.models.heads.catalogue import SOFTMAX, head_of
from attent_jax.models.parameters import PARAMETER_SETS
from attent_jax.stats.early import SIGNATURE
from attent_jax.stats.measure import needs_of_statistics
from attent_jax.stats.sample import SAMPLE

log = logging.getLogger(__name__)

# These are leaves of the state. Any other setting is taken to change the compiled step.
_IN_THE_STATE = {"lr", "momentum", "clip_norm", "seed", "learn_for", "moments", "attent_weight"}
_IN_THE_STATE |= {"neo_rate", "tfa_mean_weight", "tfa_covariance_weight"}
_AUTO = RECIPES["auto"].defaults["method"]
# These are of a learner, and not of its `Descent`.
_OWN_SETTINGS = ("eata_margin", "predictor_rate", "confidence_power")


class MethodChoice(NamedTuple):
    """What can be known of a method before the model loads."""

    settings: MethodSettings  # those that the method reads, with the published values filled in
    statistics: frozenset[str]  # names of the source statistics that it reads
    needs: Needs
    build: Build
    stages: list[Stage]  # from the outermost
    program: Hashable  # equal for choices whose steps differ only in numbers that the state holds
    outside_code: list[str]  # digests of the user's own modules

    @property
    def to_measure(self) -> frozenset[str]:
        """Its statistics, and the sample if it records the drift score, which is blank without."""
        return self.statistics | {SAMPLE} if SIGNATURE in self.statistics else self.statistics

    @property
    def collect_for(self) -> str:
        """The `--for` of a `collect` that measures its statistics."""
        if SAMPLE in self.statistics:
            return f"{self.settings.method},auto".removeprefix(f"{_AUTO},")
        return self.settings.method + ",drift" * (SIGNATURE in self.statistics)

    @property
    def gives_probabilities(self) -> bool:
        return CorrectPrior() not in self.stages

    def too_few(self, images: int) -> str | None:
        """Names a part that compares a step's images with each other, and lacks enough of them."""
        for stage in self.stages:
            if images < stage.fewest_images:
                return f"{stage.flag} needs {stage.fewest_images} images a step or more"
        return None


class _Parts(NamedTuple):
    losses: dict[str, Listed]
    learners: dict[str, Listed]
    standalone: dict[str, Listed]
    prefixes: dict[str, Listed]
    code: list[str]


def _look_up(method: str) -> tuple[str, _Parts]:
    names = [name.strip() for name in method.split("+")]
    names = [name if ":" in name else name.lower().replace("_", "-") for name in names]
    tables = (LOSSES, LEARNERS, STANDALONE, PREFIXES)
    parts = _Parts({}, {}, {}, {}, [])
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"method {method!r} names {name} twice: name each loss once")
        if ":" in name:
            found, code = load_outside(name)
            parts.code.append(code)
            if isinstance(found, Loss):
                parts.losses[name] = Listed("", "", lambda _, loss=found: loss)
            else:
                statistics = getattr(found, "needs", ())
                parts.standalone[name] = Listed(
                    "", "", partial(_outside, found), statistics=statistics
                )
        elif not any(name in table for table in tables):
            raise unknown_name("method", name, [known for table in tables for known in table])
        for chosen, table in zip(parts[:4], tables, strict=True):
            chosen.update({name: table[name]} if name in table else {})
    if parts.standalone and len(names) - len(parts.prefixes) > 1:
        raise InputError(f"method {method!r}: {min(parts.standalone)} is no loss, so give it alone")
    if len(parts.learners) > 1:
        both = " and ".join(parts.learners)
        raise InputError(f"method {method!r}: {both} each have a step: keep one")
    return "+".join(names), parts


def choose_method(settings: MethodSettings, run: Conditions = Conditions()) -> MethodChoice:
    (name, parts), given = _look_up(settings.method), vars(settings)
    if settings.drift == "auto" and (unfit := {*parts.prefixes, *parts.standalone} - {"source"}):
        raise InputError(
            f"--drift auto recolours by itself, and remembers only learnt parameters, so it cannot "
            f"steer {min(unfit)}: give another --method, or --drift steer"
        )
    step_images = images_a_step(settings, run.batch_size)
    # A setting whose default is None stays so, unless a part reads it.
    used = {key: None if getattr(MethodSettings, key) is None else x for key, x in given.items()}
    used |= {"method": name, "step_images": step_images, "batch_size": run.batch_size}

    def fill(listed: Listed) -> dict[str, Any]:
        values = listed.settings(run._replace(batch_size=step_images))
        values |= {key: given[key] for key in values if given.get(key) is not None}
        used.update(values)
        return values

    learner, statistics, needs = _learner(name, parts, fill)
    for prefix, listed in PREFIXES.items():
        if prefix in parts.prefixes:
            fill(listed)
        elif unread := next(filter(given.get, listed.settings(run)), None):
            log.warning(f"{flag_of(unread)} is read only by {prefix}, as in --method {prefix}+tent")

    filled = group_at(used, MethodSettings)
    stages = stages_for(filled)
    if step_images > run.batch_size or (settings.gather and run.batches_vary):
        stages.insert(0, Gather(step_images, None if run.batches_vary else run.batch_size))
    for stage in reversed(stages):
        statistics |= frozenset(stage.statistics)
        needs |= needs_of_statistics(stage.statistics, stage.flag)
        needs |= dict.fromkeys(stage.needs, stage.flag)
    free = () if any(stage.restarts for stage in stages) else _IN_THE_STATE
    compiled_in = [(key, value) for key, value in used.items() if key not in free]
    program: Any = (*compiled_in, *(type(x).__name__ for x in stages), statistics, *parts.code)
    build = partial(chain, stages, learner)
    choice = MethodChoice(filled, statistics, needs, build, stages, program, parts.code)
    if problem := choice.too_few(step_images):
        raise InputError(f"{problem}: add --gather 16")
    return choice


def images_a_step(settings: MethodSettings, batch_size: int) -> int:
    """Returns the number of images in one update: whole batches, until `--gather` is reached."""
    return batch_size * max(-(-settings.gather // batch_size), 1)


def _learner(
    name: str, parts: _Parts, fill: Callable[[Listed], dict[str, Any]]
) -> tuple[Build, frozenset[str], dict[Offer, str]]:
    """Returns the method inside all stages, its statistics, and what it needs of a model."""
    descends = bool(parts.losses or parts.learners)
    usual = catalogue.PAPERS_DESCENT if descends else STANDALONE["source"]
    listed = next(iter((parts.learners | parts.standalone).values()), usual)
    builders = [partial(loss.build, **fill(loss)) for loss in parts.losses.values()]
    losses: list[Loss] = [build(SOFTMAX) for build in builders]  # their needs suit any head
    arguments = fill(listed)
    statistics = frozenset(listed.statistics).union(*(loss.needs for loss in losses))
    attention = [Offer.ATTENTION for loss in losses if loss.reads_entropy]
    offers = [Offer.CLASSIFIER, *listed.needs, *attention]
    needs = needs_of_statistics(statistics, name) | dict.fromkeys(offers, name)
    if not descends:
        return partial(listed.build, **arguments), statistics, needs

    if listed.params and arguments["params"] not in listed.params:
        raise InputError(f"{name} adapts only --params {min(listed.params)}: give that, or use eta")
    select, params_need = PARAMETER_SETS[arguments["params"]]

    def build(model: Model) -> Method:
        own = [build_loss(head_of(model)) for build_loss in builders]
        descent = group_at(arguments, Descent, model=model, losses=own, select=select)
        return listed.build(descent, **{x: arguments[x] for x in _OWN_SETTINGS if x in arguments})

    return build, statistics, needs | dict.fromkeys(params_need, f"--params {arguments['params']}")


def _outside(build: Build, model: Model) -> Method:
    if not isinstance(built := build(model), Method):
        raise InputError(f"--method gave a {type(built).__name__}: return an attent_jax.Method")
    # It may be a built-in method with a `predict` of the user's own, which must then answer.
    return built._replace(answer=None)
