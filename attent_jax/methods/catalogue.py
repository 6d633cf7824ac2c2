"""Methods by name, with their published settings."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

from attent_jax.core.contracts import Loss
from attent_jax.core.extras import check_extra
from attent_jax.core.offers import Offer
from attent_jax.losses.align import align
from attent_jax.losses.attent import attent, attention_entropy
from attent_jax.losses.cfa import cfa
from attent_jax.losses.predictions import pseudo_label, shot_im, tent, tent_cmd
from attent_jax.losses.running_attent import running_attent
from attent_jax.losses.tfa import tfa
from attent_jax.losses.token_moments import token_moments
from attent_jax.methods.descent import Descent
from attent_jax.methods.later.deyo import deyo
from attent_jax.methods.later.eata import eata, usual_margin
from attent_jax.methods.later.foa import foa
from attent_jax.methods.later.neo import neo
from attent_jax.methods.later.roid import roid
from attent_jax.methods.later.sar import sar
from attent_jax.methods.later.spa import spa
from attent_jax.methods.later.zerosiam import zerosiam
from attent_jax.methods.source import source
from attent_jax.methods.t3a import t3a
from attent_jax.models.heads.head import Head

_ANY_DESCENT: dict[str, Any] = {"momentum": 0.9, "optimizer": "sgd", "pace": None}
_ANY_DESCENT |= {"learn_from": "any", "on_collapse": "warn"}
_HEAD, _SOFTMAX = (Offer.LINEAR_HEAD,), (Offer.SOFTMAX,)
_PAPER = "Kojima, Iwasawa and Matsuo 2022"


class Subject(NamedTuple):
    """What default settings ask of the model and the data."""

    classes: int | None = None
    is_resnet: bool = False
    is_imagenet_r: bool = False
    is_narrow: bool = False
    is_of_the_papers_kinds: bool = True
    is_corrupted: bool = False  # whether the files are, and so have been cropped already


def is_narrow(config: object) -> bool:
    """Returns whether a model is a ViT-S or smaller, for which some rates differ."""
    return getattr(config, "width", 768) <= 384


class Conditions(NamedTuple):
    """What a method's published settings may depend on."""

    batch_size: int = 64
    seed: int = 0
    continual: bool = False  # whether the corruption changes with no reset
    subject: Callable[[], Subject] = Subject  # a function, as few methods need it and it loads them
    batches_vary: bool = False  # whether a batch may have another size than `batch_size`


class Listed(NamedTuple):
    summary: str
    paper: str
    build: Any
    settings: Callable[[Conditions], dict[str, Any]] = lambda _: {}  # as published
    statistics: Collection[str] = ()  # other than those of its losses
    needs: Collection[Offer] = ()  # other than what its statistics need
    params: Collection[str] = ()  # the only ones that it can adapt, if there is such a limit


def _attent(_: Head, moments: int, attent_weight: float, moment_window: int) -> Loss:
    loss = running_attent(moments, moment_window) if moment_window else attent(moments)
    return loss._replace(weight=attent_weight)


def _later(params: str, at_batch_one: float = 1) -> Callable[[Conditions], dict[str, Any]]:
    def settings(run: Conditions) -> dict[str, Any]:
        size = run.batch_size
        lr = 0.001 * size / 64
        if run.subject().is_resnet:
            lr = 0.00025 * min(size / 32, 1)
        lr *= at_batch_one if size == 1 else 1
        return _ANY_DESCENT | {"params": params, "lr": lr, "clip_norm": 0.0, "seed": run.seed}

    return settings


def _eata_settings(run: Conditions) -> dict[str, Any]:
    classes = run.subject().classes
    return _later("ln")(run) | {"eata_margin": classes and usual_margin(classes)}


def _with_predictor(run: Conditions, lr: float, predictor_rate: float) -> dict[str, Any]:
    """`lr` is that for batches of 64."""
    lr *= run.batch_size / 64 * (2 if run.batch_size == 1 else 1)
    settings = {"params": "ln", "lr": lr, "clip_norm": 0.0, "predictor_rate": predictor_rate}
    return _ANY_DESCENT | settings | {"seed": run.seed}


def _zerosiam_settings(run: Conditions) -> dict[str, Any]:
    rates = (0.001, 10.0) if run.subject().is_narrow else (0.005, 1.0)
    return _with_predictor(run, *rates) | {"confidence_power": 0.0}


def _foa_settings(run: Conditions) -> dict[str, Any]:
    check_extra("foa", "--method foa", "evosax")
    is_renditions = run.subject().is_imagenet_r
    return {"seed": run.seed, "foa_weight": 0.2 if is_renditions else 0.4}


