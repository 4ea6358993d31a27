"""The ways to reach Paddock. Each has send(), which makes one attempt at one call."""

import http.client
import itertools
import json
import threading

from harness import LATEST, RpcError, ToolError
from harness.client import VALIDATORS
from harness.http_client import mcp_headers, messages_in
from harness.remote import remote_env, remote_url
from harness.websocket_client import Closed, WebsocketClient

INTERNAL_ERROR = -32603
LOST = (ConnectionError, http.client.HTTPException, Closed)


class Cut(Exception):
    """The answer was lost, so the call may or may not have taken effect."""


class Refusal(Exception):
    def __init__(self, code, text):
        super().__init__(f"{code}: {text}")
        self.code = code


def meta_of(key):
    return {"paddock/request_key": key} if key else {}


class Connection:
    """An MCP client that is connected anew once its line has ended. Threads may share it."""

    keeps_tickets = False  # whether a call without a key also takes effect only once

    def __init__(self, edge, token):
        self.edge, self.token = edge, token
        self._client = None
        self._lock = threading.Lock()

    def send(self, tool, arguments, key):
        try:
            with self._lock:
                if self._client and self.has_ended(self._client):
                    self.close()
                client = self._client = self._client or self.connect()
            request = client.begin(tool, _meta=meta_of(key), **arguments)
            client.wait(lambda: request.done() or self.has_ended(client), request.message)
        except LOST as error:
            raise Cut(repr(error)) from None
        if not request.done():
            raise Cut(str(client.closed))
        try:
            return request.value()
        except ToolError as error:
            raise Refusal(error.code, error.text) from None
        except RpcError as error:
            raise (Cut(error.text) if error.code == INTERNAL_ERROR else error) from None
        finally:
            del client.replies[request.id]
            client.received.clear()

    def has_ended(self, client):
        return False

    def close(self):
        if self._client:
            self._client.drop()
        self._client = None


class Stdio(Connection):
    keeps_tickets = True

    def connect(self):
        return self.edge.instance.connect()


class RemoteStdio(Connection):
    def connect(self):
        url, env = remote_url(self.edge), remote_env(self.edge, self.token)
        return self.edge.instance.connect("--url", url, env=env)


class Websocket(Connection):
    def connect(self):
        try:
            return WebsocketClient(self.edge, self.token)
        except AssertionError as refusal:  # the daemon may die as it checks the token
            raise (Cut("503") if "HTTP/1.1 503 " in str(refusal) else refusal) from None

    def has_ended(self, client):
        return client.closed


class Http:
    """A connection for each call."""

    keeps_tickets = False

    def __init__(self, edge, token):
        self.edge, self.token = edge, token

    def send(self, tool, arguments, key):
        try:
            result = self.post(tool, arguments, key)
        except LOST as error:
            raise Cut(repr(error)) from None
        VALIDATORS[tool].validate(result)
        return result

    def close(self):
        pass


class Streamable(Http):
    ids = itertools.count(1)

    def post(self, tool, arguments, key):
        meta = {
            "io.modelcontextprotocol/protocolVersion": LATEST,
            "io.modelcontextprotocol/clientCapabilities": {},
            **meta_of(key),
        }
        params = {"name": tool, "arguments": arguments, "_meta": meta}
        message = {"jsonrpc": "2.0", "id": next(self.ids), "method": "tools/call", "params": params}
        with self.edge.open("POST", "/mcp", message, mcp_headers(message), self.token) as response:
            reply = next((each for each in messages_in(response) if "method" not in each), None)
        if not reply or response.status == 503:
            raise Cut(f"{response.status}: {reply}")
        if "error" in reply:
            error = reply["error"]
            raise Cut(error["message"]) if error["code"] == INTERNAL_ERROR else RpcError(error)
        if reply["result"].get("isError"):
            error = ToolError(reply["result"])
            raise Refusal(error.code, error.text)
        return reply["result"]["structuredContent"]


class PlainJson(Http):
    def post(self, tool, arguments, key):
        headers = {"Idempotency-Key": key} if key else {}
        response = self.edge.request("POST", f"/v1/tools/{tool}", arguments, headers, self.token)
        answer = json.loads(response.body)
        if response.status != 200:
            raise Refusal(answer["error"]["code"], answer["error"]["message"])
        return answer


LINES = [Stdio, Websocket, Streamable, PlainJson, Stdio, Websocket, Streamable, RemoteStdio]
