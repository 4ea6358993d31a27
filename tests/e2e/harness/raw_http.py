"""Clients that send an edge whatever bytes they like, and certificates for it."""

import http.client
import resource
import select
import socket
import ssl
import subprocess
from contextlib import suppress

from .edge import Response
from .host import proc_status


def head(target="/", *fields, method="GET", host="localhost"):
    return "\r\n".join([f"{method} {target} HTTP/1.1", f"Host: {host}", *fields, "", ""]).encode()


def tool_head(token, *fields, tool="sandbox_list"):
    fields = (f"Authorization: Bearer {token}", "Content-Type: application/json", *fields)
    return head(f"/v1/tools/{tool}", *fields, method="POST")


class RawClient:
    def __init__(self, edge, data=b""):
        self.socket = edge.socket()
        self._input = self.socket.makefile("rb")
        self.send(data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._input.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def offer(self, data):
        """Sends what fits without waiting, unless the edge has hung up. Returns how much."""
        with suppress(ConnectionError):
            if self._is_ready(select.POLLOUT):
                timeout = self.socket.gettimeout()
                self.socket.setblocking(False)
                try:
                    return self.socket.send(data)
                finally:
                    self.socket.settimeout(timeout)
        return 0

    def response(self, has_body=True):
        line = self._input.readline()
        assert line.startswith(b"HTTP/1.1 "), line
        headers = http.client.parse_headers(self._input)
        body = self._input.read(int(headers.get("Content-Length", 0)) if has_body else 0)
        return Response(int(line.split()[1]), headers, body)

    def rest(self):
        """Waits for the end, and returns what came before it."""
        return self._input.read()

    def has_input(self):
        """Whether the edge has sent something, or hung up. This reads nothing."""
        return self._is_ready(select.POLLIN)

    def is_over(self):
        """Whether the edge has hung up. This reads nothing."""
        return self._is_ready(select.POLLRDHUP)

    def _is_ready(self, event):
        poller = select.poll()
        poller.register(self.socket, event)
        return bool(poller.poll(0))


def ask(edge, data):
    with RawClient(edge, data) as client:
        return client.response()


def never_read(client):
    """Asks for pages until the buffers between the two are full."""
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.offer(head() * 1000)


def allow_descriptors(count):
    """Whether this process can have that many, after raising its limit."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return hard >= count


def peak_megabytes(pid):
    return int(proc_status(pid)["VmHWM"][0]) / 1024


def metric(edge, token, name):
    """The sum of the samples whose line starts with `name`."""
    lines = edge.get("/metrics", token=token).text.splitlines()
    return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))


def make_certificate(folder, *names):
    """Returns the `tls` of a config.json, and a client's context that trusts it."""
    folder.mkdir(exist_ok=True)
    files = {"certificate": str(folder / "certificate.pem"), "key": str(folder / "key.pem")}
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=edge"
    alternatives = "subjectAltName=" + ",".join(f"DNS:{name}" for name in names)
    options = ["-addext", alternatives, "-out", files["certificate"], "-keyout", files["key"]]
    subprocess.run(command.split() + options, check=True, capture_output=True)
    (folder / "key.pem").chmod(0o644)
    return files, ssl.create_default_context(cafile=files["certificate"])
