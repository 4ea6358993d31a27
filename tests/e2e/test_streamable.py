"""MCP over Streamable HTTP, in both eras."""

import base64
import json

import pytest
from harness import HANG_SECONDS, LATEST, REVISIONS, TOOLS, Edge, RpcError, Sandbox, eventually
from harness.http_client import HttpClient, mcp_headers, messages_in

OLDER = REVISIONS[-2]
VERSION = "io.modelcontextprotocol/protocolVersion"
WAIT = {"wait_seconds": HANG_SECONDS * 0.9}
GATED = "echo ran >> runs; {} & until [ -e open ]; do sleep 0.02; done; echo done"
system_only = pytest.mark.modes("system")


@pytest.fixture
def token(edge):
    return edge.token("streamable")


@pytest.fixture
def connect(edge, token):
    """connect(revision) gives an HttpClient. Its owner's sandboxes are deleted afterwards."""
    yield lambda revision=LATEST, **options: HttpClient(edge, token, revision, **options)
    client = HttpClient(edge, token)
    for entry in client.call("sandbox_list")["sandboxes"]:
        client.call("sandbox_delete", sandbox=entry["sandbox"])


def call_of(client, tool, meta=None, **arguments):
    params = {"name": tool, "arguments": arguments, **({"_meta": meta} if meta else {})}
    return client.prepare("tools/call", params).message


def headers_for(client, message, changes=None):
    """The client's headers with `changes`, in which None takes one away."""
    headers = {**client.headers(message), **(changes or {})}
    return {name: value for name, value in headers.items() if value is not None}


def post(client, message, changes=None):
    headers = headers_for(client, message, changes)
    return client.edge.request("POST", "/mcp", message, headers, client.token)


def post_open(client, message, changes=None):
    headers = headers_for(client, message, changes)
    return client.edge.open("POST", "/mcp", message, headers, client.token)


