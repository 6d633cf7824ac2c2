"""The token that a server asks for, once other machines can reach it."""

import base64
import hmac
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_REFUSAL = JSONResponse(
    {"error": "the token is missing or wrong: send the header `Authorization: Bearer TOKEN`"},
    401,
    {"WWW-Authenticate": 'Basic realm="Give the token as the password, with any name"'},
)


def _token_in(headers: Headers) -> bytes:
    """Programs send it as a bearer token, and a browser as the password that it has asked for."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials.strip().encode() if scheme.lower() == "bearer" else b""


class NeedsToken:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["path"] == "/health"
        is_known = hmac.compare_digest(_token_in(Headers(scope=scope)), self._token)
        await (self._app if is_open or is_known else _REFUSAL)(scope, receive, send)
