"""`attent serve`, over real connections."""

import base64
import json
import re
import signal
import socket
import struct
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from attent_jax import Adapter
from attent_jax.web import uploads
from tests.processes import Started
from tests.serving import Client, as_png, serving
from tests.world import dimmed, plain_outputs, scenes

IMAGES, KITES = scenes(16), dimmed(scenes(5))
PNG, INFER = as_png(IMAGES[0]), "/v2/models/attent/infer"


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def shared(world):
    settings = {"method": "source", "batch_size": 16, "max_streams": 2, "questions": 16}
    adapter = Adapter(world.model, stats=world.stats, background=True, **settings)
    with adapter, serving(adapter) as client:
        yield adapter, client, plain_outputs(world.model, IMAGES).logits


@pytest.fixture
def client(shared):
    adapter, client, _ = shared
    yield client
    adapter.reset()
    for name in adapter.status.keys() - {"default"}:
        adapter.stream(name).remove()


@pytest.fixture
def logits(shared):
    return shared[2]


def form(*parts):
    lines = [b"--x\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n" % part for part in parts]
    return b"".join(lines) + b"--x--\r\n"


FORM, FILE = {"content_type": "multipart/form-data; boundary=x"}, b'name="f"; filename="a"'


def test_a_file_gets_the_models_answer_raw_or_in_a_form(client, logits):
    for response in (
        client.ask("/predict", PNG),
        client.ask("/predict", form((FILE, PNG)), **FORM),
    ):
        assert list(answer := response.json) == "id name index confidence drift adapting".split()
        assert answer["index"] == logits[0].argmax() and answer["drift"] is None
        assert answer["confidence"] == pytest.approx(softmax(logits[0]).max(), abs=1e-4)
    for image in dimmed(IMAGES):
        client.predict(image, "rtsp://me:hunter2@gate")
    until(lambda: client.ask("/streams?like=gate").json["streams"][0]["steps"])
    assert client.predict(IMAGES[0], "rtsp://me:hunter2@gate")["drift"] > 1
    shown = client.ask("/metrics").body + client.ask("/streams").body
    assert re.search(rb'attent_images_answered_total\{stream="gate #\w+"\} 17', shown)
    assert b"hunter2" not in shown


def teach_kites(client):
    for answer in [client.predict(image, "a") for image in KITES[:4]]:
        taught = client.ask("/label", {"id": answer["id"], "label": "new: kite"})
    return answer, taught


