"""The routes of `attent serve`. What they do is in `api/served.py`."""

import threading
from collections.abc import Collection
from typing import Any, Literal

import msgspec
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    ProcessCollector,
    generate_latest,
)
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import FileResponse
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from attent_jax.api.served import Served, UnknownError
from attent_jax.api.service import DEFAULT_STREAM, TooManyStreamsError
from attent_jax.core.errors import InputError, RunError, explain, printable
from attent_jax.core.version import __version__
from attent_jax.web import kserve
from attent_jax.web.guard import Guard
from attent_jax.web.labelling import STATIC, as_json
from attent_jax.web.tokens import NeedsToken
from attent_jax.web.uploads import Admission, body_of, come_back_later, file_in

_MOST_LABEL_BYTES = 4096
_STATUS: dict[type[Exception], int] = {UnknownError: 404, TooManyStreamsError: 409, InputError: 400}
_STATUS |= {msgspec.DecodeError: 400, RequestValidationError: 400, ClientDisconnect: 400}
_STATUS |= dict.fromkeys((RunError, OSError, FloatingPointError), 500)


class _Label(msgspec.Struct):
    id: str
    label: str | int


class _FromThePage(msgspec.Struct):
    image: str
    label: str
    was: str
    is_new: bool = False


def server_app(
    served: Served, is_warm: threading.Event, hosts: Collection[str] | None, token: str | None
) -> ASGIApp:
    """`hosts` are the names that requests may use. With None any will do, given the `token`."""
    app, registry = FastAPI(openapi_url=None), CollectorRegistry()
    registry.register(served.collector())
    ProcessCollector(registry=registry)
    refusals = Counter("attent_refusals", "Requests that failed", ["status"], registry=registry)
    admission = Admission()

    async def check_warm() -> None:
        if not is_warm.is_set():
            raise come_back_later("the server is still warming up")

    async def admitted() -> Any:
        await check_warm()
        async with admission.place():
            yield

    async def refuse(_: Request, error: Exception) -> Response:
        response = _refusal(error)
        refusals.labels(response.status_code).inc()
        return response

    for kind in (HTTPException, *_STATUS):
        app.add_exception_handler(kind, refuse)  # type: ignore[arg-type]

    @app.get("/health")
    async def health() -> Response:
        return as_json({"ready": is_warm.is_set()}, 200 if is_warm.is_set() else 503)

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    work = [Depends(admitted, scope="function")]
    app.include_router(_answering(served), dependencies=work)
    app.include_router(_inferring(served), dependencies=work)
    app.include_router(_describing(Depends(check_warm), served.gives_masks))
    app.include_router(_page(served, work))
    app.mount("/static", StaticFiles(directory=STATIC))
    return Guard(app if token is None else NeedsToken(app, token), hosts)


def _refusal(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = as_json({"error": printable(error.detail)}, error.status_code)
        response.headers.update(error.headers or {})
        return response
    status = next(status for kind, status in _STATUS.items() if isinstance(error, kind))
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        return as_json({"error": f"{fault['loc'][-1]}: {fault['msg']}"}, status)
    return as_json({"error": explain(error) or str(error)}, status)


def _answering(served: Served) -> APIRouter:
    router = APIRouter()

    @router.post("/predict")
    async def predict(request: Request, stream: str = DEFAULT_STREAM) -> Response:
        [reply] = await run_in_threadpool(served.predict, stream, [await file_in(request)])
        left_out = ("logits",) if served.gives_masks else ("logits", "mask")
        return as_json({name: x for name, x in vars(reply).items() if name not in left_out})

    @router.post("/label")
    async def label(request: Request) -> Response:
        given = msgspec.json.decode(await body_of(request, _MOST_LABEL_BYTES), type=_Label)
        return as_json(await run_in_threadpool(served.label, given.id, given.label))

    return router


def _check_model(name: str, version: str = "1") -> None:
    if (name, version) != (kserve.MODEL, "1"):
        raise UnknownError(f"there is no such model: ask for {kserve.MODEL!r}, version 1")


async def _is_our_model(request: Request) -> None:
    _check_model(**request.path_params)


_MODEL_PATHS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")


def _inferring(served: Served) -> APIRouter:
    def respond(body: bytes, json_length: str | None, stream: str | None) -> Response:
        asked = kserve.read_inference(body, json_length, served.gives_masks)
        names = [name for name in (asked.stream, stream) if name is not None] or [DEFAULT_STREAM]
        if len(set(names)) > 1:
            raise InputError("the address and the parameters name different streams: keep one")
        replies = served.predict(names[0], asked.images, are_resized=asked.are_resized)
        columns = {name: [getattr(reply, name) for reply in replies] for name in kserve.OUTPUTS}
        text, tensors = kserve.write_response(asked, columns)
        if not tensors:
            return Response(text, media_type="application/json")
        headers = {kserve.JSON_LENGTH: str(len(text))}
        return Response(text + tensors, headers=headers, media_type="application/octet-stream")

    async def infer(request: Request, stream: str | None = None) -> Response:
        body, json_length = await body_of(request), request.headers.get(kserve.JSON_LENGTH)
        return await run_in_threadpool(respond, body, json_length, stream)

    router = APIRouter(dependencies=[Depends(_is_our_model)])
    for path in _MODEL_PATHS:
        router.post(f"{path}/infer")(infer)
    return router


def _describing(if_warm: Any, gives_masks: bool) -> APIRouter:
    """The rest of the Open Inference Protocol, whose answers never change."""
    router, ours = APIRouter(), Depends(_is_our_model)

    def add(path: str, contents: object, *checks: Any) -> None:
        async def describe() -> Response:
            return as_json(contents)

        router.get(path, dependencies=checks)(describe)

    add("/v2", {"name": "attent-jax", "version": __version__, "extensions": ["binary_tensor_data"]})
    add("/v2/health/live", {"live": True})
    add("/v2/health/ready", {"ready": True}, if_warm)
    for path in _MODEL_PATHS:
        add(path, kserve.model_metadata(gives_masks), ours)
        add(f"{path}/ready", {"name": kserve.MODEL, "ready": True}, ours, if_warm)
    return router


def _page(served: Served, work: list[Any]) -> APIRouter:
    router = APIRouter()

    @router.get("/")
    def page() -> Response:
        return FileResponse(STATIC / "streams.html")

    @router.get("/streams")
    def streams(like: str = "") -> Response:
        return as_json(served.overview(like))

    @router.post("/streams/{change}", dependencies=work)
    def change(change: Literal["freeze", "unfreeze", "reset", "remove"], stream: str) -> Response:
        served.change(stream, change)
        return as_json({})

    @router.get("/questions")
    def questions(stream: str, anew: bool = False) -> Response:
        return as_json(served.questions(stream, anew))

    @router.post("/questions", dependencies=work)
    async def answer(request: Request, stream: str) -> Response:
        given = msgspec.json.decode(await body_of(request, _MOST_LABEL_BYTES), type=_FromThePage)
        is_set = await run_in_threadpool(served.relabel, stream, *msgspec.structs.astuple(given))
        return as_json(await run_in_threadpool(served.questions, stream), 200 if is_set else 409)

    @router.get("/pictures/{digest}")
    def picture(digest: str, stream: str) -> Response:
        return Response(served.picture(stream, digest), media_type="image/png")

    return router
