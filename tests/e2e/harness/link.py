"""A front's end of a link, written apart from Paddock's own. Python's ssl has no PSKs yet."""

import ctypes
import hmac
import json
import socket
import struct
import subprocess
from ctypes import c_char_p, c_int, c_uint, c_void_p

from .host import HANG_SECONDS

PROTOCOL = b"paddock-link/1"
UPGRADE = b"GET /v1/link HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n" % PROTOCOL
ZERO_RETURN = 6

GIVE_KEY = ctypes.CFUNCTYPE(c_uint, c_void_p, c_char_p, c_void_p, c_uint, c_void_p, c_uint)
libssl = ctypes.CDLL("libssl.so.3")
for name in ("TLS_client_method", "SSL_CTX_new", "SSL_new"):
    getattr(libssl, name).restype = c_void_p


def make_identity():
    """A key and a certificate for 127.0.0.1 that is its own CA, in one text."""
    request = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    request += " -subj /CN=api -addext subjectAltName=IP:127.0.0.1 -keyout - -out -"
    return subprocess.run(request.split(), check=True, capture_output=True, text=True).stdout


def upgraded(port):
    """A socket on which the runner has agreed to the upgrade."""
    raw = socket.create_connection(("127.0.0.1", port), HANG_SECONDS)
    raw.sendall(UPGRADE)
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := raw.recv(1)):
        head += byte
    assert head.startswith(b"HTTP/1.1 101 "), head
    return raw


class Link:
    """Only one thread may use it. Raises ConnectionError if the handshake fails."""

    def __init__(self, port, key):
        shared = hmac.digest(PROTOCOL, key.encode(), "sha256")

        def give_key(_ssl, _hint, out_name, _name_room, out_key, _key_room):
            ctypes.memmove(out_name, PROTOCOL + b"\0", len(PROTOCOL) + 1)
            ctypes.memmove(out_key, shared, len(shared))
            return len(shared)

        self.socket = upgraded(port)
        self.socket.setblocking(True)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        wait = struct.pack("ll", int(HANG_SECONDS), 0)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self.socket.setsockopt(socket.SOL_SOCKET, option, wait)
        context = c_void_p(libssl.SSL_CTX_new(c_void_p(libssl.TLS_client_method())))
        self._ssl = c_void_p(libssl.SSL_new(context))
        libssl.SSL_CTX_free(context)
        self._give_key = GIVE_KEY(give_key)
        libssl.SSL_set_psk_client_callback(self._ssl, self._give_key)
        libssl.SSL_set_fd(self._ssl, self.socket.fileno())
        if libssl.SSL_connect(self._ssl) != 1:
            self.close()
            raise ConnectionError("the handshake failed")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def send(self, data):
        if libssl.SSL_write(self._ssl, data, len(data)) != len(data):
            raise ConnectionError("the write failed")

    def receive(self):
        """Some bytes, or none at TLS's own end. Any other end is a ConnectionError."""
        room = ctypes.create_string_buffer(16384)
        length = libssl.SSL_read(self._ssl, room, len(room))
        if length <= 0 and libssl.SSL_get_error(self._ssl, c_int(length)) != ZERO_RETURN:
            raise ConnectionError("the link was cut")
        return room.raw[: max(length, 0)]

    def receive_all(self):
        return b"".join(iter(self.receive, b""))

    def refusal(self):
        return json.loads(self.receive_all())["error"]

    def finish(self):
        libssl.SSL_shutdown(self._ssl)
        self.socket.shutdown(socket.SHUT_WR)

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def close(self):
        libssl.SSL_free(self._ssl)
        self._ssl = c_void_p()
        libssl.ERR_clear_error()
        self.socket.close()
