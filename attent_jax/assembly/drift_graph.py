"""The drift score as part of an ONNX graph. It follows `methods/drift.py`, and tests compare them.

The graph gets the signatures' mean, their whitening and three limits, and no row of the sample.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from onnx import TensorProto

from attent_jax.methods import drift, scenes
from attent_jax.models.formats.onnx_writer import INPUT, Graph, Value, ViTGraph
from attent_jax.stats.early import SIGNATURE, early_blocks


def _sum(graph: Graph, x: Value, axis: int, keep: bool = False) -> Value:
    return graph.op("ReduceSum", x, [axis], keepdims=int(keep))


def _signatures(source: ViTGraph) -> Value:
    """Returns the shape (batch, numbers)."""
    op, mean = source.op, partial(source.op, "ReduceMean", axes=[2])
    weights = op("Concat", *source.attention_weights(early_blocks(source.config)), axis=1)
    logs = op("Log", op("Max", weights, 1e-30))
    entropy = op("Neg", _sum(source, op("Mul", weights, logs), 3))
    centred = op("Sub", entropy, mean(entropy))
    deviation = op("Sqrt", mean(op("Mul", centred, centred)))
    return op("Flatten", op("Concat", mean(entropy), deviation, axis=2))


def _shares_of_scenes(graph: Graph, shape: tuple[int, int]) -> Value:
    """Returns the shape (batch, 1)."""
    op = graph.op
    down, across = (jax.image.resize(np.eye(x), (scenes.THUMBNAIL, x), "linear") for x in shape)
    grey = op("ReduceMean", op("Cast", INPUT, to=TensorProto.FLOAT), axes=[3], keepdims=0)
    small = op("Flatten", op("MatMul", down, op("MatMul", grey, across.T)))
    own = op("Sub", small, op("ReduceMean", small, axes=[1]))
    energy = op("ReduceSumSquare", own, axes=[1])
    energies = op("Add", energy, op("Transpose", energy))
    gaps = op("Sub", energies, op("Mul", op("MatMul", own, op("Transpose", own)), 2.0))
    most = op("Add", op("Mul", energies, scenes.SAME_SCENE), scenes.FLICKER * scenes.THUMBNAIL**2)
    alike = op("Cast", op("LessOrEqual", gaps, most), to=TensorProto.FLOAT)
    return op("Reciprocal", op("Max", _sum(graph, alike, 1, keep=True), 1.0))


def drift_score(statistics: Mapping[str, Any], source: ViTGraph) -> Value:
    """Returns the batch's score, of the shape (1,). `source` has the unadapted weights."""
    op, limits = source.op, drift.Limits(*map(float, drift.limits_in(statistics)))  # type: ignore[arg-type]
    mean, covariance = statistics[SIGNATURE][0], statistics[SIGNATURE][1:]
    centred = {SIGNATURE: np.vstack([np.zeros_like(mean), covariance])}
    whitening = drift.whitened(np.eye(len(mean)), centred) / drift.overfit(statistics)  # type: ignore[arg-type]
    points = op("MatMul", op("Sub", _signatures(source), mean), whitening)
    shares = _shares_of_scenes(source, source.config.input_shape)
    count = op("Max", _sum(source, shares, 0), 1.0)

    def mean_of_scenes(values: Value) -> Value:
        return op("Div", _sum(source, op("Mul", values, shares), 0), count)

    lengths = op("ReduceL2", points, axes=[1])
    pulled_in = op("Div", points, op("Max", op("Div", lengths, drift.FARTHEST), 1.0))
    reach = op("Sqrt", op("Add", limits.aside**2, op("Div", drift.CHANCE, count)))
    aside = op("Div", op("ReduceL2", mean_of_scenes(pulled_in)), reach)
    has_variety = op("Cast", op("Greater", count, scenes.FEWEST_SCENES), to=TensorProto.FLOAT)
    distance = op("Exp", mean_of_scenes(op("Log", op("Add", lengths, 1e-6))))
    chance = op("Div", limits.far_image - limits.far_subject, op("Sqrt", count))
    far = op("Div", distance, op("Add", limits.far_subject, chance))
    return op("Max", op("Mul", aside, has_variety), far)
