"""The pixel-wise head, which answers with a class for each pixel."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from attent_jax.core.rows import Rows
from attent_jax.models.heads.one_class import Softmax

Grid = Float[Array, "batch rows columns classes"]
Confusion = Float[np.ndarray, "true answered"]


class Pixels(Softmax):
    """The logits lie on a grid that covers the frame, and the classes compete at each place."""

    name = "pixels"
    is_pixelwise = True

    def each_answer(self, logits: Grid, rows: Rows) -> tuple[Float[Array, "places classes"], Rows]:
        places = logits.shape[1] * logits.shape[2]
        return logits.reshape(-1, logits.shape[-1]), rows.replace(mask=rows.mask.repeat(places))

    def likeliest(self, logits: Grid) -> tuple[Int[Array, "batch"], Float[Array, "batch"]]:
        """Returns the class that covers most of each frame, and the frame's mean confidence."""
        probabilities = jax.nn.softmax(logits)
        areas = jnp.sum(self.present(logits), axis=(1, 2))
        return areas.argmax(axis=-1), probabilities.max(axis=-1).mean(axis=(1, 2))

    def score(self, sums: Mapping[str, Any]) -> dict[str, float | None]:
        """The error is the share of the labelled pixels that are wrong."""
        matrix = sums["confusion"]
        error = 100 * float(1 - np.trace(matrix) / matrix.sum()) if matrix.any() else None
        return {"error": error, "mean_iou": mean_iou(matrix)}


def mask_from(
    probabilities: Float[np.ndarray, "rows columns classes"], size: Sequence[int]
) -> UInt8[np.ndarray, "height width"]:
    """Resizes the logits bilinearly to a frame's width and height, and takes each pixel's best.

    It takes one class at a time, because all of them would fill gigabytes for a large frame.
    Where the logits are not finite, the mask has 255.
    """
    width, height = map(int, size)
    best, mask = (
        np.full((height, width), -np.inf, np.float32),
        np.full((height, width), 255, np.uint8),
    )
    for index, own in enumerate(np.moveaxis(probabilities, -1, 0)):
        logits = cv2.resize(np.log(np.maximum(own, 1e-37, dtype=np.float32)), (width, height))
        mask[logits > best] = index
        np.maximum(best, logits, out=best)
    return mask


def confusion(true: np.ndarray | None, answer: np.ndarray, classes: int) -> Confusion:
    """Counts the pixels that a mask labels. The last column is of those with no answer."""
    if true is None:
        return np.zeros((classes, classes + 1))
    pairs = true.astype(np.int32) * (classes + 1) + np.minimum(answer, classes)
    counts = np.bincount(pairs[true < classes], minlength=classes * (classes + 1))
    return counts.reshape(classes, -1)


def class_ious(matrix: Confusion) -> list[float | None]:
    """In percent. A class that is in no mask and in no answer has none."""
    hits = np.diagonal(matrix)
    unions = matrix.sum(axis=1) + matrix.sum(axis=0)[: len(hits)] - hits
    return [float(100 * a / b) if b else None for a, b in zip(hits, unions, strict=True)]


def mean_iou(matrix: Confusion) -> float | None:
    known = [iou for iou in class_ious(matrix) if iou is not None]
    return sum(known) / len(known) if known else None
