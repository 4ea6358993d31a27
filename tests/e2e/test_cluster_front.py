"""Two fronts and two runners look like one machine."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from harness import REVISIONS, Project, RpcError, Sandbox, Sleeper, eventually
from harness.cluster import Cluster
from harness.fronts import EVEN, ask, one_on_each, runner_of
from harness.http_client import HttpClient
from harness.preview import Preview, has_ended, read_until, start_app
from harness.websocket_client import BINARY, Closed, Websocket, WebsocketClient

pytestmark = pytest.mark.modes("system")

# Reads all, sends it back, and hangs up at once.
MIRRORED_BYTES = 3 * 2**20
MIRROR = f"""
import socket
server = socket.create_server(("127.0.0.1", 3000))
print("ready", flush=True)
while True:
    with server.accept()[0] as peer:
        peer.sendall(peer.recv({MIRRORED_BYTES}, socket.MSG_WAITALL))
"""


@pytest.fixture(scope="module")
def clusters():
    made = {}
    yield made
    for cluster in made.values():
        cluster.close()


@pytest.fixture
def cluster(clusters, mode):
    if mode not in clusters:
        clusters[mode] = Cluster(mode, 2, 2, config=EVEN)
    cluster = clusters[mode]
    yield cluster
    for owner in ("alice", "bob"):
        while listed := cluster.front.api("sandbox_list", owner).json()["sandboxes"]:
            for each in listed:
                cluster.front.api("sandbox_delete", owner, sandbox=each["sandbox"], force=True)


@pytest.fixture
def first(cluster):
    with cluster.fronts[0].websocket() as client:
        yield client


@pytest.fixture
def second(cluster):
    return cluster.fronts[1].http()


@pytest.mark.modes("system", "rootless")
def test_any_front_serves_any_sandbox_by_id_and_by_name(cluster, first, second):
    for sandbox in one_on_each(cluster, first, "box"):
        name = sandbox.info()["name"]
        sandbox.call("file_write", path="mine", content=name)
        assert Sandbox(second, sandbox.id).run("cat mine") == name
        assert Sandbox(second, name).run("hostname") == f"{sandbox.id}\n"
        assert cluster.fronts[1].api("exec", "bob", sandbox=name, command=":").status == 404
        assert cluster.fronts[1].api("exec", "bob", sandbox=sandbox.id, command=":").status == 404


def test_a_name_that_is_used_again_leads_to_its_new_sandbox(cluster, first, second):
    places = set()
    for _ in range(20):
        made = Sandbox.create(first, name="again")
        places.add(runner_of(cluster, made))
        assert Sandbox(second, "again").run("hostname") == f"{made.id}\n"
        made.call("sandbox_delete")
        if len(places) == 2:
            break
        for each in one_on_each(cluster, first):  # so that the other runner has the fewest
            if runner_of(cluster, each) not in places:
                each.call("sandbox_delete")
    assert len(places) == 2
    assert Sandbox(second, "again").fail("exec", command=":").code == "not_found"
    assert Sandbox(second, "again").call("sandbox_delete")["deleted"] == []


def test_of_those_who_ask_for_one_name_at_once_one_gets_it(cluster):
    with ThreadPoolExecutor(8) as pool:
        asks = [
            pool.submit(front.api, "sandbox_create", name="one") for front in cluster.fronts * 4
        ]
    answers = sorted((each.result() for each in asks), key=lambda answer: answer.status)
    assert [answer.status for answer in answers] == [200] + [409] * 7
    assert answers[0].json()["sandbox"] in cluster.front.api("sandbox_create", name="one").text


@pytest.mark.parametrize("query", ["", "?policy=offline"])
def test_there_is_one_default_sandbox_however_many_ask_at_once(cluster, query):
    def call(front):
        body = {"command": "hostname"}
        return front.request("POST", f"/v1/tools/exec{query}", body, token=front.token("alice"))

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(call, cluster.fronts * 4))
    assert [answer.status for answer in answers] == [200] * 8, [each.text for each in answers]
    (listed,) = cluster.front.api("sandbox_list").json()["sandboxes"]
    assert {answer.json()["stdout"] for answer in answers} == {listed["sandbox"] + "\n"}


def test_a_creation_ends_the_default_for_its_own_connection_alone(cluster, first):
    default = first.call("exec", command=":")["sandbox"]
    one_on_each(cluster, first)
    assert first.fail("exec", command=":").code == "invalid_argument"
    with cluster.front.websocket() as other:
        assert other.call("exec", command=":")["sandbox"] == default


def test_a_request_key_creates_once_through_any_front(cluster, first, second):
    for number in range(4):
        meta = {"paddock/request_key": f"{os.urandom(8).hex()}-{number}"}
        made = [each.begin("sandbox_create", _meta=meta).value() for each in (first, second, first)]
        assert made[0] == made[1] == made[2]
    assert len(second.call("sandbox_list")["sandboxes"]) == 4


def test_a_listing_pages_through_all_runners_in_order(cluster, first, second):
    made = []
    for number in range(105):
        made.append(Sandbox.create(first, labels={"third": str(number % 3)}))
        if number < 20:
            made[-1].control("stop")
    assert len({runner_of(cluster, each) for each in made[20:]}) == 2

    page = second.result("sandbox_list")
    cursor = page["structuredContent"]["cursor"]
    lines = page["content"][0]["text"].splitlines()
    assert [line.partition(":")[0] for line in lines[:-1]] == [each.id for each in made[:100]]
    assert cursor in lines[-1]
    rest = first.call("sandbox_list", cursor=cursor)
    listed = page["structuredContent"]["sandboxes"] + rest["sandboxes"]
    assert [each["sandbox"] for each in listed] == [each.id for each in made]
    assert "cursor" not in rest and "warnings" not in rest

    deleted = second.call("sandbox_delete", labels={"third": "0"})["deleted"]
    assert sorted(deleted) == sorted(each.id for each in made[::3])
    assert second.fail("sandbox_list", cursor="soon").code == "invalid_argument"


def test_sandboxes_go_where_their_volume_is(cluster, first, second):
    volumes = [{"name": "cache", "path": "/cache"}]
    users = [Sandbox.create(client, volumes=volumes) for client in (first, second) * 2]
    users[0].run("echo kept > /cache/note")
    assert [each.run("cat /cache/note") for each in users] == ["kept\n"] * 4
    for client in (first, second):
        assert [each["name"] for each in client.call("catalog")["volumes"]] == ["cache"]
    assert second.fail("catalog_delete", kind="volume", name="cache").code == "conflict"
    for each in users:
        each.call("sandbox_delete")
    assert second.call("catalog_delete", kind="volume", name="cache")["deleted"] == ["cache"]


def test_forks_steps_and_traces_are_found_from_the_other_front(cluster, first, second):
    for sandbox in one_on_each(cluster, first):
        step = sandbox.call("file_write", path="note", content=sandbox.id)["step"]
        (fork,) = sandbox.call("sandbox_fork")["sandboxes"]
        assert Sandbox(second, fork).run("cat note") == sandbox.id
        copy = Sandbox.create(second, source=sandbox.id, source_step=step)
        assert copy.run("cat note") == sandbox.id
        sandbox.call("sandbox_delete")
        assert "file_write" in json.dumps(Sandbox(second, sandbox.id).call("trace_read"))
    assert second.fail("trace_read", sandbox="never").code == "not_found"


def test_a_cancellation_reaches_the_command_and_a_lost_client_does_not(cluster, first):
    for sandbox in one_on_each(cluster, first):
        cancelled, abandoned = Sleeper(), Sleeper()
        request = sandbox.begin("exec", command=str(cancelled))
        cancelled.wait_running()
        with cluster.fronts[1].websocket() as other:
            other.begin("exec", sandbox=sandbox.id, command=str(abandoned))
            abandoned.wait_running()
            other.drop()
        request.cancel()
        cancelled.wait_gone()
        assert sandbox.run("echo on") == "on\n" and not request.done() and abandoned.pids()


@pytest.mark.parametrize("revision", REVISIONS)
def test_each_revision_is_served(cluster, revision):
    client = HttpClient(cluster.front, cluster.tokens["alice"], revision)
    assert "exec" in [tool["name"] for tool in client.request("tools/list")["tools"]]
    assert client.call("sandbox_list") == {"sandboxes": []}
    with pytest.raises(RpcError, match="Did you mean"):
        client.call("read_file", path="x")


def test_a_batch_is_split_between_runners(cluster, first):
    sandboxes = one_on_each(cluster, first)
    batch = [{"jsonrpc": "2.0", "id": "wrong"}] + [
        {
            "jsonrpc": "2.0",
            "id": each.id,
            "method": "tools/call",
            "params": {"name": "exec", "arguments": {"sandbox": each.id, "command": "hostname"}},
        }
        for each in sandboxes
    ]
    headers = {"Accept": "application/json"}
    answer = cluster.front.request("POST", "/mcp", batch, headers, cluster.tokens["alice"])
    replies = {reply["id"]: reply for reply in answer.json()}
    assert replies["wrong"]["error"]["code"] == -32600
    for each in sandboxes:
        assert replies[each.id]["result"]["structuredContent"]["stdout"] == f"{each.id}\n"


def test_a_client_cannot_speak_as_a_front(cluster, first):
    hello = {"open": "file", "sandbox": "nowhere", "path": "x", "front": {"default": "x"}}
    assert ask(cluster.front, cluster.tokens["alice"], hello).keys() == {"error"}
    assert first.exchange(b'@ {"default": "other"}')["error"]["code"] == -32700
    first.call("exec", command=":")
    assert first.call("sandbox_info")["name"] == "default"


def test_a_request_too_deep_to_pass_on_harms_nobody_else(cluster, first):
    (sandbox, _) = one_on_each(cluster, first)
    waiting = sandbox.begin("exec", command="until [ -e go ]; do sleep 0.05; done")
    deep = json.loads("[" * 60 + "]" * 60)
    for volumes in (deep, [deep], ["x" * 2**21]):
        assert cluster.front.api("sandbox_create", volumes=volumes).status in (400, 429)
    sandbox.run("touch go")
    assert waiting.value()["exit_code"] == 0
    assert "is down" not in cluster.front.log()


@pytest.mark.modes("system", "rootless")
def test_previews_and_file_links_work_through_either_front(cluster, first):
    data = os.urandom(3 * 2**20)
    for sandbox in one_on_each(cluster, first):
        start_app(sandbox)
        preview = Preview(cluster.fronts[1], sandbox)
        assert preview.request("POST", "/echo", data).body == data
        with preview.upgrade() as connection:
            connection.sendall(b"ping\n")
            assert read_until(connection, b"\n").lower() == b"ping\n"
            sandbox.call("preview_link", port=3000, revoke=True)
            assert has_ended(connection)
        assert preview.get().status == 401
        assert Preview(cluster.front, sandbox, 3001).get().json()["ports"] == [3000]

        upload = sandbox.call("file_link", path="data", direction="upload")["url"]
        assert cluster.fronts[1].request("PUT", upload, data).status in (200, 201)
        assert cluster.front.get(sandbox.call("file_link", path="data")["url"]).body == data


def test_a_stream_to_a_port_brings_all_bytes_and_then_ends(cluster, first):
    data = os.urandom(MIRRORED_BYTES)
    for sandbox in one_on_each(cluster, first):
        started = sandbox.call("exec", argv=["python3", "-c", MIRROR], background=True)
        sandbox.expect(started["process"], "ready")
        hello = {"version": 1, "open": "port", "sandbox": sandbox.id, "port": 3000}
        received = bytearray()
        with Websocket(cluster.fronts[1], cluster.tokens["alice"], "/v1/stream", "paddock") as pipe:
            pipe.send(json.dumps(hello).encode() + b"\n" + data, BINARY)
            with pytest.raises(Closed, match="1000"):
                while True:
                    received += pipe.receive()
        answer, _, response = received.partition(b"\n")
        assert json.loads(answer) == {"ok": True, "sandbox": sandbox.id}
        assert response == data
        assert ask(cluster.front, cluster.tokens["bob"], hello)["error"]["code"] == "not_found"
        silent = ask(cluster.front, cluster.tokens["alice"], {**hello, "port": 3001})
        assert silent["ports"] == [3000]


def test_a_line_that_a_ticket_would_make_too_long_is_answered(cluster):
    line = b'{"jsonrpc":"2.0","id":1,"method":"ping"'.ljust(32 * 2**20) + b"}\n"
    with Websocket(cluster.front, cluster.tokens["alice"], "/v1/stream", "paddock") as pipe:
        pipe.send(b'{"version":1,"open":"mcp"}\n', BINARY)
        assert json.loads(pipe.receive())["ok"]
        for at in range(0, len(line), 2**20):
            pipe.send(line[at : at + 2**20], BINARY)
        reply = json.loads(pipe.receive())
        assert reply["id"] == 1 and "over 32 MiB" in reply["error"]["message"]
        pipe.send(b'{"jsonrpc":"2.0","id":2,"method":"ping"}\n', BINARY)
        assert json.loads(pipe.receive())["id"] == 2


def test_large_wishes_take_turns_and_all_are_served(cluster, first):
    volumes = [{"name": "x" * 20_000, "path": "/x"}]
    asked = [first.begin("sandbox_create", volumes=volumes) for _ in range(20)]
    assert Sandbox.create(first).run("echo on") == "on\n"
    assert {each.result()["_meta"]["paddock/error"]["code"] for each in asked} == {
        "invalid_argument"
    }


def test_the_command_line_streams_through_a_front(cluster, first):
    front = cluster.fronts[1]
    text = "line\n" * 400_000
    done = front.run("run", "--", "sh", "-c", "cat; echo oh >&2; exit 3", input=text)
    assert (done.returncode, done.stdout == text, done.stderr) == (3, True, "oh\n")
    for sandbox in one_on_each(cluster, first, "cli"):
        done = front.run("exec", sandbox.info()["name"], "--", "hostname")
        assert done.stdout == f"{sandbox.id}\n", done.stderr
        sleeper = Sleeper()
        command = ["exec", sandbox.id, "--", "sh", "-c", str(sleeper)]
        with front.instance.popen(*command, env=front.cli_env()) as client:
            sleeper.wait_running()
            client.kill()
        sleeper.wait_gone()
    assert len(first.call("sandbox_list")["sandboxes"]) == 2


def test_a_workspace_is_copied_in_and_applied(cluster, first):
    with closing(Project(cluster.runners[0])) as project:
        project.write("a.txt", "one\n")
        client = project.connect(env=cluster.fronts[0].cli_env())
        assert client.call("exec", command="cat a.txt; echo new > b.txt")["stdout"] == "one\n"
        project.write("a.txt", "two\n")
        for sandbox in one_on_each(cluster, client):
            assert sandbox.run("cat a.txt") == "two\n"
        project.succeed("apply", env=cluster.fronts[1].cli_env())
        assert project.read("b.txt") == "new\n"


def test_a_workspace_goes_where_its_toolchain_is(cluster):
    with closing(Project(cluster.runners[0])) as project:
        tool = project.path.parent / "tools" / "bin" / "greet"
        tool.parent.mkdir(parents=True)
        tool.write_text("#!/bin/sh\necho hello\n")
        tool.chmod(0o755)
        client = project.connect("--toolchain", tool.parents[1], env=cluster.front.cli_env())
        assert client.call("exec", command="greet")["stdout"] == "hello\n"
        made = [Sandbox.create(client) for _ in range(4)]
        assert [each.run("greet") for each in made] == ["hello\n"] * 4
        assert {each.info()["runner"] for each in made} == {runner_of(cluster, made[0]).name}
        for each in client.call("sandbox_list")["sandboxes"]:
            client.call("sandbox_delete", sandbox=each["sandbox"], force=True)
        for volume in client.call("catalog")["volumes"]:
            client.call("catalog_delete", kind="volume", name=volume["name"])


def test_an_error_lists_the_sandboxes_of_all_runners(cluster, first):
    names = [each.info()["name"] for each in one_on_each(cluster, first, "shop")]
    for arguments in ({"sandbox": "shop"}, {}):
        text = first.fail("exec", command=":", **arguments).text
        assert sorted(text.partition("Existing: ")[2].rstrip(".").split(", ")) == sorted(names)
    assert "Did you mean" in first.fail("sandbox_info", sandbox="shop").text


def test_a_token_for_one_sandbox_works_there_alone_until_it_is_revoked(cluster, first):
    mine, other = one_on_each(cluster, first)
    made = cluster.front.run("token", "create", "alice", "--sandbox", mine.id, owner="admin")
    assert made.returncode == 0, made.stderr
    token = made.stdout.strip()
    with WebsocketClient(cluster.fronts[1], token) as limited:
        assert limited.call("exec", command="hostname")["stdout"] == f"{mine.id}\n"
        assert limited.fail("exec", sandbox=other.id, command=":").code == "denied"
        assert limited.fail("sandbox_list").code == "denied"
        assert cluster.fronts[1].get("/metrics", token=token).status == 403
        assert mine.id in cluster.fronts[1].run("token", "list", owner="admin").stdout
        assert cluster.front.run("token", "revoke", token, owner="admin").returncode == 0
        assert cluster.fronts[1].get("/v1/tools", token=token).status == 401
        assert limited.await_close().code == 1008


def test_a_token_that_leaves_the_file_ends_its_connections(cluster):
    token = cluster.add_token("carol")
    eventually(lambda: cluster.front.get("/v1/tools", token=token).status == 200)
    with cluster.front.websocket("carol") as client:
        cluster.remove_token("carol")
        assert client.await_close().code == 1008
    assert cluster.front.get("/v1/tools", token=token).status == 401


def test_a_session_of_the_console_sees_all_runners_until_it_signs_out(cluster, first):
    sandboxes = one_on_each(cluster, first)
    front, other = cluster.fronts
    url = ask(front, cluster.tokens["alice"], {"open": "console", "action": "link"})["url"]
    code = url.partition("#code=")[2]
    token = ask(other, code, {"open": "console", "action": "sign_in"})["token"]
    assert front.get("/v1/tools", token=code).status == 401
    session = HttpClient(front, token)
    assert len(session.call("sandbox_list")["sandboxes"]) == 2
    for each in sandboxes:
        assert Sandbox(session, each.id).run("hostname") == f"{each.id}\n"
    assert ask(other, token, {"open": "console", "action": "sign_out"})["ok"]
    assert front.get("/v1/tools", token=token).status == 401


def test_status_and_metrics_describe_the_cluster(cluster, first):
    one_on_each(cluster, first)
    assert ask(cluster.front, cluster.tokens["alice"], {"open": "status"})["sandboxes"] == 2
    doctor = cluster.front.run("doctor", "--url", cluster.front.url, "--json", owner="admin")
    status = json.loads(doctor.stdout)
    assert [each["status"] for each in status["checks"] if each["name"] == "runner"] == ["ok"] * 2
    assert (
        "paddock_runner_up" not in cluster.front.get("/metrics", token=cluster.tokens["bob"]).text
    )
    refusal = ask(cluster.front, cluster.tokens["admin"], {"open": "shutdown"})["error"]
    assert refusal["code"] == "unsupported"
