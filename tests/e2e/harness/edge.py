"""An instance's edge, as a client on the network sees it."""

import http.client
import json
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

from .host import HANG_SECONDS


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        return json.loads(self.body)


class Edge:
    """Whatever host a URL names, the connection goes to this edge's own port on loopback."""

    def __init__(self, instance, tls=None):
        self.instance = instance
        self.tls = tls  # an ssl.SSLContext
        status = instance.status()
        self.url = status["url"]
        self.port = int(status["listen"].rpartition(":")[2])

    def token(self, owner, *flags):
        """A new token: `paddock token create OWNER FLAGS`."""
        done = self.instance.run("token", "create", owner, *flags)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def socket(self, host="localhost"):
        raw = socket.create_connection(("127.0.0.1", self.port), HANG_SECONDS)
        return self.tls.wrap_socket(raw, server_hostname=host) if self.tls else raw

    def open(self, method, url, body=None, headers=None, token=None):
        """Sends a request, and returns the response unread. `url` may be only a path."""
        parts = urlsplit(self.url + url if url.startswith("/") else url)
        headers = {"Host": parts.netloc, **(headers or {})}
        if token is not None:
            headers["Authorization"] = f"Bearer {token}"
        if isinstance(body, (dict, list)):
            body = json.dumps(body).encode()
            headers.setdefault("Content-Type", "application/json")
        connection = http.client.HTTPConnection(parts.netloc)
        with self.socket(parts.hostname) as connection.sock:  # the response keeps it open
            target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
            connection.request(method, target, body, headers)
            response = connection.response_class(connection.sock, method=method)
        response.begin()
        return response

    def request(self, method, url, body=None, headers=None, token=None):
        with self.open(method, url, body, headers, token) as response:
            return Response(response.status, response.headers, response.read())

    def get(self, url, headers=None, token=None):
        return self.request("GET", url, None, headers, token)
