"""`attent serve`: an `Adapter` behind HTTP."""

import ipaddress
import logging
import os
import socket
import threading
from contextlib import suppress
from typing import Any

import uvicorn

from attent_jax.api.adapter import Adapter
from attent_jax.api.served import Served
from attent_jax.commands.options import Serve
from attent_jax.core.errors import InputError
from attent_jax.core.progress import say
from attent_jax.web.guard import LOOPBACK_NAMES
from attent_jax.web.server import server_app

log = logging.getLogger(__name__)

_SHORTEST_SAFE_TOKEN = 16
_MOST_CONNECTIONS = 512  # past this even /health gets a 503, and no file descriptors run out


def serve(settings: Serve) -> None:
    token = _token(settings)
    listener, host = _listening(settings, token)
    with listener, _adapter(settings) as adapter:
        is_warm, failures = threading.Event(), list[BaseException]()
        hosts = {*LOOPBACK_NAMES, host} if token is None else None
        app = server_app(served := Served(adapter), is_warm, hosts, token)
        # There is no access log, because a stream's name in an address may hold a password.
        options: Any = {"log_level": "error", "lifespan": "off", "ws": "none"}
        options |= {"timeout_graceful_shutdown": 5, "limit_concurrency": _MOST_CONNECTIONS}
        server = uvicorn.Server(uvicorn.Config(app, **options))
        address = f"http://{host}:{listener.getsockname()[1]}"

        def warm_up() -> None:
            try:
                adapter.warm_up()
            except BaseException as error:
                failures.append(error)
                server.should_exit = True
            else:
                is_warm.set()
                say(f"Ready. The page is at {address}/, and Ctrl-C saves and stops.")

        say(f"Warming up at {address}")
        threading.Thread(target=warm_up, daemon=True).start()
        with suppress(KeyboardInterrupt):  # which uvicorn raises again, once it has shut down
            server.run([listener])
        served.save_each()  # closing waits for the present step, and a kill may not
    if failures:
        raise failures[0]
    if not is_warm.is_set():
        raise KeyboardInterrupt  # so that the process does not wait for the compiler
    say(f"Stopped. The streams are saved in {settings.state}")


def _adapter(settings: Serve) -> Adapter:
    return Adapter(
        stats=settings.stats,
        background=True,
        max_streams=settings.max_streams,
        autosave=settings.state,
        questions=settings.questions,
        **settings.keywords,
    )


def _token(settings: Serve) -> str | None:
    token = os.environ.get("ATTENT_TOKEN") if settings.token is None else settings.token
    if token is not None and not (
        token.isascii() and token.isprintable() and token.split() == [token]
    ):
        raise InputError("a header cannot carry that token: give ASCII characters, and no spaces")
    if token is not None and len(token) < _SHORTEST_SAFE_TOKEN:
        log.warning("a token of under %d characters can be guessed", _SHORTEST_SAFE_TOKEN)
    return token


def _listening(settings: Serve, token: str | None) -> tuple[socket.socket, str]:
    """Takes the port before a model loads. Also returns the host as an address spells it."""
    try:
        address = ipaddress.ip_address(settings.host.replace("localhost", "127.0.0.1"))
    except ValueError:
        raise InputError(f"--host {settings.host} is no IP address: give one, or 0.0.0.0") from None
    if token is None and not address.is_loopback:
        raise InputError(
            f"other machines can reach --host {address}, so it needs a token: set ATTENT_TOKEN to "
            "a long random text"
        )
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    try:
        listener = socket.create_server((str(address), settings.port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(
            f"cannot listen on port {settings.port} of {address} ({cause}): give another --port"
        ) from None
    # Connections inherit this. Without it, each answer's body waits 40 ms behind its header.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener, f"[{address}]" if address.version == 6 else str(address)
