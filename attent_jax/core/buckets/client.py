"""Requests to a bucket. A missing object is a `FileNotFoundError`, and all else a `BucketError`."""

import logging
import os
from collections.abc import Callable
from functools import cache
from typing import Any

from attent_jax.core.errors import BucketError, first_line

REQUESTS_AT_ONCE = 96  # a bucket answers slowly, but to many. The client has 100 connections.

Listing = dict[str, bool]  # whether each name in a folder is a folder


@cache
def _file_system(_process: int) -> Any:
    import fsspec

    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # it narrates what we report in a line
    # Its cache of listings would hide what other hosts write.
    return fsspec.filesystem("gcs", use_listings_cache=False)


def request(url: str, call: Callable[[Any], Any]) -> Any:
    """Returns what `call` makes of the file system, which tries six times over half a minute."""
    try:
        return call(_file_system(os.getpid()))
    except FileNotFoundError:
        raise FileNotFoundError(2, "No such object", url) from None
    except ImportError:
        raise BucketError(f"{url} needs gcsfs: pip install gcsfs") from None
    except Exception as error:  # gcsfs, aiohttp and google-auth each have their own
        if str(error).startswith("Forbidden") or getattr(error, "code", None) == 401:
            raise BucketError(
                f"no access to {url}: check your credentials and its permissions"
            ) from error
        raise BucketError(
            f"the bucket does not answer for {url} ({first_line(error)[:100]}): repeat the "
            "command later, and it goes on from its last checkpoint"
        ) from error


def read_range(url: str, start: int, size: int) -> bytes:
    """Returns fewer bytes at the object's end."""

    def call(files: Any) -> bytes:
        try:
            return files.cat_file(url, start, start + size)
        except Exception as error:
            if getattr(error, "code", None) == 416:  # it starts past the end
                return b""
            raise

    return request(url, call) if size else b""


def list_folder(url: str) -> Listing | None:
    """Returns None for a file. The empty objects that some tools mark folders with never show."""
    own, found = url.removeprefix("gs://").rstrip("/"), Listing()
    entries = request(url, lambda files: files.ls(url, detail=True))
    if [(entry["name"], entry["type"]) for entry in entries] == [(own, "file")]:
        return None
    for entry in entries:
        if name := entry["name"].removeprefix(own).strip("/"):
            found[name] = (
                found.get(name) or entry["type"] == "directory" or entry["name"][-1] == "/"
            )
    return _without_markers(found)


def list_tree(url: str) -> dict[str, Listing]:
    """Lists all the folders under one, by their URLs, in a request for each 1,000 objects."""
    own, tree = url.removeprefix("gs://").rstrip("/"), dict[str, Listing]()
    for name in request(url, lambda files: files.find(url)):
        *folders, file = name.removeprefix(f"{own}/").split("/")
        folder = f"gs://{own}"
        for part in filter(None, folders):
            tree.setdefault(folder, {})[part] = True
            folder += f"/{part}"
        listing = tree.setdefault(folder, {})
        if file:
            listing.setdefault(file, False)
    return {folder: _without_markers(listing) for folder, listing in tree.items()}


def _without_markers(listing: Listing) -> Listing:
    """Leaves out Hadoop's markers. Those that end in a slash are read as their folders."""
    return {name: x for name, x in sorted(listing.items()) if not name.endswith("_$folder$")}
