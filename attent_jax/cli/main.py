"""The `attent` command."""

import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from attent_jax import __version__
from attent_jax.cli.flags import Parser, add_flags, refuse_unknown, to_settings
from attent_jax.core.errors import InputError
from attent_jax.experiments.adapt import Adapt, adapt
from attent_jax.experiments.collect import Collect, collect
from attent_jax.experiments.corrupt import Corrupt, corrupt
from attent_jax.experiments.demo import Demo, demo
from attent_jax.experiments.inspect import Inspect, inspect
from attent_jax.experiments.methods import Methods, methods
from attent_jax.experiments.prepare import Prepare, prepare

COMMANDS: dict[str, tuple[Any, Callable[[Any], None]]] = {
    "demo": (Demo, demo),
    "adapt": (Adapt, adapt),
    "collect": (Collect, collect),
    "methods": (Methods, methods),
    "inspect": (Inspect, inspect),
    "prepare": (Prepare, prepare),
    "corrupt": (Corrupt, corrupt),
}


def main(arguments: Sequence[str] | None = None) -> int:
    _configure_messages()
    signal.signal(
        signal.SIGTERM, signal.default_int_handler
    )  # so that unfinished files are removed
    try:
        settings, command = parse(arguments)
        _cache_compilations()
        command(settings)
    except InputError as error:
        return _fail(str(error), 2)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        return _fail(f"{cause}; check the path, its permissions and the free space", 1)
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return _fail("out of memory: free some, or give `adapt` --memory low or a smaller batch", 1)
    except KeyboardInterrupt:
        return _fail("interrupted; nothing was saved", 130)
    return 0


def parse(arguments: Sequence[str] | None) -> tuple[Any, Callable[[Any], None]]:
    parser = Parser(prog="attent", description="Test-time adaptation for Vision Transformers.")
    parser.add_argument("--version", action="version", version=f"attent-jax {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (settings, _) in COMMANDS.items():
        summary = settings.__doc__
        add_flags(subparsers.add_parser(name, help=summary, description=summary), settings)
    values, unknown = parser.parse_known_args(arguments)
    settings, command = COMMANDS[values.command]
    refuse_unknown(unknown, values.command, settings)
    return to_settings(values, settings), command


def _fail(message: str, status: int) -> int:
    print(f"attent: error: {' '.join(message.splitlines())}", file=sys.stderr)
    return status


def _configure_messages() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("attent: warning: %(message)s"))
    ours = logging.getLogger("attent_jax")
    ours.handlers, ours.propagate = [handler], False
    # These narrate failures that we report in one line ourselves.
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    warnings.filterwarnings("ignore", module="PIL")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def _cache_compilations() -> None:
    """JAX's own variables move the cache or turn it off."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(home / "attent-jax" / "compiled"))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
