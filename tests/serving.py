"""A server in this process, on loopback, and a client for it."""

import http.client
import io
import json
import socket
import threading
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import uvicorn
from PIL import Image

from attent_jax.api.served import Served
from attent_jax.web.guard import LOOPBACK_NAMES
from attent_jax.web.server import server_app


def as_png(image):
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


class Response(NamedTuple):
    status: int
    body: bytes
    headers: Any

    @property
    def json(self):
        return json.loads(self.body)


class Client(NamedTuple):
    port: int

    def connection(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)

    def ask(self, path, body=None, **headers):
        """A request with a body is a POST. A dictionary is sent as JSON."""
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        with closing(self.connection()) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return Response(response.status, response.read(), response.headers)

    def predict(self, image, stream="default"):
        response = self.ask(f"/predict?stream={stream}", as_png(image))
        assert response.status == 200, response.body
        return response.json


@contextmanager
def serving(adapter, token=None, is_warm=True):
    warm = threading.Event()
    if is_warm:
        warm.set()
    app = server_app(Served(adapter), warm, None if token else LOOPBACK_NAMES, token)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield Client(listener.getsockname()[1])
        finally:
            server.should_exit = True
            thread.join()
