"""No owner takes more than a share of the edge or the daemon, and revoking gives it back."""

import json
import secrets
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from harness import HANG_SECONDS, Sandbox, eventually
from harness.http_client import HttpClient
from harness.raw_http import RawClient, head

pytestmark = pytest.mark.modes("system")

MIB = 1 << 20
WITH_BATCHES = "2025-03-26"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def new_token(edge):
    """Of an owner who holds nothing yet."""
    return edge.token(f"owner-{secrets.token_hex(4)}")


def post(client, messages, length=0):
    """A RawClient that has sent them in the HttpClient's session, padded to `length`."""
    body = json.dumps(messages).encode().ljust(length)
    fields = [f"Authorization: Bearer {client.token}", f"Mcp-Session-Id: {client.session}"]
    start = head("/mcp", *fields, f"Content-Length: {len(body)}", method="POST")
    return RawClient(client.edge, start + body)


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
