"""Listings that are remembered while a command looks at its inputs, and shared between hosts."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Literal

from attent_jax.core.buckets import client
from attent_jax.core.buckets.client import Listing

Kind = Literal["file", "folder", "missing"]
Known = dict[str, Listing | Kind]  # by URL

_MANY_FOLDERS = 32  # so many are classes, all of which will be asked for
_LARGE_FOLDER = 200  # such folders are listed sooner side by side than in pages one after another

# Returns the result of a function that only one host runs. Joining other hosts replaces it.
once: Callable[[str, Callable[[], Any]], Any] = lambda key, compute: compute()  # noqa: E731

_known: Known = {}
_users, _lock = 0, threading.Lock()


@contextmanager
def remembered() -> Iterator[None]:
    """Within this, each folder is listed once, and so what is written meanwhile is not seen."""
    global _users
    with _lock:
        _users += 1
    try:
        yield
    finally:
        with _lock:
            if not (_users := _users - 1):
                _known.clear()


def _asked(url: str) -> Listing | Kind:
    try:
        listing = client.list_folder(url)
    except FileNotFoundError:
        return "missing"
    return "file" if listing is None else listing


def _explored(url: str) -> Known:
    found = _asked(url)
    inside = [] if isinstance(found, str) else [f"{url}/{x}" for x in found if found[x]]
    if len(inside) <= _MANY_FOLDERS:
        return {url: found}
    if len(_asked(inside[0])) < _LARGE_FOLDER:
        return {**client.list_tree(url), url: found}
    with ThreadPoolExecutor(client.REQUESTS_AT_ONCE) as pool:
        return {url: found, **dict(zip(inside, pool.map(_asked, inside), strict=True))}


def _kind_from_above(url: str) -> Kind | None:
    folder, _, name = url.rpartition("/")
    if folder == "gs:/":
        return None
    above = _known.get(folder)
    if isinstance(above, dict):
        return "missing" if name not in above else "folder" if above[name] else "file"
    return "missing" if above or _kind_from_above(folder) in ("missing", "file") else None


def look_at(url: str) -> Listing | Kind:
    """Returns a folder's listing, or else what is there."""
    if not _users:
        return _asked(url)
    if (kind := _kind_from_above(url)) in ("missing", "file"):
        return kind
    if url not in _known:
        _known.update(once(url, lambda: _explored(url)))
    return _known[url]


def kind_of(url: str) -> Kind:
    if _users:
        found = _kind_from_above(url) or look_at(url)
        return found if isinstance(found, str) else "folder"
    try:
        info = client.request(url, lambda files: files.info(url))
    except FileNotFoundError:
        # The Object Admin role may list a bucket and not ask about it, so an empty one seems gone.
        is_bucket = "/" not in url.removeprefix("gs://")
        return "folder" if is_bucket and _asked(url) != "missing" else "missing"
    return "folder" if info["type"] == "directory" else "file"