# Each builds a `Loss` from the model's `Head`. Losses add, as in "attent+tent".
LOSSES = {
    "attent": Listed(
        "match the moments of attention entropy to the source's",
        _PAPER,
        _attent,
        lambda _: {"moments": 3, "attent_weight": 1.0, "moment_window": 0},
    ),
    "tent": Listed("minimise the entropy of the predictions", "Wang et al. 2021", tent),
    "pl": Listed("train on the model's own most probable class", "Lee 2013", pseudo_label),
    "shot-im": Listed(
        "Tent, while keeping the batch's classes diverse", "Liang et al. 2020", shot_im
    ),
    "tfa": Listed(
        "match the features' mean and covariance to the source's",
        "Liu et al. 2021",
        lambda _, tfa_mean_weight, tfa_covariance_weight: tfa(
            tfa_mean_weight, tfa_covariance_weight
        ),
        lambda _: {"tfa_mean_weight": 1.0, "tfa_covariance_weight": 1.0},
    ),
    "cfa": Listed(
        "match the features' moments, and each class's mean", "Kojima, Matsuo and Iwasawa 2022", cfa
    ),
    "align": Listed(
        "on varied batches, match the nearest clean images and keep the classes diverse",
        "after Kojima, Matsuo and Iwasawa 2022",
        align,
    ),
    "attention-entropy": Listed(
        "minimise attention entropy; an ablation that should do harm",
        _PAPER,
        lambda _: attention_entropy(),
    ),
    "tent-cmd": Listed("match the moments of prediction entropy; an ablation", _PAPER, tent_cmd),
    "token-moments": Listed(
        "match the late tokens' moments to the source's; for a pixel-wise head",
        "",
        lambda _: token_moments(),
    ),
}

# Each builds a `Method` from a `Descent`, which takes the settings and any losses that are added.
PAPERS_DESCENT = Listed(
    "",
    _PAPER,
    Descent.method,
    lambda _: _ANY_DESCENT | {"params": "ln", "lr": 0.001, "clip_norm": 1.0},
)
LEARNERS = {
    "eta": Listed(
        "Tent on certain images unlike those seen",
        "Niu et al. 2022",
        partial(eata, anchored=False),
        _eata_settings,
        needs=_HEAD + _SOFTMAX,
    ),
    "eata": Listed(
        "ETA, with the parameters that matter held back",
        "Niu et al. 2022",
        eata,
        _eata_settings,
        ["fisher"],
        _HEAD + _SOFTMAX,
        params=["ln"],  # the Fisher information is of these
    ),
    "sar": Listed(
        "sharpness-aware Tent on certain images, with a reset",
        "Niu et al. 2023",
        sar,
        _later("early", 2),
        needs=_SOFTMAX,
    ),
    "deyo": Listed(
        "Tent on images whose prediction rests on shape",
        "Lee et al. 2024",
        deyo,
        _later("early", 2),
        needs=_SOFTMAX,
    ),
    "roid": Listed(
        "weighted self-training, pulled back to the source",
        "Marsden, Döbler and Yang 2024",
        roid,
        lambda run: _later("ln")(run._replace(subject=Subject)) | {"lr": 0.00025, "nesterov": True},
        needs=_HEAD + _SOFTMAX,
    ),
    "zerosiam": Listed(
        "Tent through a predictor, which keeps it from collapsing",
        "Chen et al. 2026",
        zerosiam,
        _zerosiam_settings,
        needs=_HEAD,
    ),
    "spa": Listed(
        "two weakened views learn the whole image's answer",
        "Niu et al. 2025",
        spa,
        lambda run: _with_predictor(run, 0.01, 5.0),
        needs=_HEAD,
    ),
}

# Each switches stages on, by its settings, and goes before any other method.
PREFIXES = {
    "recolour": Listed(
        "give the patches and tokens the source's mean and covariance",
        "after Sun, Feng and Saenko 2016",
        None,
        lambda _: {"recolour": "tokens"},
    )
}

# Each builds a `Method` from a model, and descends no loss.
STANDALONE = {
    "source": Listed("no adaptation", "", source),
    "t3a": Listed(
        "classify by prototypes of certain features",
        "Iwasawa and Matsuo 2021",
        t3a,
        needs=_HEAD + _SOFTMAX,
    ),
    "neo": Listed(
        "subtract the stream's mean from the features",
        "NEO, 2025",
        neo,
        lambda run: {"neo_rate": 0.1 if run.continual else 0.0},
        needs=_HEAD,
    ),
    "foa": Listed(
        "evolve prompt tokens, in 28 forward passes",
        "Niu et al. 2024",
        foa,
        _foa_settings,
        ["class_tokens", "features"],
        _HEAD,
    ),
}
