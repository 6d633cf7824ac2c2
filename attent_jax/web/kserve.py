"""The messages of KServe's Open Inference Protocol, with Triton's extension for binary tensors.

Under that extension a message is JSON, whose length a header gives, and then the tensors' bytes.
"""

import base64
import json
import math
import struct
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from attent_jax.core.errors import InputError

MODEL = "attent"  # as in a repository that is exported for Triton
JSON_LENGTH = "inference-header-content-length"
MOST_IMAGES = 32  # in a request

# Each has a row for each image.
OUTPUTS = dict.fromkeys(["id", "name"], "BYTES") | {"index": "INT64", "confidence": "FP32"}
OUTPUTS |= {"drift": "FP32", "adapting": "BOOL", "logits": "FP32", "mask": "BYTES"}
_NUMPY_TYPES = {"INT64": "<i8", "FP32": "<f4", "BOOL": "?"}
_LENGTH = struct.Struct("<I")  # before each element of a tensor of BYTES

Parameters = dict[str, bool | int | float | str]


class _Input(msgspec.Struct):
    name: str
    shape: Annotated[list[Annotated[int, msgspec.Meta(ge=1)]], msgspec.Meta(min_length=1)]
    datatype: str
    parameters: Parameters | None = None
    data: list[Any] | None = None


class _Output(msgspec.Struct):
    name: str
    parameters: Parameters | None = None


class _Request(msgspec.Struct):
    inputs: Annotated[list[_Input], msgspec.Meta(min_length=1, max_length=1)]
    id: str | None = None
    parameters: Parameters | None = None
    outputs: list[_Output] | None = None


class Inference(NamedTuple):
    id: str | None
    stream: str | None
    images: Sequence[bytes] | np.ndarray
    are_resized: bool  # whether they are an exported graph's input, and so need no preprocessing
    as_binary: dict[str, bool]  # for each output that is wanted


def _outputs(gives_masks: bool) -> list[str]:
    return [name for name in OUTPUTS if name != ("logits" if gives_masks else "mask")]


def model_metadata(gives_masks: bool = False) -> dict[str, Any]:
    """The number of logits is open, because a stream can be taught new classes."""
    outputs = [
        {"name": name, "datatype": OUTPUTS[name], "shape": [-1, -1] if name == "logits" else [-1]}
        for name in _outputs(gives_masks)
    ]
    inputs = [{"name": "image", "datatype": "BYTES", "shape": [-1]}]
    described = {"name": MODEL, "versions": ["1"], "platform": "attent-jax"}
    return described | {"inputs": inputs, "outputs": outputs}


def read_inference(body: bytes, json_length: str | None, gives_masks: bool = False) -> Inference:
    try:
        end = len(body) if json_length is None else int(json_length)
        request = msgspec.json.decode(body[:end], type=_Request)
        images = _images(request.inputs[0], body[end:])
    except (ValueError, TypeError, RecursionError, struct.error) as error:
        raise InputError(f"cannot read the request ({error}): see the model's metadata") from None
    parameters = request.parameters or {}
    usual, as_binary = bool(parameters.get("binary_data_output")), {}
    known = _outputs(gives_masks)
    for output in request.outputs or map(_Output, known):
        if output.name not in known:
            raise InputError(f"there is no output {output.name[:80]!r}: ask for {', '.join(known)}")
        if unknown := (output.parameters or {}).keys() - {"binary_data"}:
            raise InputError(f"the parameter {min(unknown)[:80]!r} is not supported: leave it out")
        as_binary[output.name] = bool((output.parameters or {}).get("binary_data", usual))
    stream = str(parameters["stream"]) if "stream" in parameters else None
    return Inference(request.id, stream, images, request.inputs[0].name == "pixels", as_binary)


def _images(tensor: _Input, binary: bytes) -> Sequence[bytes] | np.ndarray:
    are_files = tensor.datatype == "BYTES" and tensor.name != "pixels"
    are_arrays = tensor.datatype == "UINT8" and len(tensor.shape) == 4 and tensor.shape[3] == 3
    if not (are_files or are_arrays):
        raise InputError(
            "the input holds no images: send files as BYTES, or RGB as UINT8 of the shape (images, "
            "height, width, 3)"
        )
    if (count := math.prod(tensor.shape) if are_files else tensor.shape[0]) > MOST_IMAGES:
        raise InputError(f"the request has {count} images: send up to {MOST_IMAGES} at a time")
    if tensor.data is None and (tensor.parameters or {}).get("binary_data_size") != len(binary):
        raise ValueError("its input has no data, or not the binary_data_size that it states")
    if are_files:
        return _files(tensor.data, binary, count)
    if tensor.data is not None:
        # NumPy would round floats, and would widen every element to the longest text among them.
        binary = bytes(np.array(tensor.data, object).ravel().tolist())
    return np.frombuffer(binary, np.uint8).reshape(tensor.shape)


def _files(texts: list[Any] | None, binary: bytes, count: int) -> list[bytes]:
    """JSON cannot hold a file's bytes, so there they are in base64."""
    if texts is not None:
        elements = np.array(texts, object).reshape(count).tolist()
        return [base64.b64decode(text) for text in elements]
    files, end = [], 0
    for _ in range(count):
        start = end + _LENGTH.size
        files.append(binary[start : (end := start + _LENGTH.unpack_from(binary, end)[0])])
    if end != len(binary):
        raise ValueError("its binary data does not match its shape")
    return files


def write_response(asked: Inference, columns: Mapping[str, Sequence[Any]]) -> tuple[bytes, bytes]:
    """Returns the JSON, and the binary tensors that follow it. An unknown drift is None or NaN."""
    outputs, tensors = [], []
    for name, is_binary in asked.as_binary.items():
        values = np.array(columns[name], object)
        output: dict[str, Any] = {"name": name, "datatype": OUTPUTS[name], "shape": values.shape}
        if is_binary:
            tensors.append(_as_bytes(values, OUTPUTS[name]))
            output["parameters"] = {"binary_data_size": len(tensors[-1])}
        else:
            output["data"] = values.ravel().tolist()
        outputs.append(output)
    response = {"model_name": MODEL, "model_version": "1", "outputs": outputs}
    response |= {} if asked.id is None else {"id": asked.id}
    return json.dumps(response).encode(), b"".join(tensors)


def _as_bytes(values: np.ndarray, datatype: str) -> bytes:
    if datatype != "BYTES":
        return values.astype(_NUMPY_TYPES[datatype]).tobytes()
    texts = [text.encode(errors="backslashreplace") for text in values]
    return b"".join(_LENGTH.pack(len(text)) + text for text in texts)
