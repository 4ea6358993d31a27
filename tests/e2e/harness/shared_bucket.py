"""Enough of S3 for a cluster's shared place, where a test can hold, drop or answer any request."""

import hashlib
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from .host import HANG_SECONDS


@dataclass
class Trap:
    """For the next request with that method, whose path has `fragment`."""

    method: str
    fragment: str
    takes_effect: bool  # before it is held, and not after
    status: int | None  # answers with that at once, or hangs up for 0
    sprung: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)
    done: threading.Event = field(default_factory=threading.Event)

    def wait(self):
        assert self.sprung.wait(HANG_SECONDS), f"no {self.method} of {self.fragment} came"

    def release(self):
        self.released.set()
        assert self.done.wait(HANG_SECONDS)


def _etag(content):
    return f'"{hashlib.sha256(content).hexdigest()}"'


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        bucket = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        trap = bucket.spring(self.command, self.path)
        if not trap:
            return self.answer(*((503, b"") if bucket.is_down else self.act(body)))
        outcome = self.act(body) if trap.takes_effect else None
        trap.sprung.set()
        if trap.status is None:
            trap.released.wait(HANG_SECONDS)
            self.answer(*(outcome or self.act(body)))
        elif trap.status:
            self.answer(trap.status, b"")
        self.close_connection = True
        trap.done.set()

    do_GET = do_PUT = do_DELETE = serve

    def act(self, body):
        bucket, url = self.server, urlsplit(self.path)
        key = url.path.removeprefix("/bucket").lstrip("/")
        with bucket.lock:
            old = bucket.objects.get(key)
            if not key:
                return 200, self.listing(parse_qs(url.query))
            if self.command == "PUT":
                if old is not None and "If-None-Match" in self.headers and bucket.has_conditions:
                    return 412, b""
                bucket.objects[key] = body
                return 200, b""
            if old is None:
                return 404, b"<Error><Code>NoSuchKey</Code></Error>"
            if self.command == "GET":
                return 200, old
            if self.headers.get("If-Match", _etag(old)) != _etag(old):
                return 412, b""
            del bucket.objects[key]
            return 200, b""

    def listing(self, query):
        prefix = query.get("prefix", [""])[0]
        items = "".join(
            f"<Contents><Key>{key}</Key><Size>{len(content)}</Size>"
            "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            for key, content in self.server.objects.items()
            if key.startswith(prefix)
        )
        return f"<List><IsTruncated>false</IsTruncated>{items}</List>".encode()

    def answer(self, status, content):
        with suppress(OSError):
            self.send_response(status)
            self.send_header("ETag", _etag(content))
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


class SharedBucket(ThreadingHTTPServer):
    """`requests` has each one's method and path. With `is_down`, all get 503."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/bucket"
        self.objects, self.requests, self.traps = {}, [], []
        self.is_down, self.has_conditions = False, True
        self.lock = threading.Lock()

    def trap(self, method, fragment, takes_effect=False, status=None):
        self.traps.append(Trap(method, fragment, takes_effect, status))
        return self.traps[-1]

    def spring(self, method, path):
        with self.lock:
            self.requests.append((method, path))
            for trap in self.traps:
                if trap.method == method and trap.fragment in path:
                    self.traps.remove(trap)
                    return trap
        return None

    def keys(self, prefix):
        with self.lock:
            return [key for key in self.objects if key.startswith(prefix)]

    def handle_error(self, *_):
        """Its clients get killed."""


@contextmanager
def serve_shared_bucket():
    with SharedBucket() as bucket:
        threading.Thread(target=bucket.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield bucket
        finally:
            bucket.shutdown()
