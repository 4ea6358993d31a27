"""No owner takes more than a share of the edge or the daemon, and revoking gives it back."""

import json
import secrets
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from harness import HANG_SECONDS, Edge, Sandbox, eventually, require
from harness.http_client import HttpClient
from harness.preview import Preview, start_app
from harness.raw_http import RawClient, allow_descriptors, head, peak_megabytes, tool_head
from harness.websocket_client import BINARY, CLOSE, Websocket, frame

pytestmark = pytest.mark.modes("system")

MIB = 1 << 20
SEATS, OWNER_SEATS, LINK_SEATS = 256, 144, 64
PING = {"jsonrpc": "2.0", "id": 7, "method": "ping"}
HELLO = b'{"version": 1, "open": "mcp"}\n'
WITH_BATCHES = "2025-03-26"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def new_token(edge):
    """Of an owner who holds nothing yet."""
    return edge.token(f"owner-{secrets.token_hex(4)}")


def post_bytes(client, messages, length=0):
    """A POST of them in the HttpClient's session, padded to `length`."""
    body = json.dumps(messages, separators=",:").encode().ljust(length)
    fields = [f"Authorization: Bearer {client.token}", f"Mcp-Session-Id: {client.session}"]
    start = head("/mcp", *fields, f"Content-Length: {len(body)}", method="POST")
    return start + body


def post(client, messages, length=0):
    return RawClient(client.edge, post_bytes(client, messages, length))


def cancellations(ids):
    notice = {"jsonrpc": "2.0", "method": "notifications/cancelled"}
    return [{**notice, "params": {"requestId": id}} for id in ids]


