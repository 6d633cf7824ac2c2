"""A model repository for NVIDIA's Triton Inference Server, around an ONNX file."""

import json
from collections.abc import Mapping
from pathlib import Path

import onnx

MODEL = "attent"
ONNX_FILE = f"{MODEL}/1/model.onnx"

_TYPES: dict[int, str] = {onnx.TensorProto.UINT8: "TYPE_UINT8", onnx.TensorProto.FLOAT: "TYPE_FP32"}
_START = f"""name: "{MODEL}"
platform: "onnxruntime_onnx"
# Each request is a batch of its own, because a drift score is of one caller's images.
max_batch_size: 0
"""


def _tensor(role: str, value: onnx.ValueInfoProto) -> str:
    kind = value.type.tensor_type
    dims = [axis.dim_value or -1 for axis in kind.shape.dim]
    return f'{role} {{ name: "{value.name}" data_type: {_TYPES[kind.elem_type]} dims: {dims} }}\n'


def write_repository(model: onnx.ModelProto, metadata: Mapping[str, str], folder: Path) -> None:
    """`metadata` has JSON in ASCII. It goes into the config, where Triton's clients can read it."""
    lines = [_tensor("input", value) for value in model.graph.input]
    lines += [_tensor("output", value) for value in model.graph.output]
    # For printable ASCII, a string of JSON is also one of protobuf's text format.
    lines += [
        f'parameters {{ key: "{name}" value {{ string_value: {json.dumps(text)} }} }}\n'
        for name, text in metadata.items()
    ]
    (folder / ONNX_FILE).parent.mkdir(parents=True)
    (folder / ONNX_FILE).write_bytes(model.SerializeToString())
    (folder / MODEL / "config.pbtxt").write_text(_START + "".join(lines), "ascii")
