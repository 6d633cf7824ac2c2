"""Telling a checkpoint's head: a softmax, one logit for yes or no, or a multi-label one."""

import logging
from dataclasses import replace

import jax.numpy as jnp

from attent_jax.core.errors import InputError
from attent_jax.core.offers import Offer
from attent_jax.core.pixelwise import MOST_PIXELWISE_CLASSES
from attent_jax.models.checkpoint import Checkpoint, unsupported
from attent_jax.models.heads.catalogue import SIGMOIDS, head_of
from attent_jax.models.heads.linear import BIAS, KERNEL

log = logging.getLogger(__name__)

MULTI_LABEL = "multi_label_classification"


def with_head_understood(checkpoint: Checkpoint, model: str) -> Checkpoint:
    config, problem = checkpoint.config, checkpoint.problem_type
    if head_of(checkpoint).is_pixelwise:
        if not 2 <= config.classes <= MOST_PIXELWISE_CLASSES:
            raise unsupported(model, f"a pixel-wise head of {config.classes} class(es)")
        return checkpoint
    is_usual = config.classes > 1 and problem not in (MULTI_LABEL, "regression")
    if is_usual or Offer.CLASSIFIER not in checkpoint.offers:
        return checkpoint
    if problem == "regression":
        raise InputError(
            f"--model {model} is a regression, whose outputs are no classes: give a classifier, or "
            "if it has a single logit for yes or no, remove problem_type from its config.json"
        )
    if config.classes > 1:
        log.warning(
            f"{model} is multi-label: each class has its own sigmoid, and is named over 0.5"
        )
        return replace(checkpoint, config=replace(config, head=SIGMOIDS.name))
    log.warning(
        f"{model} has one logit, whose sigmoid is taken as class 1, and the rest as class 0"
    )
    # The softmax of (0, z) is the sigmoid of z, so every method is right for it as it stands.
    weights = checkpoint.weights
    head = {
        x: jnp.concatenate([jnp.zeros_like(weights[x]), weights[x]], axis=-1)
        for x in (KERNEL, BIAS)
    }
    [name] = checkpoint.class_names or ["LABEL_0"]
    return replace(
        checkpoint,
        config=replace(config, classes=2),
        weights=weights | head,
        class_names=None if name == "LABEL_0" else (f"not {name}", name),
        has_one_logit=True,
    )


def with_head_as_stored(checkpoint: Checkpoint) -> Checkpoint:
    if not checkpoint.has_one_logit:
        return checkpoint
    return replace(
        checkpoint,
        config=replace(checkpoint.config, classes=1),
        weights=checkpoint.weights | {x: jnp.diff(checkpoint.weights[x]) for x in (KERNEL, BIAS)},
        class_names=checkpoint.class_names and checkpoint.class_names[1:],
        has_one_logit=False,
    )
