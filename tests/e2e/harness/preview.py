"""A preview link, with preview_app.py behind it."""

import http.client
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from .edge import Response
from .host import eventually

PORT = 3000
APP = Path(__file__).with_name("preview_app.py")

# What a browser sends when a link on another site is clicked.
NAVIGATION = {
    "Accept": "text/html",
    "Sec-Fetch-Site": "cross-site",
    "Sec-Fetch-Mode": "navigate",
    "Sec-Fetch-Dest": "document",
}


def start_app(sandbox, address="127.0.0.1", port=PORT):
    """Detached, so that it doesn't count as a running command."""
    sandbox.call("file_write", path="app.py", content=APP.read_text())
    sandbox.run(f"nohup python3 -S app.py {address} {port} &>>app.log &")
    probe = f"exec 3<>/dev/tcp/{address}/{port}"
    eventually(lambda: sandbox.exec(probe)["exit_code"] == 0, "the app to listen")


def read_response(connection, method="GET"):
    response = http.client.HTTPResponse(connection, method=method)
    response.begin()
    return Response(response.status, response.headers, response.read())


def read_until(connection, end):
    data = b""
    while not data.endswith(end):
        byte = connection.recv(1)
        assert byte, f"the connection ended after {data}"
        data += byte
    return data


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def has_ended(connection):
    try:
        return connection.recv(1) == b""
    except ConnectionResetError:
        return True


class Preview:
    """A new link. Requests take a path, and bear its token in X-Paddock-Token."""

    def __init__(self, edge, sandbox, port=PORT, **arguments):
        self.edge = edge
        self.sandbox = sandbox
        link = sandbox.call("preview_link", port=port, **arguments)
        self.url, self.token = link["url"], link["token"]
        parts = urlsplit(self.url)
        self.host = parts.netloc
        self.origin = f"{parts.scheme}://{parts.netloc}"
        self.cookie = {"Cookie": f"paddock_preview={self.token}"}

    def request(self, method, path, body=None, headers=None):
        headers = {"X-Paddock-Token": self.token, **(headers or {})}
        return self.edge.request(method, self.origin + path, body, headers)

    def get(self, path="/", headers=None):
        return self.request("GET", path, None, headers)

    def count(self, what):
        """How often the app has seen "METHOD PATH"."""
        return self.get("/counts").json().get(what, 0)

    def head(self, line, *fields):
        """The bytes of a request's head. `line` may lack the version."""
        line += "" if " HTTP/" in line else " HTTP/1.1"
        lines = [line, f"Host: {self.host}", f"X-Paddock-Token: {self.token}", *fields, "", ""]
        return "\r\n".join(lines).encode()

    def send(self, line, *fields, body=b""):
        """A new connection, on which that request has been sent."""
        connection = self.edge.socket()
        connection.sendall(self.head(line, *fields) + body)
        return connection

    def upgrade(self):
        connection = self.send("GET /socket", "Connection: Upgrade", "Upgrade: websocket")
        assert read_until(connection, b"hello\n").startswith(b"HTTP/1.1 101 ")
        return connection


def saying(text, close=False):
    """The path at which the app answers with exactly `text`."""
    return "/say?" + urlencode({"text": text, **({"close": 1} if close else {})})


def with_fields(*fields, status="200 OK"):
    """The path at which the app answers with these fields, and no body."""
    return saying("\r\n".join([f"HTTP/1.1 {status}", *fields, "Content-Length: 0", "", ""]))
