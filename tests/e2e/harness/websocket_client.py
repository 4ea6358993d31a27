"""Websockets to an edge: frame by frame, and as an MCP client."""

import base64
import hashlib
import json
import os
import select
import socket
import ssl
import struct
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit

from .client import LATEST, Client
from .host import HANG_SECONDS
from .servers import WEBSOCKET_GUID

CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
LOST = 1006  # the end came without a close frame


def frame(opcode, payload=b"", *, last=True, length=None):
    """A client's frame. `length` is what it announces, if that is not the truth."""
    length = len(payload) if length is None else length
    if length < 126:
        size = bytes([0x80 | length])
    elif length < 65536:
        size = struct.pack("!BH", 0x80 | 126, length)
    else:
        size = struct.pack("!BQ", 0x80 | 127, length)
    mask = os.urandom(4)
    masked = bytearray(payload)
    for at, key in enumerate(mask):
        masked[at::4] = masked[at::4].translate(bytes(byte ^ key for byte in range(256)))
    return bytes([last << 7 | opcode]) + size + mask + masked


def handshake(protocols="mcp"):
    """The fields of a good request, but for Host and the token."""
    fields = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
    }
    return {**fields, "Sec-WebSocket-Protocol": protocols} if protocols else fields


class Closed(Exception):
    def __init__(self, code, reason=""):
        super().__init__(f"the websocket closed with {code} {reason}")
        self.code = code
        self.reason = reason


class Websocket:
    """One thread may receive while others send. `early` goes out with the handshake."""

    def __init__(self, edge, token, path="/mcp", protocols="mcp", headers=None, early=b""):
        self.socket = edge.socket()
        self.socket.setblocking(False)
        self.patience = HANG_SECONDS
        self._input = bytearray()
        self._call_lock = threading.Lock()  # TLS takes one call at a time
        self._write_lock = threading.Lock()

        fields = {"Host": urlsplit(edge.url).netloc, **handshake(protocols), **(headers or {})}
        if token is not None:
            fields["Authorization"] = f"Bearer {token}"
        lines = [f"GET {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
        self.write("\r\n".join(lines).encode() + b"\r\n\r\n" + early)

        self.head = b""
        while not self.head.endswith(b"\r\n\r\n"):
            self.head += self._take(1)
        assert self.head.startswith(b"HTTP/1.1 101 "), self.head + self._input
        pairs = (line.split(": ", 1) for line in self.head.decode().split("\r\n")[1:-2])
        self.headers = {name.lower(): value for name, value in pairs}
        proof = hashlib.sha1((fields["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        assert self.headers["sec-websocket-accept"] == base64.b64encode(proof).decode()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def write(self, data):
        data = memoryview(data)
        while data:
            data = data[self._call(self.socket.send, data[:65536], select.POLLOUT) :]

    def send(self, payload, opcode=TEXT, **options):
        with self._write_lock:
            self.write(frame(opcode, payload, **options))

    def receive_frame(self):
        """Returns the opcode, whether it is the last of its message, and the payload."""
        first, length = self._take(2)
        assert not first & 0x70 and not length & 0x80, "a reserved bit or a mask"
        if length >= 126:
            length = int.from_bytes(self._take(2 if length == 126 else 8), "big")
        return first & 0x0F, bool(first & 0x80), self._take(length)

    def receive(self):
        """The next message: a str if it is text. Answers pings, and raises Closed at the end."""
        kind, parts = None, []
        start = time.monotonic()
        while True:
            if self.patience and time.monotonic() > start + self.patience:
                raise TimeoutError("the edge sends only pings")
            opcode, last, payload = self.receive_frame()
            if opcode == CLOSE:
                with suppress(OSError):
                    self.send(payload[:2], CLOSE)
                raise Closed(int.from_bytes(payload[:2], "big"), payload[2:].decode())
            if opcode == PING:
                with suppress(OSError):  # what follows may still be read
                    self.send(payload, PONG)
            elif opcode != PONG:
                assert (opcode == CONTINUATION) == (kind is not None)
                kind = kind or opcode
                parts.append(payload)
                if last:
                    return b"".join(parts).decode() if kind == TEXT else b"".join(parts)

    def await_close(self):
        """Skips all messages, and returns the Closed."""
        try:
            while True:
                self.receive()
        except Closed as closed:
            return closed

    def _take(self, count):
        while len(self._input) < count:
            try:
                data = self._call(self.socket.recv, 1 << 20, select.POLLIN)
            except (ConnectionError, ssl.SSLError):
                data = b""
            if not data:
                raise Closed(LOST)
            self._input += data
        taken = bytes(self._input[:count])
        del self._input[:count]
        return taken

    def _call(self, method, argument, event):
        while True:
            with self._call_lock:
                with suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                    return method(argument)
            poller = select.poll()
            poller.register(self.socket, event)
            if not poller.poll(self.patience and self.patience * 1000):
                raise TimeoutError("the edge has hung")


class WebsocketClient(Client):
    """A Client of /mcp. `options` are those of Websocket. `closed` is set at the end."""

    def __init__(self, edge, token, revision=LATEST, **options):
        self.websocket = Websocket(edge, token, **options)
        self.websocket.patience = None  # it may be idle, and Client.wait() guards against a hang
        self.closed = None
        super().__init__(None, revision)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.drop()

    def send_bytes(self, data):
        self.websocket.send(data.removesuffix(b"\n"))

    def await_close(self):
        return self.wait(lambda: self.closed, "the close")

    def close(self):
        """Closes in good order. Returns 0 if the edge did too."""
        self.websocket.send(struct.pack("!H", 1000), CLOSE)
        code = self.await_close().code
        self.drop()
        return 0 if code == 1000 else code

    def drop(self):
        with suppress(OSError):
            socket.socket.shutdown(self.websocket.socket, socket.SHUT_RDWR)
        self._reader.join(HANG_SECONDS)
        self.websocket.socket.close()

    def _read(self):
        try:
            while True:
                message = self.websocket.receive()
                assert isinstance(message, str)
                self._file(json.loads(message))
        except Closed as closed:
            with self._changed:
                self.closed = closed
                self._end = str(closed)
                self._changed.notify_all()