def post_unread(client, message):
    """Sends a POST, and returns its socket."""
    body = json.dumps(message).encode()
    headers = {
        **client.headers(message),
        "Host": f"localhost:{client.edge.port}",
        "Authorization": f"Bearer {client.token}",
        "Content-Length": len(body),
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    connection = client.edge.socket()
    connection.sendall(f"POST /mcp HTTP/1.1\r\n{head}\r\n".encode() + body)
    return connection


def outcome(response):
    return response.status, response.json().get("error", {}).get("code")


def ping(client, **changes):
    return post(client, client.prepare("ping").message, changes)


@pytest.mark.parametrize("revision", REVISIONS)
def test_each_revision_runs_a_command(connect, revision):
    client = connect(revision)
    assert (client.session is None) == (revision == LATEST)
    assert {tool["name"] for tool in client.request("tools/list")["tools"]} == set(TOOLS)
    assert client.call("exec", command="echo hi")["stdout"] == "hi\n"


@system_only
def test_what_curl_sends_by_default_is_enough(edge, token):
    body = b'{\r\n  "jsonrpc": "2.0",\n  "id": 7,\n\n  "method": "ping"\n}\n'
    headers = {"Accept": "*/*", "Content-Type": "application/x-www-form-urlencoded"}
    response = edge.request("POST", "/mcp", body, headers, token)
    assert response.headers["Content-Type"] == "application/json"
    assert (response.status, response.json()) == (200, {"jsonrpc": "2.0", "id": 7, "result": {}})


@system_only
def test_without_a_good_token_no_body_is_read(edge, token):
    for wrong in (None, token[:-4] + "0000"):
        for method in ("POST", "GET", "DELETE"):
            # The body never comes, so an edge that waited for it would answer 408.
            response = edge.request(method, "/mcp", None, {"Content-Length": "100"}, wrong)
            assert response.status == 401
            assert response.headers["WWW-Authenticate"].startswith("Bearer")


@system_only
def test_the_query_chooses_tools_and_policy(edge, token, connect):
    listed = {
        tool["name"] for tool in connect(path="/mcp?tools=core").request("tools/list")["tools"]
    }
    assert listed == {name for name, tool in TOOLS.items() if tool.get("x-core")}
    assert Sandbox.create(connect(path="/mcp?policy=offline")).info()["allow"] == []
    assert outcome(edge.request("POST", "/mcp?tools=some", {}, token=token))[0] == 400
    assert "nosuch" in edge.request("POST", "/mcp?policy=nosuch", {}, token=token).text


@system_only
def test_a_token_for_one_sandbox_lists_only_what_it_may_call(edge, connect):
    sandbox = Sandbox.create(connect())
    client = HttpClient(edge, edge.token("streamable", "--sandbox", sandbox.id))
    listed = {tool["name"] for tool in client.request("tools/list")["tools"]}
    allowed = ("exec", "code_run", "service_call", "desktop", "process_", "file_")
    assert listed == {name for name in TOOLS if name.startswith(allowed)}


@system_only
def test_the_form_of_the_answer_follows_accept(connect):
    client = connect(OLDER)
    assert ping(client).headers["Content-Type"] == "application/json"
    assert ping(client, Accept=None).headers["Content-Type"] == "application/json"
    assert ping(client, Accept="text/event-stream").text.startswith("event: message\ndata: {")
    assert ping(client, Accept="image/png").status == 406
    assert ping(client, **{"Content-Encoding": "gzip"}).status == 415
    for path in ("/mcp", "/mcp/"):
        refusal = client.edge.get(path, client.headers(), client.token)
        assert (refusal.status, refusal.headers["Allow"]) == (405, "POST, DELETE")


@system_only
def test_a_slow_answer_becomes_a_stream(connect, sleeper):
    client = connect()
    client.call("exec", command="true")
    command = {"command": GATED.format(sleeper), **WAIT}
    with (
        post_unread(client, call_of(client, "exec", **command)) as quiet,
        post_open(client, call_of(client, "exec", {"progressToken": "p"}, **command)) as response,
    ):
        assert response.headers["X-Accel-Buffering"] == "no"
        messages = messages_in(response)
        assert next(messages)["params"]["progressToken"] == "p"
        with quiet.makefile("rb") as lines:
            assert b": keep-alive\n" in lines
        client.call("file_write", path="open", content="")
        assert list(messages)[-1]["result"]["structuredContent"]["stdout"] == "done\n"


@system_only
@pytest.mark.parametrize("revision", [OLDER, LATEST])
def test_bad_messages_get_their_statuses(connect, revision):
    client = connect(revision)
    notice = post(client, {"jsonrpc": "2.0", "method": "notifications/unknown"})
    assert (notice.status, notice.body) == (202, b"")
    for body in (b"", b" \n", b"{", b'{"a": "\xff"}', b'{"id": 1} {"id": 2}'):
        assert outcome(post(client, body)) == (400, -32700), body
    for body in (b"7", b"[]", b'{"id": 1}', b'{"jsonrpc": "2.0", "id": null, "method": "ping"}'):
        assert outcome(post(client, body)) == (400, -32600), body
    assert "line 3" in post(client, b'{\n"a": 1,\n}').text

    unknown = post(client, client.prepare("prompts/list").message)
    assert outcome(unknown) == (404 if revision == LATEST else 200, -32601)
    assert outcome(post(client, call_of(client, "exce"))) == (200, -32602)
    too_long = post(client, None, {"Content-Length": str(32 * 2**20 + 1)})
    assert too_long.status == 413

    message = client.prepare("tools/list", {"_meta": {VERSION: "2031-01-01"}}).message
    for sent in (message, {"jsonrpc": "2.0", "method": "notifications/initialized"}):
        future = post(client, sent, {"MCP-Protocol-Version": "2031-01-01"})
        assert outcome(future) == (400, -32022)
        assert sorted(future.json()["error"]["data"]["supported"]) == REVISIONS


@system_only
def test_headers_must_agree_with_the_body(connect):
    client = connect()
    message = call_of(client, "sandbox_create")
    for name, wrong in [
        ("MCP-Protocol-Version", OLDER),
        ("Mcp-Method", "tools/list"),
        ("Mcp-Name", "sandbox_list"),
        ("Mcp-Name", "=?base64?c2FuZGJveF9saXN0?="),
    ]:
        for value in (wrong, None):
            response = post(client, message, {name: value})
            assert outcome(response) == (400, -32020), (name, value)
            assert name in response.text and response.json()["id"] == message["id"]

    # Of a repeated key the last one counts, however it is spelled.
    listing = call_of(client, "sandbox_list")
    twice = json.dumps(listing)[:-2] + ', "n\\u0061me": "sandbox_create"}}'
    assert outcome(post(client, twice.encode(), client.headers(listing))) == (400, -32020)
    assert outcome(post(client, [message])) == (400, -32600)
    bare = {**message, "params": {"name": "sandbox_create"}}
    assert outcome(post(client, bare)) == (400, -32602)
    assert client.call("sandbox_list")["sandboxes"] == []

    encoded = f"=?base64?{base64.b64encode(b'sandbox_list').decode()}?="
    response = post(client, listing, {"Mcp-Name": encoded, "Mcp-Session-Id": "ignored"})
    assert outcome(response) == (200, None) and "Mcp-Session-Id" not in response.headers


@system_only
def test_a_newline_in_a_body_starts_no_second_message(connect):
    client = connect(OLDER)
    second = json.dumps(call_of(client, "sandbox_create"))
    # The edge doesn't look this deep, so it is the daemon that refuses these.
    for inner in (f"\n{'0' * 32} {second}\n", f"\n{second}\n,", '"a\nb"'):
        body = '{"jsonrpc": "2.0", "id": 1, "method": "ping", "params": {"a": [[%s]]}}' % inner
        assert outcome(post(client, body.encode())) == (400, -32700)
    assert client.call("sandbox_list")["sandboxes"] == []


@system_only
def test_a_batch_and_a_large_message(connect):
    client = connect("2025-03-26")
    batch = [client.prepare("ping").message, call_of(client, "sandbox_list")]
    assert [reply["id"] for reply in post(client, batch).json()] == [m["id"] for m in batch]

    content = 'a "quoted" \\ line\n' * 150_000
    client = connect()
    assert client.call("file_write", path="big", content=content)["size"] == len(content)
    read = client.call("file_read", path="big", max_bytes=3_000_000)
    assert read["content"] == content


@system_only
def test_a_session_keeps_its_state_and_is_its_owners(edge, connect):
    client, other = connect(OLDER), connect(OLDER)
    assert client.session != other.session
    client.call("sandbox_create")
    assert "required" in client.fail("exec", command="true").text
    assert other.call("exec", command="true")["exit_code"] == 0

    stranger = HttpClient(edge, edge.token("stranger"), OLDER)
    assert ping(stranger, **{"Mcp-Session-Id": client.session}).status == 404
    assert edge.request("DELETE", "/mcp", None, client.headers(), stranger.token).status == 404
    assert ping(client, **{"Mcp-Session-Id": "nonsense"}).status == 404

    client.token = edge.token("streamable")
    assert ping(client).status == 200
    assert edge.request("DELETE", "/mcp", token=client.token).status == 400
    assert edge.request("DELETE", "/mcp", None, client.headers(), client.token).status == 204
    assert ping(client).status == 404
    assert ping(other).status == 200
    client.initialize(OLDER)
    assert ping(client).status == 200


@system_only
def test_one_owners_sessions_push_out_only_its_own(edge, connect):
    client = connect(OLDER)
    client.call("sandbox_create")
    crowd = HttpClient(edge, edge.token("crowd"), OLDER)
    first = crowd.session
    for number in range(513):
        crowd.close()
        crowd.session = f"{first[:16]}{number:032x}"
    assert ping(crowd, **{"Mcp-Session-Id": first}).status == 200  # its end is forgotten
    assert ping(crowd, **{"Mcp-Session-Id": f"{first[:16]}{511:032x}"}).status == 404
    assert "required" in client.fail("exec", command="true").text


def test_a_cancellation_reaches_a_call_of_its_own_session_only(connect, sleeper):
    client, other = connect(OLDER), connect(OLDER)
    message = call_of(client, "exec", command=str(sleeper), **WAIT)
    with post_unread(client, message) as connection, connection.makefile("rb") as lines:
        sleeper.wait_running()
        other.notify("notifications/cancelled", {"requestId": message["id"]})
        assert other.call("sandbox_info")["processes"][0]["status"] == "running"
        client.notify("notifications/cancelled", {"requestId": message["id"]})
        sleeper.wait_gone()
        assert b"data:" not in b"".join(iter(lines.readline, b"0\r\n"))


def test_a_disconnect_cancels_only_a_stateless_call_without_a_key(connect, sleeper):
    client, older = connect(), connect(OLDER)
    kept, keyed = type(sleeper)(), type(sleeper)()
    key = {"paddock/request_key": f"key {keyed}"}
    older_call = call_of(older, "exec", command=str(kept), **WAIT)
    keyed_call = call_of(client, "exec", key, command=GATED.format(keyed), **WAIT)
    for sender, message, command in [
        (older, older_call, kept),
        (client, keyed_call, keyed),
        (client, call_of(client, "exec", command=str(sleeper), **WAIT), sleeper),
    ]:
        with post_unread(sender, message):
            command.wait_running()
    sleeper.wait_gone()
    assert kept.pids() and keyed.pids()

    client.call("file_write", path="open", content="")
    assert client.send("tools/call", keyed_call["params"]).value()["stdout"] == "done\n"
    assert client.call("file_read", path="runs")["content"] == "ran\n"
    older.notify("notifications/cancelled", {"requestId": older_call["id"]})
    kept.wait_gone()


@system_only
@pytest.mark.one_machine("it revokes a token")
def test_revoking_the_token_ends_open_answers(instance, edge, connect, sleeper):
    client = HttpClient(edge, edge.token("leaver"))
    command = {"command": str(sleeper), **WAIT}
    streamed = client.begin("exec", {"progressToken": 1}, **command)
    plain = call_of(client, "exec", **command)
    client.headers = lambda message: {**mcp_headers(message), "Accept": "application/json"}
    with post_unread(client, plain) as connection, connection.makefile("rb") as lines:
        sleeper.wait_running(2)
        client.wait(lambda: client.notifications)
        assert instance.run("token", "revoke", client.token).returncode == 0
        assert lines.readline().startswith(b"HTTP/1.1 401")
    with pytest.raises(RpcError, match="revoked"):
        streamed.result()

    heir = HttpClient(edge, edge.token("leaver"))
    heir.call("sandbox_delete", sandbox=heir.call("sandbox_info")["sandbox"])


def test_a_call_rides_out_the_daemons_death(new_instance, sleeper):
    instance = new_instance()
    edge = Edge(instance)
    client = HttpClient(edge, edge.token("alice"), OLDER)
    sandbox = Sandbox.create(client)
    call = sandbox.begin("exec", command=GATED.format(sleeper), **WAIT)
    sleeper.wait_running()
    instance.kill("daemon")
    sandbox.call("file_write", path="open", content="")
    assert call.value()["stdout"] == "done\n"
    assert sandbox.run("cat runs") == "ran\n"
    assert "required" in client.fail("exec", command="true").text


def test_after_the_edges_death_a_session_goes_on_and_a_key_finds_its_call(new_instance, sleeper):
    instance = new_instance()
    edge = Edge(instance)
    client = HttpClient(edge, edge.token("alice"), OLDER)
    key = {"paddock/request_key": "once"}
    message = call_of(client, "exec", key, command=GATED.format(sleeper), **WAIT)
    with post_unread(client, message):
        sleeper.wait_running()
        instance.kill("edge")
    eventually(lambda: edge.get("/healthz").status == 200, "the next edge")
    client.call("file_write", path="open", content="")
    assert client.send("tools/call", message["params"]).value()["stdout"] == "done\n"
    assert client.call("file_read", path="runs")["content"] == "ran\n"