def test_a_label_teaches_the_answers_own_stream(client):
    answer, taught = teach_kites(client)
    assert (taught.json["stream"], taught.json["labels"]) == ("a", 4)
    assert client.predict(KITES[4], "a")["name"] == "kite"
    assert client.predict(KITES[4], "b")["name"] != "kite"
    assert client.ask("/label", {"id": answer["id"], "label": 99}).status == 400
    assert client.ask("/streams/remove?stream=a", b"").status == 200
    assert client.ask("/label", {"id": answer["id"], "label": 1}).status == 404


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "said"),
    [
        ("/predict?stream=a", b"no image", {}, 400, "not one of JPEG"),
        ("/predict?stream=a", PNG[:200], {}, 400, "truncated"),
        ("/predict", b"", {}, 400, "empty"),
        ("/predict?stream=", PNG, {}, 400, "cannot name a stream"),
        ("/predict", form((FILE, PNG), (FILE, PNG)), FORM, 400, "one image file"),
        ("/predict", form((FILE, PNG), (b'name="stream"', b"a")), FORM, 400, "?stream=NAME"),
        ("/predict", b"--y", FORM, 400, "form"),
        ("/predict", b"", {"content_length": str(2**40)}, 413, "16,777,216 bytes"),
        ("/predict", [bytes(2**20)] * 17, {}, 413, "16,777,216 bytes"),
        ("/predict", PNG, {"origin": "https://site.example"}, 403, "other sites"),
        ("/streams", None, {"host": "site.example"}, 403, "its own address"),
        ("/label", b"{", {}, 400, "truncated"),
        ("/label", {"id": "x"}, {}, 400, "label"),
        ("/label", {"id": "x", "label": 1}, {}, 404, "send the image again"),
        ("/streams/reset?stream=a", b"", {}, 404, "no such stream"),
        ("/streams/reset", b"", {}, 400, "stream"),
        ("/questions?stream=a", None, {}, 404, "no such stream"),
        ("/v2/models/other/infer", b"{}", {}, 404, "'attent'"),
        (INFER, {"inputs": []}, {}, 400, "inputs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_its_cause_and_changes_nothing(
    client, path, body, headers, status, said
):
    response = client.ask(path, body, **headers)
    assert response.status == status and said in response.json["error"]
    assert client.ask("/streams").json["total"] == 0


def test_one_stream_too_many_is_refused_until_one_is_removed(client):
    for name in "ab":
        client.predict(IMAGES[0], name)
    response = client.ask("/predict?stream=c", PNG)
    assert response.status == 409 and "2 named streams" in response.json["error"]
    client.ask("/streams/remove?stream=a", b"")
    client.predict(IMAGES[0], "c")


def test_overload_gets_503_and_silent_clients_lose_their_places(client, monkeypatch):
    monkeypatch.setattr(uploads, "_SECONDS_TO_ARRIVE", 2)
    with ExitStack() as stack:
        silent = [stack.enter_context(closing(client.connection())) for _ in range(32)]
        for connection in silent:
            connection.request("POST", "/predict", b"", {"content-length": "9"})
        assert client.ask("/health").status == 200
        until(lambda: client.ask("/label", b"").status == 503)
        assert client.ask("/predict", PNG).headers["retry-after"] == "1"
        assert 408 in {connection.getresponse().status for connection in silent}
    client.predict(IMAGES[0])


def test_a_token_is_needed_for_all_but_health_which_waits_for_warming_up(shared):
    basic = "Basic " + base64.b64encode(b"anyone:s3cret").decode()
    with serving(shared[0], token="s3cret", is_warm=False) as client:
        assert client.ask("/health").status == 503
        for path in ("/", "/metrics", "/v2/health/live", "/static/streams.js"):
            assert client.ask(path).status == 401
            assert client.ask(path, authorization="Bearer s3cre").status == 401
            assert client.ask(path, authorization="Bearer s3cret", host="any.example").status == 200
        assert client.ask("/", authorization=basic).status == 200
        assert "warming up" in client.ask("/predict", PNG, authorization=basic).json["error"]
        assert client.ask("/v2/health/ready", authorization=basic).status == 503


def tensor(datatype, shape, name="image", **rest):
    return {"inputs": [{"name": name, "datatype": datatype, "shape": shape, **rest}]}


def test_the_inference_protocol_in_json(client, logits):
    assert client.ask("/v2/models/attent/versions/1").json["inputs"][0]["datatype"] == "BYTES"
    files = [base64.b64encode(as_png(image)).decode() for image in IMAGES[:3]]
    for request in (
        tensor("BYTES", [3], data=files),
        tensor("UINT8", [3, 16, 16, 3], "pixels", data=IMAGES[:3].tolist()),
    ):
        answer = client.ask(INFER, request | {"id": "7", "parameters": {"stream": "a"}}).json
        outputs = {each["name"]: each for each in answer["outputs"]}
        assert answer["id"] == "7" and outputs["logits"]["shape"] == [3, 24]
        np.testing.assert_allclose(outputs["logits"]["data"], logits[:3].ravel(), atol=1e-3)
    assert client.ask("/label", {"id": outputs["id"]["data"][0], "label": 0}).json["stream"] == "a"
    for bad in (
        tensor("FP32", [1, 16, 16, 3], data=[0.5] * 768),
        tensor("UINT8", [1, 16, 16, 3], data=[0.5] * 768),
        tensor("UINT8", [1, 16, 16, 3], data=[256] * 768),
        tensor("UINT8", [1, 8, 8, 3], "pixels", data=[0] * 192),
        tensor("UINT8", [1, 16, 16, 3], data=["x" * 10**6, *[""] * 10**6]),
        tensor("BYTES", [2], data=files),
        tensor("BYTES", [33], data=files[:1] * 33),
        tensor("BYTES", [3], data=files) | {"outputs": [{"name": "other"}]},
    ):
        assert client.ask(INFER, bad).status == 400


def test_the_inference_protocol_with_binary_tensors(client, logits):
    data = b"".join(struct.pack("<I", len(file)) + file for file in map(as_png, IMAGES[:2]))
    wanted = [{"name": name, "parameters": {"binary_data": True}} for name in ("index", "drift")]
    request = tensor("BYTES", [2], parameters={"binary_data_size": len(data)}) | {"outputs": wanted}
    text = json.dumps(request).encode()
    header = {"inference_header_content_length": str(len(text))}
    response = client.ask(INFER, text + data, **header)
    tensors = response.body[int(response.headers["inference-header-content-length"]) :]
    first, second, *drifts = struct.unpack("<qqff", tensors)
    assert [first, second] == logits[:2].argmax(axis=1).tolist() and np.isnan(drifts).all()
    assert client.ask(INFER, text + data[:-1], **header).status == 400


def test_mistakes_are_refused_before_a_model_loads(attent, tmp_path, monkeypatch):
    monkeypatch.delenv("ATTENT_TOKEN", raising=False)
    serve = ("serve", "--model", tmp_path / "none", "--state", tmp_path / "state")
    assert "needs a token" in attent.refuses(*serve, "--host", "0.0.0.0")
    assert "no IP address" in attent.refuses(*serve, "--host", "gate.example")
    assert "no spaces" in attent.refuses(*serve, "--token", "")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in attent.refuses(*serve, "--port", taken.getsockname()[1])
    assert "does not exist" in attent.refuses(*serve, "--port", 0)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_kill_loses_no_label_and_sigterm_saves(world, tmp_path):
    def start(name):
        words = ("serve", "--model", world.model, "--stats", world.stats, "--method", "source")
        server = Started((*words, "--state", tmp_path / "state", "--port", 0), tmp_path / name)
        said = Path(f"{tmp_path / name}.out")
        assert server.until(
            lambda: time.sleep(0.05) or (said.exists() and "Ready" in server.stdout)
        )
        return server, Client(int(re.search(r":(\d+)", server.stdout)[1]))

    server, client = start("first")
    assert teach_kites(client)[1].status == 200
    server.process.kill()
    assert server.status() == -signal.SIGKILL

    server, client = start("second")
    assert client.predict(KITES[4], "a")["name"] == "kite"
    server.process.terminate()
    assert server.status() == 0 and "saved" in server.stdout and not server.stderr
    with Adapter(world.model, stats=world.stats, method="source", autosave=tmp_path / "state") as x:
        assert x.status["a"].answered == 5
