"""A small MCP client for the stdio of `paddock mcp`."""

import itertools
import json
import subprocess
import threading

import jsonschema

from .host import HANG_SECONDS, REPO

REVISIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"]
LATEST = REVISIONS[-1]

TOOLS = {
    path.stem: json.loads(path.read_text()) for path in sorted(REPO.glob("schemas/tools/*.json"))
}


def closed(schema):
    """`schema`, changed so that a key which it doesn't declare is an error."""
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {key: closed(value) for key, value in schema["properties"].items()}
        schema.setdefault("additionalProperties", False)
    if "items" in schema:
        schema["items"] = closed(schema["items"])
    return schema


def validator(schema):
    workspace = json.loads((REPO / "schemas/workspace.json").read_text())
    properties = {**workspace["properties"], **schema["properties"]}
    return jsonschema.Draft202012Validator(closed({**schema, "properties": properties}))


VALIDATORS = {name: validator(tool["outputSchema"]) for name, tool in TOOLS.items()}


class RpcError(Exception):
    """A JSON-RPC error."""

    def __init__(self, error):
        super().__init__(f"{error['code']}: {error['message']}")
        self.code = error["code"]
        self.text = error["message"]
        self.data = error.get("data")


class ToolError(Exception):
    """A result with isError."""

    def __init__(self, result):
        assert "structuredContent" not in result
        self.details = result["_meta"]["paddock/error"]
        self.code = self.details["code"]
        self.text = result["content"][0]["text"]
        super().__init__(f"{self.code}: {self.text}")


class Request:
    """A request in flight."""

    def __init__(self, client, message):
        self.client = client
        self.message = message
        self.id = message["id"]

    def done(self):
        return self.id in self.client.replies

    def result(self):
        """The JSON-RPC result. That of a tool is first checked against the tool's schema."""
        reply = self.client.wait(lambda: self.client.replies.get(self.id), self.message)
        if "error" in reply:
            raise RpcError(reply["error"])
        result = reply["result"]
        if self.message["method"] == "tools/call" and not result.get("isError"):
            assert any(block.get("text") for block in result["content"]), result
            if "structuredContent" in result:
                VALIDATORS[self.message["params"]["name"]].validate(result["structuredContent"])
        return result

    def value(self):
        """A tool's structured result. Raises ToolError."""
        result = self.result()
        if result.get("isError"):
            raise ToolError(result)
        return result["structuredContent"]

    def cancel(self):
        self.client.notify("notifications/cancelled", {"requestId": self.id})


class Client:
    """Any number of requests may be open. With `revision=None`, the test does the handshake."""

    def __init__(self, process, revision=LATEST):
        self.process = process
        self.revision = revision
        self.received = []  # every line from the server, parsed, in order
        self.replies = {}  # by id
        self.notifications = []
        self.strays = []  # errors that have no id
        self._ids = itertools.count(1)
        self._changed = threading.Condition()
        self._write_lock = threading.Lock()
        self._end = None
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        if revision not in (None, LATEST):
            self.greeting = self.initialize(revision)

    def initialize(self, revision):
        info = {"name": "paddock-tests", "version": "1"}
        params = {"protocolVersion": revision, "capabilities": {}, "clientInfo": info}
        result = self.request("initialize", params)
        self.notify("notifications/initialized")
        return result

    def call(self, tool, /, **arguments):
        """Calls a tool and returns its structured result. Raises ToolError."""
        return self.begin(tool, **arguments).value()

    def result(self, tool, /, **arguments):
        """Calls a tool and returns its whole result, content blocks included."""
        return self.begin(tool, **arguments).result()

    def fail(self, tool, /, **arguments):
        """Calls a tool that must fail, and returns the ToolError."""
        result = self.result(tool, **arguments)
        assert result.get("isError"), f"{tool} succeeded: {result}"
        return ToolError(result)

    def begin(self, tool, /, _meta=None, **arguments):
        """Sends a call of a tool, and returns its Request without waiting."""
        params = {"name": tool, "arguments": arguments}
        return self.send("tools/call", {**params, "_meta": _meta} if _meta else params)

    def request(self, method, params=None):
        return self.send(method, params).result()

    def send(self, method, params=None):
        request = self.prepare(method, params)
        self.send_json(request.message)
        return request

    def prepare(self, method, params=None):
        """A Request whose `message` is left for the caller to send."""
        message = {"jsonrpc": "2.0", "id": next(self._ids), "method": method}
        if self.revision == LATEST:
            meta = {
                "io.modelcontextprotocol/protocolVersion": LATEST,
                "io.modelcontextprotocol/clientCapabilities": {},
                **(params or {}).get("_meta", {}),
            }
            params = {**(params or {}), "_meta": meta}
        if params is not None:
            message["params"] = params
        return Request(self, message)

    def notify(self, method, params=None):
        self.send_json({"jsonrpc": "2.0", "method": method, "params": params or {}})

    def send_json(self, message):
        self.send_bytes(json.dumps(message).encode() + b"\n")

    def send_bytes(self, data):
        with self._write_lock:
            self.process.stdin.write(data)
            self.process.stdin.flush()

    def exchange(self, line):
        """Sends raw bytes as a line, and returns the next message from the server."""
        count = len(self.received)
        self.send_bytes(line + b"\n")
        return self.wait(lambda: self.received[count:], line[:100])[0]

    def wait(self, probe, about=""):
        """Waits until `probe`, which looks at what was received, returns something true."""
        with self._changed:
            self._changed.wait_for(lambda: probe() or self._end, HANG_SECONDS)
            value = probe()
        assert value, f"{self._end or 'no answer'}: {str(about)[:300]}"
        return value

    def close(self):
        """Ends the server's input, and returns its exit code."""
        try:
            self.process.stdin.close()
        except BrokenPipeError:
            pass
        try:
            return self.process.wait(HANG_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise
        finally:
            self._reader.join(HANG_SECONDS)

    def drop(self):
        """Loses the connection without a word."""
        self.process.kill()
        self.close()

    def _read(self):
        end = "the server closed its output"
        try:
            with self.process.stdout as lines:
                for line in lines:
                    self._file(json.loads(line.decode()))
        except ValueError as error:
            end = f"the server sent a line that is not JSON in UTF-8 ({error})"
        with self._changed:
            self._end = end
            self._changed.notify_all()

    def _file(self, parsed):
        with self._changed:
            self.received.append(parsed)
            for message in parsed if isinstance(parsed, list) else [parsed]:
                if "method" in message:
                    self.notifications.append(message)
                elif message.get("id") is None:
                    self.strays.append(message)
                else:
                    self.replies[message["id"]] = message
            self._changed.notify_all()
