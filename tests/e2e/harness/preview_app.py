"""
`python3 preview_app.py ADDRESS PORT`, in a sandbox: a web app that shows exactly what it was sent,
and behaves or misbehaves as its path says. Like a dev server, it serves only a `localhost` Host.
"""

import hashlib
import itertools
import json
import socket
import socketserver
import sys
import threading
from collections import Counter
from urllib.parse import parse_qsl

PIECE_BYTES = 65536
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"

numbers = itertools.count()
seen = []  # the threads may append to a list at once, but not add to a count
released = threading.Event()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


class Connection(socketserver.StreamRequestHandler):
    """Each serve_ method returns whether the connection goes on."""

    disable_nagle_algorithm = True

    def handle(self):
        self.number = next(numbers)
        self.is_doomed = False
        while line := self.rfile.readline():
            self.method, self.target, _ = line.decode().split()
            path, _, query = self.target.partition("?")
            self.query = dict(parse_qsl(query))
            self.fields = self.read_fields()
            self.named = {name.lower(): value for name, value in self.fields}
            self.trailers = []
            seen.append(f"{self.method} {path}")
            if self.is_doomed:
                return
            if self.named["host"] != f"localhost:{self.server.server_address[1]}":
                self.reply(b"", 403)
            elif not getattr(self, f"serve_{path[1:]}", self.serve_)():
                return

    def read_fields(self):
        lines = iter(lambda: self.rfile.readline().decode().rstrip("\r\n"), "")
        return [line.partition(": ")[::2] for line in lines]

    def read_exactly(self, left):
        while left:
            piece = self.rfile.read1(min(left, PIECE_BYTES))
            if not piece:
                raise EOFError
            left -= len(piece)
            yield piece

    def body(self):
        if "transfer-encoding" not in self.named:
            yield from self.read_exactly(int(self.named.get("content-length", 0)))
            return
        while size := int(self.rfile.readline(), 16):
            yield from self.read_exactly(size)
            self.rfile.readline()
        self.trailers = self.read_fields()

    def reply(self, body, status=200):
        head = b"HTTP/1.1 %d Fine\r\nContent-Length: %d\r\n\r\n" % (status, len(body))
        self.wfile.write(head + (b"" if self.method == "HEAD" else body))
        return True

    def serve_(self):
        digest = hashlib.sha256()
        for piece in self.body():
            digest.update(piece)
        seen = {name: getattr(self, name) for name in ("method", "target", "fields", "trailers")}
        seen.update(connection=self.number, sha256=digest.hexdigest())
        return self.reply(json.dumps(seen).encode())

    def serve_counts(self):
        return self.reply(json.dumps(Counter(seen.copy())).encode())

    def serve_say(self):
        """The bytes that the query gives."""
        self.wfile.write(self.query.get("text", "").encode())
        return "close" not in self.query

    def serve_doom(self):
        """The next request on this connection finds it closed."""
        self.is_doomed = True
        return self.reply(b"")

    def serve_endless_head(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n")
        while True:
            self.wfile.write(b"A: b\r\n" * 1000)

    def serve_echo(self):
        self.wfile.write(CHUNKED)
        for piece in self.body():
            self.wfile.write(chunk(piece))
        self.wfile.write(chunk(b""))
        return True

    def serve_early(self):
        self.reply(b"too large", 413)

    def serve_events(self):
        self.wfile.write(CHUNKED + chunk(b"data: first\n\n"))
        released.wait()
        self.wfile.write(chunk(b"data: second\n\n") + chunk(b""))
        return True

    def serve_release(self):
        released.set()
        return self.reply(b"")

    def serve_silent(self):
        self.rfile.read()
        seen.append("left")

    def serve_socket(self):
        """Speaks first, echoes, and has the last word."""
        if "upgrade" not in self.named:
            return self.serve_()
        head = "HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: {upgrade}\r\n\r\n"
        self.wfile.write(head.format(**self.named).encode() + b"hello\n")
        while piece := self.rfile.read1(PIECE_BYTES):
            self.wfile.write(piece)
        self.wfile.write(b"bye\n")


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = 512

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], (ConnectionError, EOFError)):
            super().handle_error(request, client_address)


if __name__ == "__main__":
    threading.stack_size(256 << 10)
    Server.address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
    Server((sys.argv[1], int(sys.argv[2])), Connection).serve_forever()
