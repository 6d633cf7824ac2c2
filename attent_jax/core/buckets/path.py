"""A gs:// path.

etils joins and splits it. Its own reading and writing would go through TensorFlow wherever that is
installed, take several requests for each call, and pass an outage off as a missing file.
"""

import io
from collections.abc import Iterator
from fnmatch import fnmatchcase
from types import SimpleNamespace
from typing import Any, Self

from etils.epath.gpath import PosixGPath

from attent_jax.core.buckets import listings
from attent_jax.core.buckets.client import Listing, read_range, request

_BUFFER_BYTES = 2**22


class _Download(io.RawIOBase):
    def __init__(self, path: "BucketPath") -> None:
        self._path, self._position = path, 0
        self._size: int | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END and self._size is None:
            self._size = self._path.stat().st_size
        self._position = offset + (0, self._position, self._size or 0)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._size is not None and self._position >= self._size:
            return 0
        found = read_range(str(self._path), self._position, len(buffer))
        buffer[: len(found)] = found
        self._position += len(found)
        if 0 < len(found) < len(buffer):
            self._size = self._position
        return len(found)

    def readall(self) -> bytes:
        found = self._path.read_bytes()[self._position :]
        self._position += len(found)
        return found


class _Upload(io.BytesIO):
    """Becomes the object, in one request, when its `with` block ends well."""

    def __init__(self, path: "BucketPath") -> None:
        super().__init__()
        self._path = path

    def __exit__(self, kind: Any, *_: Any) -> None:
        if kind is None:
            self._path.write_bytes(self.getvalue())
        self.close()


class BucketPath(PosixGPath):
    @property
    def _url(self) -> str:
        return str(self).rstrip("/")

    def exists(self) -> bool:  # type: ignore[override]
        return listings.kind_of(self._url) != "missing"

    def is_dir(self) -> bool:  # type: ignore[override]
        return listings.kind_of(self._url) == "folder"

    def listing(self) -> Listing:
        found = listings.look_at(self._url)
        return {} if isinstance(found, str) else found

    def iterdir(self) -> Iterator[Self]:
        return (self / name for name in self.listing())

    def glob(self, pattern: str) -> Iterator[Self]:  # type: ignore[override]
        first, _, rest = pattern.partition("/")
        for name, is_folder in self.listing().items():
            if fnmatchcase(name, first) and (is_folder or not rest):
                yield from (self / name).glob(rest) if rest else [self / name]

    def stat(self) -> Any:  # type: ignore[override]
        return SimpleNamespace(st_size=request(self._url, lambda x: x.info(self._url))["size"])

    def open(self, mode: str = "rb", **_: Any) -> Any:  # type: ignore[override]
        return {
            "rb": lambda: io.BufferedReader(_Download(self), _BUFFER_BYTES),
            "wb": lambda: _Upload(self),
        }[mode]()

    def read_bytes(self) -> bytes:
        return request(self._url, lambda files: files.cat_file(self._url))

    def read_text(self, encoding: str | None = "utf-8") -> str:  # type: ignore[override]
        return self.read_bytes().decode(encoding or "utf-8")

    def write_bytes(self, data: bytes) -> int:  # type: ignore[override]
        request(self._url, lambda files: files.pipe_file(self._url, data))
        return len(data)

    def mkdir(self, *_: Any, **__: Any) -> None:
        """A folder is only the start of its objects' names."""

    def unlink(self, missing_ok: bool = False) -> None:
        _delete(self._url, missing_ok)

    def rmtree(self, missing_ok: bool = True) -> None:
        # One by one, because `rm` takes a name for a pattern.
        for name in request(self._url, lambda files: files.find(self._url)):
            _delete(f"gs://{name}", missing_ok=True)


def _delete(url: str, missing_ok: bool) -> None:
    try:
        request(url, lambda files: files.rm_file(url))
    except FileNotFoundError:
        if not missing_ok:
            raise
