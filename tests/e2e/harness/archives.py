"""What the tests of archives share."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .host import eventually

KEYS = {"AWS_ACCESS_KEY_ID": "the-key-id", "AWS_SECRET_ACCESS_KEY": "the-secret-key"}


def state(sandbox):
    """As `sandbox_list` shows it, which wakes nothing. None once the sandbox is deleted."""
    entries = sandbox.client.call("sandbox_list")["sandboxes"]
    return next((entry["state"] for entry in entries if entry["sandbox"] == sandbox.id), None)


def archive(sandbox):
    eventually(lambda: sandbox.control("archive") == "archived", "the archiving")


def listed(instance):
    """What `paddock archive list` shows."""
    done = instance.run("archive", "list", "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["archives"]


def restore(instance, *arguments):
    """The id of the sandbox that `paddock archive restore` makes."""
    done = instance.run("archive", "restore", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class Bucket(BaseHTTPRequestHandler):
    """Enough of S3 for small objects. `server.fault(method, content)` may stall or change one."""

    protocol_version = "HTTP/1.1"

    def serve(self):
        kept = self.server.objects
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.command == "PUT":
            kept[self.path] = body
        content = kept.get(self.path, b"") if self.command == "GET" else b""
        status, content = self.server.fault(self.command, content) or (200, content)
        if self.command == "DELETE" and status == 200:
            kept.pop(self.path, None)
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_PUT = do_DELETE = serve

    def log_message(self, *_):
        pass


@contextmanager
def serve_bucket():
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.objects, server.fault = {}, lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
