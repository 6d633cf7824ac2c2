"""A bucket on the loopback interface, for the real gcsfs. It can be slow, and fail."""

import json
import os
import random
import re
import socket
import sys
import threading
import time
from bisect import bisect_left
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

BUCKET = "emulated"


def use_emulator(address):
    """Points this process's gcsfs at the emulator, anonymously, and shuts every other way out."""
    os.environ.update(
        STORAGE_EMULATOR_HOST=f"http://{address}",
        GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",  # it asks Google for the bucket's kind
        GCSFS_NO_TELEMETRY="1",  # it asks the metadata server where it runs
        NO_GCE_CHECK="true",
        EPATH_USE_TF="false",
    )
    sys.addaudithook(_refuse_other_addresses)
    import fsspec.config
    import gcsfs.retry

    fsspec.config.conf["gcs"] = {"token": "anon", "project": "none"}
    for protocol in ("gs", "gcs"):
        fsspec.register_implementation(protocol, gcsfs.core.GCSFileSystem, clobber=True)
    gcsfs.retry.asyncio = _Hurried(gcsfs.retry.asyncio)


class _Hurried:
    """Shortens the pauses between gcsfs's tries."""

    def __init__(self, asyncio):
        self._asyncio = asyncio

    def __getattr__(self, name):
        return getattr(self._asyncio, name)

    def sleep(self, seconds):
        return self._asyncio.sleep(seconds / 200)


def _refuse_other_addresses(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host != "127.0.0.1":
        raise PermissionError(f"a test may reach only the emulator, and not {host}")


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

    def log_message(self, *_):
        pass

    def _answer(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _fail(self, status, message):
        self._answer(status, {"error": {"code": status, "message": message}})

    def _serve(self):
        server, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        found = re.fullmatch(
            r"(/download|/upload)?/storage/v1/b/([^/]+)(/o)?/?([^/]*)(.*)", url.path
        )
        query, name = dict(parse_qsl(url.query)), unquote(found[4])
        kind = (found[1] or "").strip("/") or (
            "list" if found[3] and not name else self.command.lower()
        )
        with server.lock:
            server.requests[kind, name or query.get("prefix", "")] += 1
            is_faulty = server.random.random() < server.fault_rate
            fault = server.random.choice([429, 503, "drop"]) if is_faulty else None
            fault = 503 if server.is_down(kind, name) else fault
            server.faults[fault] += 1
        time.sleep(server.delay)
        if fault == "drop":
            self.close_connection = True
            return self.connection.shutdown(socket.SHUT_RDWR)
        if fault:
            return self._fail(fault, "Try again")
        if found[2] != BUCKET:
            return self._fail(404, "No such bucket")
        if not found[3] and server.hides_bucket:
            return self._fail(403, "No storage.buckets.get access")
        if not found[3]:
            return self._answer(200, {"kind": "storage#bucket", "name": BUCKET})
        if kind == "list":
            return self._answer(200, server.page(query))
        if kind == "upload":
            return self._upload(query, body)
        if (contents := server.objects.get(name)) is None:
            return self._fail(404, "No such object")
        if kind == "download":
            return self._download(contents)
        if moved := re.fullmatch(r"/(moveTo|rewriteTo/b/[^/]+)/o/(.*)", found[5]):
            server.objects[target := unquote(moved[2])] = contents
            if moved[1] == "moveTo":
                server.objects.pop(name, None)
            return self._answer(200, server.described(target) | {"done": True})
        if kind == "delete":
            server.objects.pop(name, None)
            return self._answer(204)
        return self._answer(200, server.described(name))

    do_GET = do_POST = do_DELETE = _serve  # noqa: N815

    def _download(self, contents):
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return self._answer(200, contents)
        if int(asked[1]) >= len(contents):
            return self._answer(416, b"Request range not satisfiable")
        return self._answer(206, contents[int(asked[1]) : int(asked[2]) + 1 if asked[2] else None])

    def _upload(self, query, body):
        server = self.server
        if query["uploadType"] == "multipart":
            boundary = b"\n" + body.partition(b"\n")[0]
            described, contents = (x.partition(b"\n\n")[2] for x in body.split(boundary)[:2])
            name = json.loads(described)["name"]
        elif "upload_id" not in query:
            location = f"http://{server.address}{self.path}&upload_id={random.random()}"
            return self._answer(200, Location=location)
        else:
            name, (first, whole) = (
                query["name"],
                re.fullmatch(r"bytes (\d+|\*).*/(.*)", self.headers["Content-Range"]).groups(),
            )
            before = server.uploads.get(query["upload_id"], b"")
            contents = server.uploads[query["upload_id"]] = (
                before[: None if first == "*" else int(first)] + body
            )
            if whole == "*":
                return self._answer(308, Range=f"bytes=0-{len(contents) - 1}")
        server.objects[name] = contents
        return self._answer(200, server.described(name))


class Emulator(ThreadingHTTPServer):
    request_queue_size = 512
    hides_bucket = False  # as under the Object Admin role, which may only list it

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address, self.objects, self.uploads = f"127.0.0.1:{self.server_port}", {}, {}
        self.delay, self.fault_rate, self.is_down = 0, 0, lambda kind, name: False
        self.requests, self.faults = Counter(), Counter()
        self.lock, self.random = threading.Lock(), random.Random(0)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_bind(self):  # the usual one looks this machine's name up
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def handle_error(self, *_):
        if not isinstance(sys.exc_info()[1], OSError):  # as when a client is killed
            super().handle_error(*_)

    def close(self):
        self.shutdown()
        with suppress(OSError):
            self.socket.close()

    def described(self, name):
        size = len(self.objects.get(name, b""))
        return {"kind": "storage#object", "bucket": BUCKET, "name": name, "size": str(size)}

    def page(self, query):
        prefix, names, entries = query.get("prefix", ""), sorted(self.objects), {}
        for name in names[bisect_left(names, prefix) :]:
            if not name.startswith(prefix):
                break
            head, slash, _ = name.removeprefix(prefix).partition(query.get("delimiter") or "\0")
            entries[prefix + head + slash] = bool(slash)
        first, count = int(query.get("pageToken", 0)), int(query.get("maxResults", 1000))
        shown = list(entries)[first : first + count]
        return {
            "kind": "storage#objects",
            "items": [self.described(name) for name in shown if not entries[name]],
            "prefixes": [name for name in shown if entries[name]],
        } | ({"nextPageToken": str(first + count)} if first + count < len(entries) else {})

    def upload(self, source, prefix, markers=False):
        """With `markers`, each folder is also an empty object, as the web console makes them."""
        for path in [source, *source.rglob("*")]:
            name = Path(prefix, path.relative_to(source)).as_posix()
            if path.is_file():
                self.objects[name] = path.read_bytes()
            elif markers:
                self.objects[f"{name}/"] = b""
        return f"gs://{BUCKET}/{prefix}"

    def download(self, prefix, folder):
        for name, contents in self.objects.items():
            if name.startswith(f"{prefix}/") and not name.endswith("/"):
                path = folder / name.removeprefix(f"{prefix}/")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(contents)
        return folder

    def count(self, kind=None, under=""):
        requests = list(self.requests.items())
        return sum(n for (k, name), n in requests if kind in (None, k) and name.startswith(under))
