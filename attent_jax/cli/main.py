"""The `attent` command."""

import importlib
import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn

from attent_jax.cli.flags import Parser, add_flags, refuse_unknown
from attent_jax.commands.options import COMMANDS
from attent_jax.core.errors import InputError, explain, printable
from attent_jax.core.flags import group_at
from attent_jax.core.paths import remove_local_copies
from attent_jax.core.settings import HostSettings
from attent_jax.core.version import __version__

log = logging.getLogger(__name__)

_COMMANDS = {settings.__name__.lower(): settings for settings in COMMANDS}


def run() -> NoReturn:
    """Runs the program. After a failure it waits neither for queued steps nor for lost hosts."""
    if status := main():
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)
    sys.exit(0)


def main(arguments: Sequence[str] | None = None) -> int:
    _configure_messages()
    _handle_signals(_interrupt_once)
    try:
        _run_command(*parse(arguments))
    except InputError as error:
        return _fail(str(error), 2)
    except KeyboardInterrupt as interrupt:
        saved = f"{interrupt}: repeat the command to go on"
        saved = saved if interrupt.args else "nothing new was saved"
        return _fail(f"interrupted; {saved}", 130)
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        return _fail(message, 1)
    finally:
        remove_local_copies()
    return 0


def _run_command(name: str, settings: Any) -> None:
    # JAX is slow to import, and --help needs none.
    from attent_jax.engine.compile_cache import keep_compilations
    from attent_jax.engine.devices import unused_accelerator
    from attent_jax.engine.hosts import joined
    from attent_jax.engine.launch import forgotten_flag

    command = getattr(importlib.import_module(f"attent_jax.commands.{name}"), name)
    hosts = getattr(settings, "hosts", HostSettings())
    is_work = hasattr(settings, "hosts") and name != "doctor"  # which reports these itself
    if is_work and hosts.are_unsaid and (doubt := forgotten_flag()):
        raise InputError(doubt)
    with joined(hosts, name):
        keep_compilations(
            settings.out if is_work and not getattr(settings, "dry_run", False) else ""
        )
        if is_work and (doubt := unused_accelerator()):
            log.warning(doubt)
        command(settings)


def _handle_signals(handler: Any) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)


def _interrupt_once(*_: object) -> NoReturn:
    _handle_signals(lambda *_: None)  # a second signal would cut the saving short
    raise KeyboardInterrupt


@cache
def _parser() -> Parser:
    parser = Parser(prog="attent", description="Test-time adaptation for Vision Transformers.")
    parser.add_argument("--version", action="version", version=f"attent-jax {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, settings in _COMMANDS.items():
        summary = settings.__doc__
        add_flags(subparsers.add_parser(name, help=summary, description=summary), settings)
    return parser


def parse(arguments: Sequence[str] | None) -> tuple[str, Any]:
    values, unknown = _parser().parse_known_args(arguments)
    settings = _COMMANDS[values.command]
    refuse_unknown(unknown, values.command, settings)
    given = vars(values)
    made = settings.of(given) if hasattr(settings, "of") else group_at(given, settings)
    return values.command, made


def _fail(message: str, status: int) -> int:
    print(f"attent: error: {printable(message)}", file=sys.stderr, flush=True)
    return status


def _configure_messages() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("attent: warning: %(message)s"))
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:  # each cell of a grid has the same doubts
        before = len(said)
        record.msg, record.args = printable(record.getMessage()), ()
        said.add(record.getMessage())
        return len(said) > before

    handler.addFilter(is_new)
    ours = logging.getLogger("attent_jax")
    ours.handlers, ours.propagate = [handler], False
    # These narrate failures that we report in one line ourselves.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    warnings.filterwarnings("ignore", module="PIL")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