def waiting_calls(client, sleeper, ids):
    """Calls that wait for a process, which is started here."""
    process = client.call("exec", command=str(sleeper), background=True)["process"]
    arguments = {"process": process, "wait_seconds": HANG_SECONDS * 0.9}
    params = {"name": "process_read", "arguments": arguments}
    return [{"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params} for id in ids]


@pytest.fixture
def session(edge):
    client = HttpClient(edge, new_token(edge), WITH_BATCHES)
    yield client
    for entry in client.call("sandbox_list")["sandboxes"]:
        client.call("sandbox_delete", sandbox=entry["sandbox"])


def test_the_edge_refuses_an_oversized_batch_before_it_acts_on_any_of_it(session, sleeper):
    arguments = {"command": str(sleeper), "wait_seconds": HANG_SECONDS * 0.9}
    start = session.prepare("tools/call", {"name": "exec", "arguments": arguments}).message
    with post(session, start) as call:
        sleeper.wait_running()
        with post(session, cancellations([start["id"]] * 257)) as batch:
            answer = batch.response()
        assert answer.status == 400 and "1 to 256" in answer.json()["error"]["message"]
        session.call("exec", command="pkill -x sleep")
        assert call.response().json()["id"] == start["id"]


def test_thousands_of_cancellations_for_a_full_post_leave_the_edge_alive(session):
    pid = session.edge.instance.pid("edge")
    notice = {"method": "notifications/cancelled", "params": {"requestId": 1}}
    batch = post_bytes(session, [notice] * 8000)
    for pause in (0.01, 0.05, 0.2):  # so that one finds the full POST open, if that can be
        with RawClient(session.edge, batch[:-1]) as canceller:
            with post(session, [{"id": 1}] * 8000, 32 * MIB) as full:
                time.sleep(pause)
                canceller.send(batch[-1:])
                assert (full.response().status, canceller.response().status) == (400, 400)
    assert session.request("ping") == {} and session.edge.instance.pid("edge") == pid


def test_cancelling_a_post_that_fills_its_conversation_waits_for_nothing(session, sleeper):
    pid = session.edge.instance.pid("edge")
    ids = [f"{number:04000}" for number in range(100)]
    with post(session, waiting_calls(session, sleeper, ids), 32 * MIB) as calls:

        def is_cancelled():
            with post(session, cancellations(ids)) as batch:
                assert batch.response().status == 202
            return calls.has_input()

        eventually(is_cancelled, "the calls to end")
        assert calls.response().status == 202
    assert session.edge.instance.pid("edge") == pid


def test_a_session_has_a_cap_on_open_requests_that_cancellations_escape(session, sleeper, stack):
    pings = [{"jsonrpc": "2.0", "id": id, "method": "ping"} for id in range(1, 256)]
    calls = waiting_calls(session, sleeper, [0]) + pings
    posts = [stack.enter_context(post(session, calls)) for _ in range(5)]
    (refused,) = eventually(lambda: [each for each in posts if each.has_input()], "a refusal")
    assert refused.response().status == 429
    posts.remove(refused)
    with post(session, cancellations(range(256))) as batch:
        assert batch.response().status == 202
    assert [len(each.response().json()) for each in posts] == [len(pings)] * 4


@pytest.fixture
def small_edge(new_instance):
    """An Edge with SEATS."""
    require(allow_descriptors(2000), "2,000 descriptors", expected=True)
    instance = new_instance({"spares": 0})
    instance.wrapper = ["prlimit", f"--nofile={256 + 4 * SEATS}"]
    return Edge(instance)


def list_sandboxes(edge, token, length=0):
    return edge.request("POST", "/v1/tools/sandbox_list", b"{}".ljust(length), token=token)


def open_stream(edge, token, hello=HELLO):
    """Returns the websocket, and the daemon's answer."""
    stream = Websocket(edge, token, "/v1/stream", "paddock", early=frame(BINARY, hello))
    return stream, json.loads(stream.receive())


@pytest.mark.parametrize("target", [("/mcp", "mcp"), ("/v1/stream", "paddock")])
def test_an_owner_has_a_share_of_the_seats_until_it_is_revoked(small_edge, stack, target):
    edge = small_edge
    tokens, other = [edge.token("greedy") for _ in range(2)], edge.token("other")
    for number in range(OWNER_SEATS):
        stack.enter_context(Websocket(edge, tokens[number % 2], *target))
    refusal = list_sandboxes(edge, tokens[0])
    assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
    assert f"This owner has {OWNER_SEATS}" in refusal.text
    assert list_sandboxes(edge, other).status == 200

    edge.instance.run("token", "revoke", "greedy")
    again = edge.token("greedy")
    eventually(lambda: list_sandboxes(edge, again).status == 200, "the seats to be given back")


def test_a_stream_that_the_daemon_has_ended_holds_no_seat(small_edge, stack):
    token = small_edge.token("deaf")
    for _ in range(SEATS + 20):
        stream, answer = open_stream(small_edge, token, b"x\n")
        stack.enter_context(stream)
        assert "error" in answer and stream.receive_frame()[0] == CLOSE  # which it never answers
    assert list_sandboxes(small_edge, token).status == 200


def test_an_owners_links_share_fewer_seats_and_count_for_the_owner(small_edge, stack):
    edge = small_edge
    owner, other = (HttpClient(edge, edge.token(name)) for name in ("owner", "other"))
    sandboxes = [Sandbox.create(client) for client in (owner, owner, other)]
    for sandbox in sandboxes:
        start_app(sandbox)
    previews = [Preview(edge, sandbox) for sandbox in sandboxes]
    picker = sandboxes[0].call("file_link", direction="upload")["url"]

    for number in range(LINK_SEATS):
        stack.enter_context(previews[number % 2].upgrade())
    for refusal in (previews[0].get(), edge.get(picker)):
        assert refusal.status == 503 and "owner's links" in refusal.text
    assert previews[2].get().status == 200

    for _ in range(OWNER_SEATS - LINK_SEATS):
        stack.enter_context(Websocket(edge, owner.token))
    assert list_sandboxes(edge, owner.token).status == 503


def test_an_owner_has_a_share_of_the_room_for_bodies_until_it_is_revoked(edge, stack):
    token, other = edge.token("uploader"), new_token(edge)
    unfinished = tool_head(token, f"Content-Length: {31 * MIB}") + b" " * (30 * MIB)
    clients = [stack.enter_context(RawClient(edge, unfinished)) for _ in range(4)]
    (refused,) = eventually(lambda: [each for each in clients if each.has_input()], "a refusal")
    assert refused.response().status == 503
    clients.remove(refused)
    assert list_sandboxes(edge, token).status == 200
    assert list_sandboxes(edge, other, 30 * MIB).status == 200

    edge.instance.run("token", "revoke", "uploader")
    assert [client.response().status for client in clients] == [401] * 3
    assert list_sandboxes(edge, edge.token("uploader"), 30 * MIB).status == 200


def test_a_body_that_is_arriving_outlasts_a_restart_of_the_daemon(new_instance):
    edge = Edge(new_instance({"spares": 0}))
    token = edge.token("alice")
    start = tool_head(token, "Content-Length: 2", "Expect: 100-continue")
    with RawClient(edge, start) as patient, RawClient(edge, start) as control:
        assert patient.response().status == control.response().status == 100
        edge.instance.kill("daemon")
        patient.send(b"{}")
        assert patient.response().status == 200
        edge.instance.run("token", "revoke", "alice")
        assert control.response().status == 401


def test_an_owner_has_a_share_of_the_room_for_unanswered_messages(edge, session, sleeper, stack):
    (call,) = waiting_calls(session, sleeper, [1])

    def send(token, message):
        websocket = stack.enter_context(Websocket(edge, token))
        websocket.send(json.dumps(message).encode().ljust(30 * MIB))
        websocket.send(json.dumps({**PING, "id": "after"}).encode())
        return json.loads(websocket.receive())

    assert [send(session.token, call)["id"] for _ in range(3)] == ["after"] * 3
    assert "too many large" in send(session.token, call)["error"]["message"]
    assert send(new_token(edge), PING)["result"] == {}


def send_line(stream, line):
    """Returns the line that comes next."""
    stream.send(line + b"\n", BINARY)
    return stream.receive()


def test_partial_lines_and_open_calls_share_an_owners_room_in_the_daemon(
    new_instance, sleeper, stack
):
    edge = Edge(new_instance({"spares": 0}))
    token, ticket = edge.token("alice"), b"a" * 32
    (call,) = waiting_calls(HttpClient(edge, token), sleeper, [1])
    ping = json.dumps(PING).encode()
    large_call = frame(BINARY, json.dumps(call).encode()[:-1].ljust(30 * MIB) + b"}\n")
    for _ in range(3):  # calls go on without their connection
        stream, _ = open_stream(edge, token)
        with stream:
            stream.write(large_call)
            assert json.loads(send_line(stream, ping))["id"] == PING["id"]

    streams = [stack.enter_context(open_stream(edge, token)[0]) for _ in range(7)]
    most = frame(BINARY, ticket + b" " + ping[:-1].ljust(30 * MIB))
    for stream in streams:
        stream.write(most)
    assert peak_megabytes(edge.instance.pid("daemon")) < 270
    for each, length in ((token, 0), (edge.token("bob"), 30 * MIB)):
        assert list_sandboxes(edge, each, length).status == 200

    answers = [send_line(stream, b"}").partition(b" ") for stream in streams]
    replies = [json.loads(reply) for _, _, reply in answers]
    assert {(answer[0], reply["id"]) for answer, reply in zip(answers, replies)} == {(ticket, 7)}
    errors = [reply["error"]["message"] for reply in replies if "error" in reply]
    assert len(errors) >= 4 and all("too many large" in error for error in errors)
    streams[-1].write(most)
    assert b'"result"' in send_line(streams[-1], b"}")


def test_a_file_link_can_be_revoked_by_itself(edge, sandbox):
    sandbox.run("echo 1 > one; echo 2 > two")
    subjects = [{"path": "one"}] * 2 + [{"path": "two"}, {"path": "one", "direction": "upload"}]
    urls = [sandbox.call("file_link", **subject)["url"] for subject in subjects]

    def revoke(**subject):
        count = sandbox.call("file_link", revoke=True, **subject)["revoked"]
        return count, [edge.get(url).status for url in urls]

    assert revoke(path="three") == (0, [200, 200, 200, 200])
    sandbox.run("rm one")
    assert revoke(path="one") == (2, [401, 401, 200, 200])
    assert revoke() == (1, [401, 401, 401, 200])
    assert revoke(direction="upload", path="one") == (1, [401] * 4)


@pytest.mark.modes("system-folders", "rootless")
def test_uploads_under_way_share_the_room_on_a_disk_without_a_quota(client, edge, stack):
    sandbox = Sandbox.create(client, disk_mb=64)
    sandbox.prove_contained(disk_mb=64)
    path = urlsplit(sandbox.call("file_link", direction="upload")["url"]).path

    def begin(name, framing):
        start = head(path + name, framing, "Expect: 100-continue", method="PUT")
        upload = stack.enter_context(RawClient(edge, start))
        return upload, upload.response()

    def finish(upload, body):
        upload.send(body)
        return upload.response().status

    chunks = b"%x\r\n%s\r\n0\r\n\r\n" % (30 * MIB, bytes(30 * MIB))
    unsized = [begin(name, "Transfer-Encoding: chunked")[0] for name in "ab"]
    sized, answer = begin("c", f"Content-Length: {40 * MIB}")
    assert answer.status == 100
    _, answer = begin("d", f"Content-Length: {40 * MIB}")
    assert answer.status == 413 and "other uploads" in answer.text
    small = [begin(name, f"Content-Length: {15 * MIB}") for name in "ef"]
    assert [answer.status for _, answer in small] == [100, 413]

    assert finish(unsized[0], chunks) == 413
    assert finish(sized, bytes(40 * MIB)) == 200
    assert finish(unsized[1], chunks) == 413
    assert finish(small[0][0], bytes(15 * MIB)) == 200
    assert sandbox.run("ls -A") == "c\ne\n"
