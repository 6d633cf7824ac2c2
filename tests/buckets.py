"""An object store in memory, in the place of gcsfs. As in a real one, a folder is only a prefix."""

import io
from pathlib import Path

from fsspec import AbstractFileSystem


class _Upload(io.BytesIO):
    def __init__(self, name):
        super().__init__()
        self._name = name

    def close(self):  # gcsfs too stores what it has, even after an error
        if not self.closed:
            MockBuckets.objects[self._name] = self.getvalue()
        super().close()


class MockBuckets(AbstractFileSystem):
    """Has one bucket, gs://mock."""

    protocol = ("gs", "gcs")
    objects = {}

    def info(self, path, **_):
        path = self._strip_protocol(path)
        if path in self.objects:
            return {"name": path, "type": "file", "size": len(self.objects[path])}
        if path == "mock" or any(name.startswith(f"{path}/") for name in list(self.objects)):
            return {"name": path, "type": "directory", "size": 0}
        raise FileNotFoundError(2, "No such object", path)

    def ls(self, path, detail=True, **_):
        path = self.info(path)["name"]
        inside = [
            name[len(path) + 1 :] for name in list(self.objects) if name.startswith(f"{path}/")
        ]
        names = sorted({f"{path}/{name.partition('/')[0]}" for name in inside})
        names = [path] if path in self.objects else names
        return [self.info(name) for name in names] if detail else names

    def _open(self, path, mode="rb", **_):
        path = self._strip_protocol(path)
        assert path.startswith("mock/") and mode in ("rb", "wb")
        return _Upload(path) if mode == "wb" else io.BytesIO(self.objects[self.info(path)["name"]])

    def cp_file(self, source, target, **_):
        self.objects[self._strip_protocol(target)] = self.objects[self._strip_protocol(source)]

    def cat_file(self, path, start=None, end=None, **_):
        return self._open(path).read()[start:end]

    def _rm(self, path):
        self.objects.pop(self._strip_protocol(path), None)


def upload(source, url):
    for file in [source] if source.is_file() else source.rglob("*"):
        if file.is_file():
            name = Path(url.removeprefix("gs://"), file.relative_to(source)).as_posix()
            MockBuckets.objects[name] = file.read_bytes()
    return url


def download(url, folder):
    prefix = url.removeprefix("gs://") + "/"
    for name, contents in MockBuckets.objects.items():
        if name.startswith(prefix):
            (path := folder / name.removeprefix(prefix)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)
    return folder
