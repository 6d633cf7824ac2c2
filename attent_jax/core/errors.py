"""The one error that users see."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(Exception):
    """Something the user gave cannot be used. The message names the cause and the fix."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest right one."""
    choices = list(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    guess = f"did you mean {nearest[0]!r}? Choose" if nearest else "choose"
    return InputError(f"unknown {kind} {name!r}: {guess} from {', '.join(choices)}")


@contextmanager
def reading(what: object, fix: str) -> Iterator[None]:
    """Blames the file for any failure inside the block.

    Parsers raise a different exception for each way in which a file can be broken.
    """
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:160] or type(error).__name__
        if isinstance(error, KeyError):
            cause = f"{cause} is missing"
        raise InputError(f"cannot read {what} ({cause}): {fix}") from error
