"""The World's servers. Each takes one connection or query, and records what it saw."""

import base64
import gzip
import hashlib
import ipaddress
import json
import os
import struct
import subprocess
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

from .host import HANG_SECONDS

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
RECORD_TYPES = {4: 1, 6: 28}  # A and AAAA, by IP version
NO_SUCH_NAME = 3


def local_address(connection):
    return connection.getsockname()[0].removeprefix("::ffff:")


def answer_query(world, query):
    """The reply to a DNS query, from `world.names`. Nothing in it may be cached."""
    labels, at = [], 12
    while length := query[at]:
        labels.append(query[at + 1 : at + 1 + length].decode("latin-1").lower())
        at += 1 + length
    name, (kind,) = ".".join(labels), struct.unpack_from("!H", query, at + 1)
    world.queries.append(name)

    addresses = world.names.get(name)
    if callable(addresses):
        addresses = addresses(kind)
    records = [
        struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(address.packed)) + address.packed
        for address in map(ipaddress.ip_address, addresses or [])
        if RECORD_TYPES[address.version] == kind
    ]
    flags = 0x8180 | (NO_SUCH_NAME if addresses is None else 0)
    header = query[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0)
    return header + query[12 : at + 5] + b"".join(records)


def echo(world, connection):
    while data := connection.recv(65536):
        connection.sendall(data)


def greet(world, connection):
    """Speaks first, as an SSH server does, with the address that was dialled. Then it echoes."""
    connection.sendall(f"SSH-2.0-greeter {local_address(connection)}\r\n".encode())
    echo(world, connection)


def serve_http(world, connection):
    Site(connection, ("", 0), world)


def serve_https(world, connection, identity="trusted"):
    with world.identities[identity].wrap_socket(connection, server_side=True) as secured:
        serve_http(world, secured)


def serve_untrusted(world, connection):
    serve_https(world, connection, "untrusted")


def serve_proxy(world, connection):
    """An HTTP proxy that takes URLs, and CONNECT but not to port 80. It plays the server itself."""
    with connection.makefile("rb", buffering=0) as lines:
        head = list(iter(lambda: lines.readline().decode().strip(), ""))
    if not head:
        return
    world.tunnels.append(head)
    method, target, _ = head[0].split()
    if target.startswith("http://") and not world.proxy_refuses:
        connection.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nhello\n")
        return
    if method != "CONNECT" or target.endswith(":80") or world.proxy_refuses:
        connection.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        return
    connection.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
    world.services[int(target.rpartition(":")[2])](world, connection)


@dataclass(frozen=True)
class Seen:
    """An HTTP request, as it arrived."""

    method: str
    target: str
    headers: Message
    body: bytes
    client_port: int

    @property
    def password(self):
        """That of Basic authentication."""
        scheme, _, credentials = self.headers.get("Authorization", "").partition(" ")
        if scheme != "Basic":
            return None
        return base64.b64decode(credentials).decode().partition(":")[2]


class Site(BaseHTTPRequestHandler):
    """/NAME/... is served by page_NAME, and any other path by "hello"."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        self.world = self.server
        self.url = urlsplit(self.path)
        port = self.connection.getpeername()[1]
        self.seen = Seen(self.command, self.path, self.headers, self.read_body(), port)
        self.world.requests.append(self.seen)
        getattr(self, "page_" + self.url.path.split("/")[1], self.page_hello)()

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve

    def log_message(self, *_):
        pass

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces = []
        while size := int(self.rfile.readline().split(b";")[0], 16):
            pieces.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(pieces)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, body, status=200, headers=None):
        self.begin(status, {**(headers or {}), "Content-Length": len(body)})
        if self.command != "HEAD":
            self.wfile.write(body)

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def page_hello(self):
        self.reply(b"hello\n")

    def page_echo(self):
        """The request's Authorization, in a header and in the body: whole, /split or /gzip."""
        value = self.headers["Authorization"]
        body, headers = f"<{value}>".encode(), {"X-Echo": value}
        if self.url.path.endswith("/split"):
            self.begin(200, {**headers, "Transfer-Encoding": "chunked"})
            for byte in body:
                self.send_chunk(bytes([byte]))
            self.send_chunk(b"")
        elif self.url.path.endswith("/gzip") and "gzip" in self.headers.get("Accept-Encoding", ""):
            self.reply(gzip.compress(body), headers={**headers, "Content-Encoding": "gzip"})
        else:
            self.reply(body, headers=headers)

    def page_body(self):
        self.reply(self.seen.body)

    def page_redirect(self):
        self.reply(b"", 302, {"Location": parse_qs(self.url.query)["to"][0]})

    def page_registry(self):
        versions = {"1.2.3": {"name": "@shop/cart", "version": "1.2.3"}}
        package = {"name": "@shop/cart", "dist-tags": {"latest": "1.2.3"}, "versions": versions}
        self.reply(json.dumps(package).encode(), headers={"Content-Type": "application/json"})

    def page_events(self):
        """One event at once, and another when the test says so."""
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        self.send_chunk(b"data: first\n\n")
        self.world.go_on.wait(HANG_SECONDS)
        self.send_chunk(b"data: second\n\n")
        self.send_chunk(b"")

    def page_websocket(self):
        """Answers each short text frame in upper case."""
        key = self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Accept": accept}
        self.begin(101, upgrade)
        self.close_connection = True
        while len(head := self.rfile.read(6)) == 6:
            masked = self.rfile.read(head[1] & 0x7F)
            text = bytes(byte ^ head[2 + at % 4] for at, byte in enumerate(masked))
            self.wfile.write(bytes([0x81, len(text)]) + text.upper())

    def page_git(self):
        """The repositories of World.add_repository(), in /git/ and as /git/group%2fNAME."""
        path = self.url.path.removeprefix("/git").replace("group%2f", "")
        password = self.world.passwords.get(path.split("/")[1])
        if password and self.seen.password != password:
            self.reply(b"", 401, {"WWW-Authenticate": 'Basic realm="git"'})
            return
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.world.repositories),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "agent",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": self.url.query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        argv = ["git", "http-backend"]
        output = subprocess.run(argv, input=self.seen.body, env=env, capture_output=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        headers.pop("Content-Length", None)
        self.reply(body, int(headers.pop("Status", "200")[:3]), headers)
