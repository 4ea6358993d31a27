"""The tools as plain JSON, at /v1/tools. Every reply is checked against the OpenAPI document."""

import base64
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import jsonschema
import pytest
from harness import HANG_SECONDS, TOOLS, Edge
from harness.client import closed

WAIT = {"wait_seconds": HANG_SECONDS * 0.9}
GATED = "echo ran >> runs; {} & until [ -e open ]; do sleep 0.02; done; echo done"
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
system_only = pytest.mark.modes("system")


def resolve(document, value):
    """`value`, with each $ref replaced by what it points to."""
    if isinstance(value, dict) and "$ref" in value:
        _, _, kind, name = value["$ref"].split("/")
        value = document["components"][kind][name]
    if isinstance(value, dict):
        return {key: resolve(document, member) for key, member in value.items()}
    return [resolve(document, item) for item in value] if isinstance(value, list) else value


class Api:
    def __init__(self, edge):
        self.edge = edge
        self.token = edge.token("api")
        document = edge.get("/v1/openapi.json").json()
        self.paths = resolve(document, document["paths"])

    def request(self, method, path, body=None, headers=None):
        response = self.edge.request(method, path, body, headers, self.token)
        operation = self.paths.get(path, {}).get(method.lower(), self.paths["/v1/tools"]["get"])
        described = operation["responses"]["200" if response.status == 200 else "default"]
        schema = described["content"][response.headers["Content-Type"]]["schema"]
        jsonschema.Draft202012Validator(closed(schema)).validate(response.json())
        return response

    def post(self, tool, body=None, key=None):
        headers = {} if key is None else {"Idempotency-Key": key}
        return self.request("POST", f"/v1/tools/{tool}", body, headers)

    def call(self, tool, /, _key=None, **arguments):
        response = self.post(tool, arguments, _key)
        assert response.status == 200, response.text
        return response.json()

    def fail(self, tool, body=None, key=None):
        response = self.post(tool, body, key)
        return response.status, response.json()["error"]["message"]

    def post_unread(self, tool, arguments, key):
        body = json.dumps(arguments)
        connection = self.edge.socket()
        connection.sendall(
            f"POST /v1/tools/{tool} HTTP/1.1\r\nHost: localhost:{self.edge.port}\r\n"
            f"Authorization: Bearer {self.token}\r\nIdempotency-Key: {key}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        return connection

    def close(self):
        for entry in self.call("sandbox_list")["sandboxes"]:
            self.call("sandbox_delete", sandbox=entry["sandbox"])


@pytest.fixture
def api(edge):
    with closing(Api(edge)) as api:
        yield api


def test_every_tool_answers_as_the_document_says(api):
    box = {"sandbox": api.call("sandbox_create", name="web")["sandbox"]}
    process = api.call("exec", **box, command="cat", background=True)["process"]
    steps = {
        "file_write": {"path": "a.txt", "content": "helo\n"},
        "file_edit": {"path": "a.txt", "old_text": "helo", "new_text": "hello"},
        "file_read": {"path": "a.txt"},
        "file_list": {},
        "file_search": {"pattern": "hello"},
        "file_link": {"path": "a.txt"},
        "code_run": {"code": "[{'a': 1}]"},
        "service_call": {},
        "preview_link": {"port": 8000},
        "process_write": {"process": process, "input": "ping\n"},
        "process_read": {"process": process, "wait_for": "ping"},
        "process_kill": {"process": process},
        "sandbox_diff": {},
        "snapshot_create": {"name": "kept"},
        "sandbox_rollback": {"step": 0},
        "trace_read": {},
        "sandbox_info": {},
        "sandbox_update": {"memory_mb": 256},
        "sandbox_control": {"action": "stop"},
        "sandbox_delete": {},
    }
    others = {"sandbox_create", "exec", "sandbox_fork", "sandbox_list", "catalog", "catalog_delete"}
    others |= {"sandbox_prewarm", "image_build"}  # see tests/machines for the second
    others |= {"desktop"}  # see tests/desktop
    assert api.call("sandbox_prewarm")["pulling"] is False
    assert {*steps, *others, "workspace_apply"} == set(TOOLS)  # which takes `paddock mcp`
    api.call("sandbox_delete", sandbox=api.call("sandbox_fork", **box)["sandboxes"][0])
    results = {tool: api.call(tool, **box, **steps[tool]) for tool in steps}
    assert results["file_read"]["content"] == "hello\n"
    assert results["process_read"]["stdout"] == "ping\n"
    assert api.call("sandbox_list")["sandboxes"] == []
    assert len(api.call("catalog")["snapshots"]) == 1
    assert api.call("catalog_delete", kind="snapshot", name="kept")["deleted"] == ["kept:1"]


@system_only
def test_the_document_needs_no_token_and_has_every_tool(edge, api):
    document = edge.get("/v1/openapi.json").json()
    assert document["servers"] == [{"url": edge.url}]
    assert set(document["paths"]) == {"/v1/tools", *(f"/v1/tools/{name}" for name in TOOLS)}
    assert not re.search(r'"x-|\[:\w+:\]', json.dumps(document))
    for name, tool in TOOLS.items():
        operation = api.paths[f"/v1/tools/{name}"]["post"]
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        jsonschema.Draft202012Validator.check_schema(schema)
        assert list(schema["properties"]) == list(tool["inputSchema"]["properties"])
    assert {tool["name"] for tool in api.request("GET", "/v1/tools").json()["tools"]} == set(TOOLS)


@system_only
def test_a_picture_comes_as_image(api):
    api.call("file_write", path="dot.png", content=PIXEL, encoding="base64")
    image = api.call("file_read", path="dot.png")["image"]
    assert image["mime_type"] == "image/png"
    assert base64.b64decode(image["data"]) == base64.b64decode(PIXEL)


@system_only
def test_a_body_may_be_empty_indented_or_large(api):
    for body in (None, b" \r\n", b"\xef\xbb\xbf{\r\n}\r\n"):
        assert api.post("sandbox_list", body).json()["sandboxes"] == []
    content = 'a "quoted" \\ line\n' * 150_000
    body = json.dumps({"path": "big", "content": content}, indent=2).encode()
    assert api.post("file_write", body).json()["size"] == len(content)
    assert api.call("file_read", path="big", max_bytes=3_000_000)["content"] == content


@system_only
def test_errors_have_their_statuses(edge, api):
    for token in (None, "pdk_wrong"):
        assert edge.request("POST", "/v1/tools/sandbox_create", token=token).status == 401
        assert edge.get("/v1/tools", token=token).status == 401
    assert api.request("GET", "/v1/tools/sandbox_create").status == 405
    assert api.request("POST", "/v1/tools").status == 405
    too_long = {"Content-Length": str(32 * 2**20)}
    assert api.request("POST", "/v1/tools/exec", None, too_long).status == 413

    for tool, body, status, words in [
        ("exce", {}, 404, 'Did you mean "exec"'),
        ('"}', {}, 404, "Unknown tool"),
        ("exec", {"comand": "true"}, 400, "command"),
        ("sandbox_info", {"sandbox": "nosuch"}, 404, "nosuch"),
        ("exec", b"command=true", 400, "not valid JSON"),
        ("exec", b'{"argv": [tru]}', 400, "not valid JSON"),
        ("exec", [], 400, "JSON object"),
        ("sandbox_list", b'{}, "name": "sandbox_create"', 400, "not valid JSON"),
    ]:
        failure = api.fail(tool, body)
        assert failure[0] == status and words in failure[1], failure
    assert api.fail("sandbox_create", key="")[0] == 400
    assert api.call("sandbox_list")["sandboxes"] == []

    api.call("sandbox_create", name="taken")
    assert api.fail("sandbox_create", {"name": "taken"})[0] == 409
    assert api.fail("sandbox_create", {"docker": True})[0] == 403
    assert api.fail("sandbox_create", {"memory_mb": 10**6})[0] == 429


def test_a_disconnect_cancels_nothing_and_a_key_finds_the_call(api, sleeper):
    arguments = {"command": GATED.format(sleeper), **WAIT}
    with api.post_unread("exec", arguments, str(sleeper)):
        sleeper.wait_running()
    api.call("file_write", path="open", content="")
    assert api.call("exec", str(sleeper), **arguments)["stdout"] == "done\n"
    assert api.call("file_read", path="runs")["content"] == "ran\n"
    assert api.fail("exec", {"command": "true"}, str(sleeper))[0] == 409


@system_only
def test_a_call_outlives_the_daemon_and_the_edge(new_instance, sleeper):
    instance = new_instance()
    api = Api(Edge(instance))
    arguments = {"command": GATED.format(sleeper), **WAIT}
    with api.post_unread("exec", arguments, "once"):
        sleeper.wait_running()
        instance.kill("edge")

    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(api.call, "exec", key, **arguments) for key in ("once", None)]
        sleeper.wait_running(2)
        instance.kill("daemon")
        api.call("file_write", path="open", content="")
        assert [call.result()["stdout"] for call in calls] == ["done\n"] * 2
    assert api.call("file_read", path="runs")["content"] == "ran\n" * 2
