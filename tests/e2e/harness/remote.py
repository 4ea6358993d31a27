"""What stands between a remote client and an edge: TLS, and a line that can fail."""

import json
import socket
import ssl
import subprocess
import threading
from contextlib import suppress

from .edge import Edge


def secure_edge(instance):
    """Gives an instance that has not started a certificate for localhost: `work`/edge.pem."""
    request = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    request += " -subj /CN=edge -addext subjectAltName=DNS:localhost -keyout - -out -"
    pem = subprocess.run(request.split(), check=True, capture_output=True).stdout
    key, mark, rest = pem.partition(b"-----BEGIN CERTIFICATE")
    certificate = instance.write("edge.pem", mark + rest)
    tls = {"certificate": str(certificate), "key": str(instance.write("edge.key", key))}
    config = instance.home / "config.json"
    instance.write(config, {**json.loads(config.read_text()), "tls": tls})
    return Edge(instance, ssl.create_default_context(cafile=certificate))


def remote_env(edge, token):
    """For a `paddock` that has no daemon of its own to fall back on."""
    trust = {"SSL_CERT_FILE": str(edge.instance.work / "edge.pem")} if edge.tls else {}
    return {"PADDOCK_HOME": "/proc/none", "PADDOCK_TOKEN": token, **trust}


def remote_url(edge):
    return f"{'wss' if edge.tls else 'ws'}://localhost:{edge.port}/mcp"


class Line:
    """
    A server on loopback. `answer(head)` gives the bytes to refuse a request with, or None to join
    it to `port`: by a tunnel for CONNECT, and otherwise with `prefix` taken off its path.
    """

    def __init__(self, port=None, prefix="", answer=lambda head: None):
        self.target, self.prefix, self.answer = port, prefix, answer
        self.heads = []
        self._sockets = []
        self._frozen = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"ws://127.0.0.1:{self.port}{prefix}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def cut(self):
        """Ends the open connections."""
        ending, self._sockets = self._sockets, []
        for each in ending:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def freeze(self):
        """The open connections lose all that is sent on them, without a word."""
        self._frozen = list(self._sockets)

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError):
            head = client.recv(65536)
            self.heads.append(head)
            if (refusal := self.answer(head)) is not None:
                client.sendall(refusal)
                return
            with socket.create_connection(("127.0.0.1", self.target)) as server:
                self._sockets += [client, server]
                if head.startswith(b"CONNECT "):
                    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    head = head.replace(f"GET {self.prefix}/".encode(), b"GET /", 1)
                    server.sendall(head.replace(b":%d\r" % self.port, b":%d\r" % self.target))
                back = threading.Thread(target=self._carry, args=[server, client], daemon=True)
                back.start()
                self._carry(client, server)
                back.join()

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if source not in self._frozen:
                    sink.sendall(data)
        if source not in self._frozen:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_WR)
