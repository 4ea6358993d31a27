"""harness.Client's interface over Streamable HTTP."""

import http.client
import itertools
import json
import threading

from .client import LATEST, Client

ACCEPT = "application/json, text/event-stream"


def mcp_headers(message, revision=LATEST, session=None):
    """The headers that go with a message."""
    headers = {"Accept": ACCEPT, "Content-Type": "application/json"}
    if revision:
        headers["MCP-Protocol-Version"] = revision
    if session:
        headers["Mcp-Session-Id"] = session
    if revision == LATEST and isinstance(message, dict) and "method" in message:
        headers["Mcp-Method"] = message["method"]
        if message["method"] == "tools/call":
            headers["Mcp-Name"] = message["params"]["name"]
    return headers


def messages_in(response):
    """The JSON-RPC messages of a response in either form, each as it arrives."""
    if response.headers["Content-Type"] == "text/event-stream":
        for line in response:
            if line.startswith(b"data: "):
                yield json.loads(line[len(b"data: ") :].decode())
    elif body := response.read():
        yield json.loads(body.decode())


class HttpClient(Client):
    """Each message is a POST of its own. A refusal that is not JSON-RPC ends the client."""

    def __init__(self, edge, token, revision=LATEST, path="/mcp"):
        self.edge = edge
        self.token = token
        self.path = path
        self.revision = revision
        self.session = None
        self.received = []
        self.replies = {}
        self.notifications = []
        self.strays = []
        self._ids = itertools.count(1)
        self._changed = threading.Condition()
        self._end = None
        if revision not in (None, LATEST):
            self.greeting = self.initialize(revision)

    def headers(self, message=None):
        return mcp_headers(message, self.revision, self.session)

    def send_json(self, message):
        post = (json.dumps(message).encode(), self.headers(message))
        if isinstance(message, dict) and "id" not in message:
            self._post(*post)  # so that what follows a notification can't overtake it
        else:
            threading.Thread(target=self._post, args=post, daemon=True).start()

    def send_bytes(self, data):
        self._post(data, self.headers())

    def close(self):
        """Ends the session, if there is one."""
        if self.session:
            self.edge.request("DELETE", self.path, None, self.headers(), self.token)
        return 0

    def drop(self):
        """Nothing stays open between calls."""

    def _post(self, body, headers):
        try:
            with self.edge.open("POST", self.path, body, headers, self.token) as response:
                self.session = response.headers.get("Mcp-Session-Id", self.session)
                for message in messages_in(response):
                    if isinstance(message, dict) and "jsonrpc" not in message:
                        raise ValueError(f"{response.status}: {message}")
                    self._file(message)
        except (OSError, ValueError, http.client.HTTPException) as error:
            with self._changed:
                self._end = f"a POST failed ({error!r})"
                self._changed.notify_all()
