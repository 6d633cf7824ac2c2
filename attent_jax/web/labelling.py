"""The server of the labelling page. It binds to loopback, and its address holds a secret."""

import json
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from attent_jax.core.errors import InputError, RunError, explain
from attent_jax.web.guard import Guard

STATIC = Path(__file__).parent / "static"

_MOST_BYTES = 4096  # of a request that gives a label


class GivenLabel(msgspec.Struct):
    image: int
    label: str
    was: str  # what the page took the label to be, so that it never replaces one it has not seen
    is_new: bool = False  # whether the user asked for a new class


class Task(Protocol):
    """The images to label. `static/labelling.js` describes the state."""

    def state(self) -> dict[str, Any]: ...

    def picture(self, kind: str, number: int) -> bytes | None:
        """Returns a JPEG file. The kinds are "image", "small" and "example"."""

    def set(self, given: GivenLabel) -> bool:
        """Returns once the label is on the disk, or False if another page has changed it."""


def labelling_app(task: Task, token: str, finish: Callable[[], None]) -> Guard:
    def state(_: Request) -> Response:
        return as_json(task.state())

    def picture(request: Request) -> Response:
        file = task.picture(**request.path_params)
        return (
            Response(status_code=404) if file is None else Response(file, 200, None, "image/jpeg")
        )

    async def label(request: Request) -> Response:
        body = b""
        async for part in request.stream():
            if len(body := body + part) > _MOST_BYTES:
                return as_json({"error": "that label is too long"}, 413)
        is_set = await run_in_threadpool(task.set, msgspec.json.decode(body, type=GivenLabel))
        return as_json(await run_in_threadpool(task.state), 200 if is_set else 409)

    def done(_: Request) -> Response:
        finish()
        return as_json({})

    def refuse(_: Request, error: Exception) -> Response:
        return as_json({"error": explain(error) or str(error)}, 400)

    routes = [
        Route("/", lambda _: FileResponse(STATIC / "label.html")),
        Route("/state", state),
        Route("/pictures/{kind}/{number:int}", picture),
        Route("/label", label, methods=["POST"]),
        Route("/finish", done, methods=["POST"]),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
    handlers: Any = dict.fromkeys((InputError, RunError, OSError, msgspec.DecodeError), refuse)
    return Guard(Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=handlers))


def as_json(contents: object, status: int = 200) -> Response:
    """A file's name may hold bytes that are no UTF-8, which only JSON's escapes can carry."""
    return Response(json.dumps(contents), status, media_type="application/json")


def listening(port: int) -> socket.socket:
    """Takes the port before any work starts. With 0, the system chooses a free one."""
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"--port {port} cannot be used ({error.strerror}): leave it out") from None


def serve_page(task: Task, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """Serves until the user presses Finish or Ctrl-C. Only who has the address gets in."""
    token = secrets.token_urlsafe(24)

    def finish() -> None:
        server.should_exit = True

    app = labelling_app(task, token, finish)
    options: Any = {"log_level": "error", "lifespan": "off", "timeout_graceful_shutdown": 2}
    server = uvicorn.Server(uvicorn.Config(app, **options))
    with suppress(KeyboardInterrupt):  # every label is saved already
        announce(f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/")
        server.run([listener])
