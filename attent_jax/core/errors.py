"""The errors that users see."""

import difflib
import errno
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# Control characters, and those that turn the direction of the text after them.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Spells out what a terminal would obey and not show, as a file's name may hold it."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


class _OneLine(Exception):  # noqa: N818
    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(_OneLine):
    """Something the user gave cannot be used. The message names the cause and the fix."""


class DoubtError(InputError):
    """The input has two readings. The message names the flag that settles which is meant.

    `settled_by` has the settings that give the likelier reading, by their names.
    """

    def __init__(self, message: str, **settled_by: object) -> None:
        super().__init__(message)
        self.settled_by = settled_by


class RunError(_OneLine):
    """The input was good, and the work still could not be finished. The message says why."""


class BucketError(RunError):
    """A bucket did not answer. It says nothing of the file that was asked for."""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def is_full_disk(error: BaseException) -> bool:
    """Goes by the system's words, because Orbax raises no OSError, and says RESOURCE_EXHAUSTED."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))


def explain(error: BaseException) -> str | None:
    """Returns one line for a failure that is no bug of the project's, and otherwise None."""
    if isinstance(error, InputError | RunError):
        return str(error)
    if is_full_disk(error):
        return "the disk is full: free some space, and repeat the command"
    if isinstance(error, OSError):
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        return f"{cause}; check the path, its permissions and the free space"
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
        return "out of memory: free some, or give --memory low or a smaller batch"
    return None


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Returns the error for a name that is not among `known`, with the nearest right one."""
    choices = list(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    guess = f"did you mean {nearest[0]!r}? Choose" if nearest else "choose"
    return InputError(f"unknown {kind} {name!r}: {guess} from {', '.join(choices)}")


def unreadable(what: object, cause: str, fix: str) -> InputError:
    return InputError(f"cannot read {what} ({cause}): {fix}")


@contextmanager
def reading(what: object, fix: str) -> Iterator[None]:
    """Blames the file for any failure of a library's parser, each of which has its own exceptions.

    Keep it around that call alone, or it would blame the file for the project's bugs too.
    """
    try:
        yield
    except (InputError, BucketError, MemoryError):
        raise
    except Exception as error:
        raise unreadable(what, first_line(error)[:160], fix) from error
