"""Reading requests in bounded memory, and refusing those that would only wait."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

MOST_BYTES = 2**24  # of an upload
MOST_WAITING = 32  # requests, each of which may hold that much

_SECONDS_TO_ARRIVE = 30


def come_back_later(cause: str) -> HTTPException:
    return HTTPException(503, f"{cause}: send the request again", {"Retry-After": "1"})


class Admission:
    """Counts the requests that are being read or answered. Only the event loop's thread uses it."""

    def __init__(self) -> None:
        self._waiting = 0

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        if self._waiting >= MOST_WAITING:
            raise come_back_later(f"the server is overloaded, with {MOST_WAITING} requests waiting")
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1


async def body_of(request: Request, most: int = MOST_BYTES) -> bytes:
    """Stops reading as soon as the body is known to be too long."""
    too_long = HTTPException(413, f"the body is over the limit of {most:,} bytes: send less")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_long
    if request.headers.get("content-encoding", "identity") != "identity":
        raise HTTPException(415, "the body is compressed: send it as it is")
    body = bytearray()
    try:
        async with asyncio.timeout(_SECONDS_TO_ARRIVE):  # or a silent client would keep its place
            async for part in request.stream():
                body += part
                if len(body) > most:
                    raise too_long
    except TimeoutError:
        raise HTTPException(408, f"the body took over {_SECONDS_TO_ARRIVE} s to arrive") from None
    return bytes(body)


async def file_in(request: Request) -> bytes:
    """Returns the body, or the one file of a form."""
    body = await body_of(request)
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        body = await _only_file_of_form(request.headers, body)
    if not body:
        raise HTTPException(400, "the body is empty: send an image file, raw or in a form")
    return body


async def _only_file_of_form(headers: Headers, body: bytes) -> bytes:
    async def whole() -> AsyncGenerator[bytes, None]:
        yield body

    parser = MultiPartParser(headers, whole(), max_files=1, max_fields=16)
    parser.spool_max_size = MOST_BYTES  # so that no image reaches a temporary folder
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"cannot read the form ({error}): send one image file") from None
    if "stream" in form:  # its images would join another stream unnoticed
        raise HTTPException(400, "the form has a field `stream`: give /predict?stream=NAME instead")
    for _, file in form.multi_items():
        if not isinstance(file, str):
            return await file.read()
    raise HTTPException(400, "the form has no file: attach one, as `curl -F file=@photo.jpg` does")
