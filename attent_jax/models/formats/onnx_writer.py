"""The ViT as an ONNX graph. It follows `models/vit/` part by part, and tests compare the two.

It is written by hand because a converted graph is slower. For ViT-S in onnxruntime 1.32 on one
thread, that of jax2onnx 0.17.1 gave the same logits to 1e-5, but took 1.42 times the CPU time for
one image and 1.26 times for four (medians of 15 alternating runs). That graph has Einsum in place
of MatMul, and each LayerNorm in pieces.
"""

import hashlib
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from attent_jax.core.contracts import Weights
from attent_jax.models.edits import split_edits
from attent_jax.models.spectrum import COLOURS, basis_of
from attent_jax.models.vit.config import ViTConfig
from attent_jax.models.vit.positions import rotary_angles
from attent_jax.models.vit.stem import GROUPS

INPUT, OUTPUT, DRIFT = "pixels", "logits", "drift"
_OPSET, _IR_VERSION = 17, 8  # the oldest with LayerNormalization, so that most runtimes read it
_END = 2**31

Value = str  # the name of a node's output


class Graph:
    """Holds each node and constant once, so two networks share their common work."""

    def __init__(self, beside: "Graph | None" = None) -> None:
        self.nodes: dict[str, onnx.NodeProto] = beside.nodes if beside else {}
        self.constants: dict[Hashable, TensorProto] = beside.constants if beside else {}

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        """Adds a node. An input that is no `Value` becomes a constant, of int64 or float32."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        output = f"{kind.lower()}_{len(self.nodes)}"
        node = helper.make_node(kind, names, [output], output, **attributes)
        return self.nodes.setdefault(repr((kind, names, attributes)), node).name

    def _constant(self, values: Any) -> Value:
        array = np.asarray(values)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32, order="C")
        key = (array.dtype.kind, array.shape, hashlib.sha256(array.data).digest())
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"constant_{len(self.constants)}")
        return self.constants[key].name

    def part(self, x: Value, start: int, end: int, axis: int = 1) -> Value:
        return self.op("Slice", x, [start], [end], [axis])


class ViTGraph(Graph):
    def __init__(self, config: ViTConfig, weights: Weights, beside: Graph | None = None) -> None:
        super().__init__(beside)
        self.config, (own, self.edits) = config, split_edits(weights)
        self.weights = {name: np.asarray(values) for name, values in own.items()}
        self._attention_weights: dict[str, Value] = {}

    def affine(self, x: Value, kernel: Any, bias: Any) -> Value:
        return self.op("Add", self.op("MatMul", x, kernel.reshape(-1, bias.size)), bias.ravel())

    def dense(self, x: Value, name: str) -> Value:
        return self.affine(x, self.weights[f"{name}/kernel"], self.weights[f"{name}/bias"])

    def norm(self, x: Value, name: str) -> Value:
        scale, bias = (self.weights[f"{name}/{part}"] for part in ("scale", "bias"))
        return self.op("LayerNormalization", x, scale, bias, epsilon=self.config.norm_epsilon)

    def for_each_image(self, learnt: Any) -> Value:
        shape = self.op("Concat", self.op("Shape", INPUT, end=1), [1, 1], axis=0)
        return self.op("Expand", learnt.reshape(1, -1, self.config.width), shape)

    def unit(self, x: Value, name: str, stride: int = 1) -> Value:
        kernel, is_googles = self.weights[f"{name}/kernel"], self.config.stem_epsilons == "google"
        mean, variance = kernel.mean(axis=(0, 1, 2)), kernel.var(axis=(0, 1, 2))
        deviation = np.sqrt(variance) + 1e-5 if is_googles else np.sqrt(variance + 1e-8)
        kernel = ((kernel - mean) / deviation).transpose(3, 2, 0, 1)
        x = self.op("Conv", x, kernel, strides=[stride] * 2, auto_pad="SAME_UPPER")
        # A GroupNorm is an InstanceNorm of each group's values.
        grouped = (self.op("Reshape", x, [0, GROUPS, -1]), np.ones(GROUPS), np.zeros(GROUPS))
        y = self.op("InstanceNormalization", *grouped, epsilon=1e-6 if is_googles else 1e-5)
        scale, bias = (self.weights[f"{name}/norm/{x}"][:, None, None] for x in ("scale", "bias"))
        return self.op(
            "Add", self.op("Mul", self.op("Reshape", y, self.op("Shape", x)), scale), bias
        )

    def stem(self, x: Value) -> Value:
        x = self.op("Relu", self.unit(x, "stem/root", 2))
        x = self.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER")
        for stage, depth in enumerate(self.config.stem_depths):
            for index in range(depth):
                name, stride = f"stem/stage_{stage}_{index}", 2 if stage and not index else 1
                y = self.op("Relu", self.unit(x, f"{name}/unit_0"))
                y = self.op("Relu", self.unit(y, f"{name}/unit_1", stride))
                if f"{name}/shortcut/kernel" in self.weights:
                    x = self.unit(x, f"{name}/shortcut", stride)
                x = self.op("Relu", self.op("Add", x, self.unit(y, f"{name}/unit_2")))
        return x

    def filtered(self, x: Value) -> Value:
        if self.edits.filter is None:
            return x
        op, basis = self.op, basis_of(*self.config.input_shape)
        x = op("Transpose", op("MatMul", x, COLOURS.T), perm=[0, 3, 1, 2])
        x = op("MatMul", basis.down, op("MatMul", x, basis.across.T))
        x = op("Mul", x, basis.gains(self.edits.filter).transpose(2, 0, 1))
        x = op("MatMul", basis.down.T, op("MatMul", x, basis.across))
        x = self.affine(op("Transpose", x, perm=[0, 2, 3, 1]), COLOURS, self.edits.filter[0])
        return op("Clip", x, 0.0, 255.0)

    def embed(self) -> Value:
        config, weights = self.config, self.weights
        x = self.op("Div", self.filtered(self.op("Cast", INPUT, to=TensorProto.FLOAT)), 255.0)
        mean, deviation = np.array([config.pixel_mean, config.pixel_std], float)
        x = self.op(
            "Transpose", self.op("Div", self.op("Sub", x, mean), deviation), perm=[0, 3, 1, 2]
        )
        x = self.stem(x) if config.stem_width else x
        kernel = weights["embedding/kernel"].transpose(3, 2, 0, 1)
        x = self.op("Conv", x, kernel, weights["embedding/bias"], strides=kernel.shape[2:])
        x = self.op("Slice", x, [0, 0], list(config.grid), [2, 3])  # a stem may leave a margin
        x = self.op("Transpose", self.op("Reshape", x, [0, config.width, -1]), perm=[0, 2, 1])
        extra = [self.for_each_image(weights[n]) for n in ("cls", "registers") if n in weights]
        x = self.op("Concat", *extra, x, axis=1)
        x = self.op("Add", x, weights["positions"]) if "positions" in weights else x
        if self.edits.prompts is not None:
            x = self.op("Concat", x, self.for_each_image(self.edits.prompts), axis=1)
        return self.norm(x, "stem_norm") if config.norm_before_blocks else x

    def rotated(self, x: Value) -> Value:
        config, prompts = self.config, self.edits.prompts
        assert config.rotary_base is not None
        depth, after = config.width // config.heads, 0 if prompts is None else len(prompts)
        angles = rotary_angles(config.grid, depth, config.rotary_base)
        angles = np.pad(angles, [(config.extra_tokens, after), (0, 0)])
        cos, sin = np.cos(angles), np.sin(angles)
        swapped = self.op("Gather", x, np.roll(np.arange(depth), depth // 2), axis=3)
        straight = self.op("Mul", x, np.hstack([cos, cos]))
        return self.op("Add", straight, self.op("Mul", swapped, np.hstack([-sin, sin])))

    def attention(self, asking: Value, x: Value, name: str) -> Value:
        config, depth = self.config, self.config.width // self.config.heads

        def by_head(tokens: Value, part: str) -> Value:
            split = self.op(
                "Reshape", self.dense(tokens, f"{name}/{part}"), [0, 0, config.heads, depth]
            )
            return self.op("Transpose", split, perm=[0, 2, 1, 3])

        query, key = self.op("Div", by_head(asking, "query"), depth**0.5), by_head(x, "key")
        if config.rotary_base:
            query, key = self.rotated(query), self.rotated(key)
        scores = self.op("MatMul", query, self.op("Transpose", key, perm=[0, 1, 3, 2]))
        weights = self._attention_weights[name] = self.op("Softmax", scores)
        mixed = self.op("MatMul", weights, by_head(x, "value"))
        joined = self.op(
            "Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, config.width]
        )
        return self.dense(joined, f"{name}/out")

    def gelu(self, x: Value) -> Value:
        if self.config.gelu == "quick":
            return self.op("Mul", x, self.op("Sigmoid", self.op("Mul", x, 1.702)))
        if self.config.gelu == "exact":
            step = self.op("Erf", self.op("Div", x, math.sqrt(2)))
        else:
            inner = self.op("Add", x, self.op("Mul", self.op("Pow", x, 3.0), 0.044715))
            step = self.op("Tanh", self.op("Mul", inner, math.sqrt(2 / math.pi)))
        return self.op("Mul", self.op("Mul", x, self.op("Add", step, 1.0)), 0.5)

    def mlp(self, x: Value, name: str) -> Value:
        x = self.norm(x, f"{name}/mlp_norm")
        y = self.dense(x, f"{name}/mlp_in")
        if self.config.swiglu:
            gate = self.dense(x, f"{name}/mlp_gate")
            y = self.op("Mul", y, self.op("Mul", gate, self.op("Sigmoid", gate)))
        return self.dense(y if self.config.swiglu else self.gelu(y), f"{name}/mlp_out")

    def block(self, x: Value, index: int) -> Value:
        config, name = self.config, f"block_{index}"
        for each in (each for each in self.edits.maps if each.place == index):
            patches = self.part(x, config.extra_tokens, config.tokens)
            mapped = self.op("Add", patches, self.affine(patches, each.kernel, each.bias))
            before, after = self.part(x, 0, config.extra_tokens), self.part(x, config.tokens, _END)
            parts = [before] * bool(config.extra_tokens) + [mapped]
            x = self.op("Concat", *parts, *[after] * (self.edits.prompts is not None), axis=1)

        def added(x: Value, y: Value, gain: str) -> Value:
            y = self.op("Mul", y, self.weights[f"{name}/{gain}"]) if config.layer_scale else y
            return self.op("Add", x, y)

        y = self.norm(x, f"{name}/attention_norm")
        x = added(x, self.attention(y, y, f"{name}/attention"), "attention_gain")
        return added(x, self.mlp(x, name), "mlp_gain")

    def pooled(self, tokens: Value) -> Value:
        def norm(x: Value) -> Value:
            return self.norm(x, "final_norm")

        def token(place: int) -> Value:
            return norm(self.op("Gather", tokens, place, axis=1))

        def mean(x: Value) -> Value:
            return self.op("ReduceMean", x, axes=[1], keepdims=0)

        patches = self.part(tokens, self.config.extra_tokens, self.config.tokens)
        match self.config.pooling:
            case "token":
                return token(0)
            case "mean":
                return mean(norm(patches))
            case "mean_then_norm":
                return norm(mean(patches))
            case "mean_without_norm":
                return mean(patches)
            case "token_and_mean":
                return self.op("Concat", token(0), mean(norm(patches)), axis=1)
            case "two_tokens":
                return self.op("Concat", token(0), token(1), axis=1)
            case "attention":
                probe = self.for_each_image(self.weights["pool/probe"])
                x = self.attention(probe, norm(patches), "pool/attention")
                return mean(self.op("Add", x, self.mlp(x, "pool")))
            case "none":
                return self.op("Reshape", norm(patches), [0, *self.config.grid, -1])

    def attention_weights(self, blocks: int) -> list[Value]:
        """Returns those of the first blocks, each of the shape (batch, heads, tokens, tokens)."""
        x = self.embed()
        for index in range(blocks):
            x = self.block(x, index)
        return [self._attention_weights[f"block_{index}/attention"] for index in range(blocks)]

    def logits(self) -> Value:
        config, x = self.config, self.embed()
        for index in range(config.depth):
            x = self.block(x, index)
        x = self.pooled(x)
        x = self.op("Tanh", self.dense(x, "pre_logits")) if config.pre_logits_width else x
        x = self.dense(x, "projection") if config.projection_width else x
        if config.unit_features:
            x = self.op("Div", x, self.op("Max", self.op("ReduceL2", x, axes=[1]), 1e-12))
        return self.dense(x, "head")


class Drift(NamedTuple):
    """How to add the drift score, which is always that of the unadapted model."""

    source: Weights
    score: Callable[[ViTGraph], Value]


def _without_unused(
    nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    kept, read = [], set(outputs)
    for node in reversed(nodes):
        if node.output[0] in read:
            kept.append(node)
            read.update(node.input)
    return kept[::-1], read


def onnx_graph(
    config: ViTConfig, weights: Weights, metadata: Mapping[str, str], drift: Drift | None = None
) -> onnx.ModelProto:
    """`weights` may hold edits, as `Method.adapted_weights` names them."""
    vit, shape = ViTGraph(config, weights), config.input_shape
    values = {OUTPUT: vit.logits()}
    if drift is not None:
        values[DRIFT] = drift.score(ViTGraph(config, drift.source, beside=vit))
    named = [helper.make_node("Identity", [x], [name], name) for name, x in values.items()]
    nodes, read = _without_unused([*vit.nodes.values(), *named], list(values))
    pixels = helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["batch", *shape, 3])
    grid = config.grid if config.pooling == "none" else ()
    shapes: dict[str, Any] = {OUTPUT: ["batch", *grid, config.classes], DRIFT: [1]}
    outputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, shapes[x]) for x in values]
    constants = [constant for constant in vit.constants.values() if constant.name in read]
    model = helper.make_model(
        helper.make_graph(nodes, "vit", [pixels], outputs, constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="attent-jax",
    )
    helper.set_model_props(model, dict(metadata))
    return model
