"""The source statistics that exist, and how each is measured on one batch."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from attent_jax.core.contracts import Batch, Frozen, Model, Outputs, StepInfo, Weights
from attent_jax.core.offers import Offer
from attent_jax.core.quantities import of_each_image, squash
from attent_jax.core.rows import Rows
from attent_jax.core.settings import HIGHEST_MOMENT
from attent_jax.models.heads.catalogue import head_of
from attent_jax.models.heads.head import Head
from attent_jax.stats.early import EARLY, as_signatures, early_blocks, measure_early
from attent_jax.stats.fisher import FISHER, merge_fisher, with_fisher
from attent_jax.stats.merging import Entry, merge_class_means, merge_covariances, merge_moments
from attent_jax.stats.pixelwise import (
    PATCH_SAMPLE,
    PIXELWISE,
    kept_patches,
    measure_pixelwise,
    merge_patches,
)
from attent_jax.stats.sample import SAMPLE, Sample, kept_rows, measure_sample, merge_samples


class Labels(NamedTuple):
    indices: Sequence[int | Collection[int]] = ()  # each image's class, or its classes
    classes: int = 0
    rows: np.ndarray | None = None  # those of the padded batch that hold an image


class Statistic(NamedTuple):
    on_devices: Callable[[Outputs, Rows, Head], Array]
    merge: Callable[[Entry, Entry], Entry]
    # Finishes what the devices returned, where that takes labels.
    on_host: Callable[[np.ndarray, Labels], np.ndarray] = lambda values, labels: values


def _moments_of(quantity: Callable[[Outputs, Head], Array | None]) -> Statistic:
    def on_devices(outputs: Outputs, rows: Rows, head: Head) -> Array:
        values = quantity(outputs, head)
        assert values is not None
        return rows.moments(values, HIGHEST_MOMENT)

    return Statistic(on_devices, merge_moments)


def _prediction_entropy(outputs: Outputs, rows: Rows, head: Head) -> Float[Array, "order"]:
    logits, rows = head.each_answer(outputs.logits, rows)
    return rows.moments(head.entropy(logits), HIGHEST_MOMENT)


def _mean_and_covariance(outputs: Outputs, rows: Rows, _: Head) -> Float[Array, "1+width width"]:
    return jnp.vstack([rows.mean(outputs.features), rows.covariance(outputs.features)])


def _counts_and_means(
    features: Float[np.ndarray, "padded width"], labels: Labels
) -> Float[np.ndarray, "classes 1+width"]:
    table = np.zeros((labels.classes, 1 + features.shape[1]))
    for own, row in zip(
        labels.indices, np.insert(features[labels.rows], 0, 1, axis=1), strict=True
    ):
        table[list(own) if isinstance(own, Collection) else own] += row
    table[:, 1:] /= np.maximum(table[:, :1], 1)
    return table


# Those that a forward pass gives.
STATISTICS = {
    "attention_entropy": _moments_of(lambda outputs, _: outputs.attention_entropy),
    "prediction_entropy": Statistic(_prediction_entropy, merge_moments),
    "features": _moments_of(lambda outputs, _: outputs.features),
    "squashed_features": _moments_of(lambda outputs, _: squash(outputs.features)),
    "class_tokens": _moments_of(lambda outputs, _: outputs.class_tokens),
    "feature_covariance": Statistic(_mean_and_covariance, merge_covariances),
    "class_means": Statistic(
        lambda outputs, rows, _: rows.gather(squash(outputs.features)),
        merge_class_means,
        _counts_and_means,
    ),
}
# What a model must offer for each statistic to be measured on it.
STATISTIC_NEEDS = {
    "attention_entropy": Offer.ATTENTION,
    "class_tokens": Offer.PROMPTS,
    **dict.fromkeys([*EARLY, SAMPLE], Offer.STAGES),
    **dict.fromkeys(PIXELWISE, Offer.PIXELWISE),
    **dict.fromkeys(["prediction_entropy", "class_means", FISHER], Offer.CLASSIFIER),
}
OF_THE_HEAD = {name for name, need in STATISTIC_NEEDS.items() if need == Offer.CLASSIFIER}
OF_THE_FEATURES = {"features", "squashed_features", "feature_covariance", SAMPLE}
EACH_IMAGES_FEATURES = "each image's features"  # no statistic, but a step can return these too


def needs_of_statistics(names: Collection[str], part: str) -> dict[Offer, str]:
    return {STATISTIC_NEEDS[name]: part for name in names if name in STATISTIC_NEEDS}


def measuring_step(
    model: Model, names: Collection[str], select: Callable[[Weights], Weights]
) -> Callable[[Frozen, Array, Batch], tuple[Array, StepInfo]]:
    """Returns a step whose state counts images, and whose metrics are the named statistics.

    `select` gives the weights whose Fisher information is measured, if that is named.
    """

    def step(frozen: Frozen, seen: Array, batch: Batch) -> tuple[Array, StepInfo]:
        def run(weights: Weights) -> Outputs:
            entropy = "attention_entropy" in names or SAMPLE in names
            tokens = "class_tokens" in names
            weights = frozen.weights | weights
            return model(weights, batch.images, entropy=entropy, class_tokens=tokens)

        metrics = {}
        if set(names) <= set(EARLY):  # spares the later blocks
            outputs = Outputs(*[jnp.zeros((len(batch.images), 1))] * 2)
        elif FISHER in names:
            outputs, metrics[FISHER] = with_fisher(run, select(frozen.weights), batch.rows, seen)
        else:
            outputs = run({})
        if set(names) & set(PIXELWISE):
            metrics |= measure_pixelwise(outputs, batch)
        outputs = outputs._replace(features=of_each_image(outputs.features))
        for name in sorted(STATISTICS.keys() & names):
            metrics[name] = STATISTICS[name].on_devices(outputs, batch.rows, head_of(model))
        if SAMPLE in names:
            assert outputs.attention_entropy is not None
            early = outputs.attention_entropy[:, : early_blocks(model.config)]  # type: ignore[attr-defined]
            sample = Sample(as_signatures(early), outputs.features)
            metrics[SAMPLE] = measure_sample(batch.images, sample, batch.rows)
        if EACH_IMAGES_FEATURES in names:
            metrics[EACH_IMAGES_FEATURES] = batch.rows.gather(outputs.features)
        metrics |= measure_early(model, names, frozen.weights, batch.images, batch.rows)
        return seen + batch.rows.count(), StepInfo(outputs.logits, metrics)

    return step


def add_batch(
    entries: dict[str, Entry], metrics: dict[str, np.ndarray], images: int, labels: Labels
) -> dict[str, Entry]:
    """Merges one more step into the statistics. `labels` may be empty if none needs them."""
    merged = {}
    merge: Callable[[Entry, Entry], Entry]
    for name, values in metrics.items():
        if name == FISHER:
            merge, batch = merge_fisher, Entry(int(values[0]), values.astype(np.float64))
        elif name == SAMPLE:
            merge, batch = merge_samples, Entry(images, kept_rows(values))
        elif name == PATCH_SAMPLE:
            merge, batch = merge_patches, Entry(images, kept_patches(values))
        elif name in PIXELWISE:
            merge, batch = merge_moments, Entry(images, values.astype(np.float64))
        elif name in EARLY:
            merge, batch = merge_covariances, Entry(images, values.astype(np.float64))
        else:
            merge, on_host = STATISTICS[name][1:]
            batch = Entry(images, on_host(values, labels).astype(np.float64))
        merged[name] = merge(entries[name], batch) if name in entries else batch
    return merged
