"""/mcp and /v1/stream over websockets. The limits that take a minute are in tests/slow."""

import asyncio
import base64
import itertools
import json
import os
import random
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest
import websockets
from harness import LATEST, REVISIONS, Edge, Instance, Sandbox, Sleeper, eventually
from harness.host import proc_status
from harness.remote import remote_url, secure_edge
from harness.websocket_client import BINARY, CLOSE, CONTINUATION, LOST, PING, PONG, TEXT
from harness.websocket_client import Websocket, WebsocketClient, frame, handshake

MIB = 1 << 20
PING_CALL = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}'
UNMASKED = bytes([0x80 | TEXT, len(PING_CALL)]) + PING_CALL

one_mode = pytest.mark.modes("system")
each_path = pytest.mark.parametrize(
    "path, protocol", [("/mcp", "mcp"), ("/v1/stream", "paddock")], ids=["mcp", "stream"]
)


@pytest.fixture(scope="module")
def edges():
    with ExitStack() as stack:
        yield {}, stack


def find_edge(edges, mode, is_secure):
    """Tests share these, and each has an owner of its own."""
    made, stack = edges
    if (mode, is_secure) not in made:
        instance = stack.enter_context(closing(Instance(mode, {"spares": 0})))
        made[mode, is_secure] = secure_edge(instance) if is_secure else Edge(instance)
    return made[mode, is_secure]


@pytest.fixture
def edge(edges, mode):
    return find_edge(edges, mode, False)


@pytest.fixture(params=["plain", "tls"])
def any_edge(request, edges, mode):
    return find_edge(edges, mode, request.param == "tls")


def new_token(edge, *flags):
    return edge.token(f"owner{random.getrandbits(40)}", *flags)


def revoke(edge, owner):
    done = edge.instance.run("token", "revoke", "--owner", owner)
    assert done.returncode == 0, done.stderr


def edge_memory(edge):
    return int(proc_status(edge.instance.pid("edge"))["VmRSS"][0]) * 1024


def open_count(edge, admin):
    lines = edge.get("/metrics", token=admin).text.splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("paddock_edge_websock"))


def await_pong(peer):
    """Returns its payload. The edge's own pings may come first."""
    while (received := peer.receive_frame())[0] == PING:
        pass
    assert received[:2] == (PONG, True)
    return received[2]


class Stream:
    """A websocket to /v1/stream, as a stream of bytes."""

    def __init__(self, edge, token, **hello):
        self.websocket = Websocket(edge, token, "/v1/stream", "paddock")
        self.websocket.send(json.dumps({"version": 1, **hello}).encode() + b"\n", TEXT)
        self._input = bytearray()
        line = b""
        while not line.endswith(b"\n"):
            line += self.read(1)
        self.answer = json.loads(line)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.websocket.socket.close()

    def read(self, count):
        while len(self._input) < count:
            self._input += self.websocket.receive()
        taken = bytes(self._input[:count])
        del self._input[:count]
        return taken

    def write(self, data):
        """In messages whose bounds fall anywhere."""
        sizes, at = random.Random(1), 0
        while at < len(data):
            size = sizes.choice([0, 1, 3, 200, 70_000, 300_000])
            self.websocket.send(data[at : at + size], BINARY)
            at += size

    def finish(self):
        """A command's stdout, and its last frame."""
        output = bytearray()
        while True:
            kind, length = struct.unpack("!BI", self.read(5))
            if kind == 5:
                return output, json.loads(self.read(length))
            output += self.read(length)


def input_frames(data):
    pieces = [data[at : at + MIB] for at in range(0, len(data), MIB)] + [b""]
    return b"".join(struct.pack("!BI", 0, len(piece)) + piece for piece in pieces)


@pytest.mark.core
@pytest.mark.parametrize("revision", [REVISIONS[0], LATEST])
def test_the_main_job_runs_in_both_eras(any_edge, revision):
    with WebsocketClient(any_edge, new_token(any_edge), revision) as client:
        sandbox = Sandbox.create(client)
        sandbox.call("file_write", path="hello.py", content="print('héllo')")
        assert sandbox.run("python3 hello.py") == "héllo\n"
        sandbox.call("sandbox_delete")
        assert client.close() == 0


@one_mode
def test_another_library_is_served_and_gets_no_compression(any_edge):
    async def talk():
        url = remote_url(any_edge)
        protocols = ["mcp", new_token(any_edge)]
        async with websockets.connect(url, subprotocols=protocols, ssl=any_edge.tls) as peer:
            # From version 14 on, the library keeps them one level down.
            extensions = getattr(peer, "protocol", peer).extensions
            assert (peer.subprotocol, extensions) == ("mcp", [])
            await (await peer.ping())
            await peer.send(PING_CALL.decode())
            assert json.loads(await peer.recv())["id"] == 1
        assert peer.close_code == 1000

    asyncio.run(talk())


@one_mode
def test_the_token_comes_in_any_of_three_ways_and_is_never_echoed(edge):
    token = new_token(edge)
    basic = {"Authorization": "Basic " + base64.b64encode(f"me:{token}".encode()).decode()}
    for given, options, chosen in [
        (token, {"protocols": None}, None),
        (None, {"headers": basic}, "mcp"),
        (None, {"protocols": f"{token}, mcp"}, "mcp"),
        (token, {"headers": {"Cookie": "x" * 20_000}, "protocols": "other, mcp"}, "mcp"),
    ]:
        with WebsocketClient(edge, given, **options) as client:
            assert client.call("sandbox_list")["sandboxes"] == []
            assert client.websocket.headers.get("sec-websocket-protocol") == chosen
            assert token.encode() not in client.websocket.head


@one_mode
@each_path
def test_a_bad_handshake_is_refused_before_any_upgrade(edge, path, protocol):
    token = new_token(edge)
    good = handshake(protocol)
    for status, given, changes, hint in [
        (401, None, {}, "token"),
        (401, token[:-4] + "0000", {}, "token"),
        (403, token, {"Origin": "http://evil.test"}, "rigin"),
        (403, token, {"Host": "evil.test"}, "evil.test"),
        (431, token, {"Cookie": "x" * 40_000}, "32"),
        (426, token, {"Sec-WebSocket-Version": "8"}, "must be 13"),
        (400, token, {"Sec-WebSocket-Key": "short"}, "16 bytes"),
        (400, token, {"Sec-WebSocket-Protocol": "chat"}, f'"{protocol}"'),
        (400, None, {"Sec-WebSocket-Protocol": token}, f'"{protocol}"'),
    ]:
        response = edge.get(path, {**good, **changes}, given)
        assert response.status == status
        assert hint in response.json()["error"]["message"] and token not in response.text
        assert status != 426 or response.headers["Upgrade"] == "websocket"
    assert edge.get("/v1/stream", token=token).status == 426
    assert edge.request("POST", "/v1/stream", b"", good, token).status == 405


@one_mode
def test_a_call_that_rides_on_a_refused_handshake_never_runs(edge):
    token = new_token(edge)
    with WebsocketClient(edge, token) as client:
        call = client.prepare("tools/call", {"name": "sandbox_create", "arguments": {}})
        early = frame(TEXT, json.dumps(call.message).encode())
        for status, given, headers in [
            (401, None, {}),
            (401, token + "0", {}),
            (403, token, {"Origin": "http://evil.test"}),
        ]:
            with pytest.raises(AssertionError, match=f"HTTP/1.1 {status} "):
                Websocket(edge, given, headers=headers, early=early)
        with Websocket(edge, token, early=early) as allowed:
            made = json.loads(allowed.receive())["result"]["structuredContent"]["sandbox"]
        assert [entry["sandbox"] for entry in client.call("sandbox_list")["sandboxes"]] == [made]


@one_mode
def test_pipelined_calls_are_all_answered_and_none_waits_for_a_slow_one(edge, sleeper):
    with WebsocketClient(edge, new_token(edge)) as client:
        slow = client.begin("exec", command=str(sleeper), wait_seconds=9999)
        sleeper.wait_running()
        calls = [client.begin("sandbox_list") for _ in range(500)]
        assert all(len(call.value()["sandboxes"]) == 1 for call in calls)
        assert not slow.done()
        slow.cancel()
        sleeper.wait_gone()


@one_mode
def test_messages_may_be_early_split_binary_and_hold_newlines(edge):
    with Websocket(edge, new_token(edge), early=frame(TEXT, PING_CALL)) as peer:
        assert json.loads(peer.receive())["id"] == 1

        peer.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        text = json.dumps({"jsonrpc": "2.0", "id": "é", "method": "ping"}, ensure_ascii=False)
        for at, byte in enumerate(text.encode()):
            peer.send(bytes([byte]), CONTINUATION if at else TEXT, last=False)
            peer.send(b"\xff", PING)
            assert await_pong(peer) == b"\xff"
        peer.send(b"", CONTINUATION)
        assert json.loads(peer.receive())["id"] == "é"

        peer.send(PING_CALL.replace(b" ", b"\r\n"), BINARY)
        assert json.loads(peer.receive())["id"] == 1
        for broken in (b"", PING_CALL + b"\n" + PING_CALL, PING_CALL.replace(b"pi", b"pi\n")):
            peer.send(broken)
            assert json.loads(peer.receive())["error"]["code"] == -32700
        peer.send(PING_CALL)
        assert json.loads(peer.receive())["id"] == 1


@one_mode
def test_large_messages_pass_both_ways(any_edge):
    content = base64.b64encode(os.urandom(6 * MIB)).decode()
    with WebsocketClient(any_edge, new_token(any_edge)) as client:
        sandbox = Sandbox.create(client)
        sandbox.call("file_write", path="big", content=content)
        assert sandbox.call("file_read", path="big", max_bytes=MIB)["content"] == content[:MIB]
        assert sandbox.run("tail -c 100 big") == content[-100:]


@one_mode
@each_path
def test_bad_frames_close_with_their_code(any_edge, path, protocol):
    token = new_token(any_edge)
    for code, data in [
        (1009, frame(TEXT, length=32 * MIB + 1)),
        (1009, frame(BINARY, b"x", length=1 << 62)),
        (1009, frame(TEXT, b" " * 9, last=False) + frame(CONTINUATION, length=32 * MIB)),
        (1007, frame(TEXT, b'"\xff"')),
        (1007, frame(TEXT, b'"\xc3')),
        (1002, frame(3)),
        (1002, frame(CONTINUATION, b"x")),
        (1002, frame(PING, last=False)),
        (1002, frame(0x40 | TEXT, b"compressed")),
        (LOST, frame(PING, b"x" * 126)),
        (1002, UNMASKED),
        (1002, frame(PONG) + frame(PONG, b"\x00" * 125) + UNMASKED),
    ]:
        with Websocket(any_edge, token, path, protocol) as peer:
            peer.write(data)
            assert peer.await_close().code == code, data


@one_mode
def test_an_unmasked_frame_is_found_behind_frames_of_each_length(edge):
    with Websocket(edge, new_token(edge)) as peer:
        peer.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for size in (125, 126, 65535, 65536):
            data = frame(TEXT, PING_CALL.ljust(size))
            for at in range(16):
                peer.write(data[at:][:1])
            peer.write(data[16:])
            assert json.loads(peer.receive())["id"] == 1
        peer.write(UNMASKED)
        closed = peer.await_close()
    assert closed.code == 1002 and "must mask" in closed.reason


@one_mode
def test_a_client_that_sends_all_of_an_oversized_message_learns_why(edge):
    with Websocket(edge, new_token(edge)) as peer:
        peer.send(bytes(33 * MIB))
        closed = peer.await_close()
    assert closed.code == 1009 and "32 MiB" in closed.reason


@one_mode
def test_unfinished_messages_of_one_owner_leave_room_for_others(edge):
    token = new_token(edge)
    most = frame(BINARY, b" " * (30 * MIB), last=False)
    with ExitStack() as stack:
        peers = [stack.enter_context(Websocket(edge, token)) for _ in range(4)]
        for peer in peers[:3]:
            peer.write(most + frame(PING))
            await_pong(peer)
        peers[3].write(most)
        assert peers[3].await_close().code == 1013

        with Websocket(edge, new_token(edge)) as other:
            other.write(most + frame(CONTINUATION, PING_CALL))
            assert json.loads(other.receive())["id"] == 1
        peers[0].send(PING_CALL, CONTINUATION)
        assert json.loads(peers[0].receive())["id"] == 1


@one_mode
def test_clients_that_never_read_take_little_memory_and_delay_nobody(edge):
    token = new_token(edge)
    with WebsocketClient(edge, token, REVISIONS[-2]) as client, ExitStack() as stack:
        sandbox = Sandbox.create(client)
        before = edge_memory(edge)
        command = {"sandbox": sandbox.id, "command": "yes"}
        stack.enter_context(Stream(edge, token, open="process", exec=command))
        listing = frame(TEXT, json.dumps(client.prepare("tools/list").message).encode())
        for flood in (listing * 1000, frame(PING, b"x" * 125) * 100_000, frame(PONG) * MIB):
            with suppress(ConnectionError):
                stack.enter_context(Websocket(edge, token)).write(flood)

        for _ in range(20):
            assert sandbox.run("echo served") == "served\n"
        assert edge_memory(edge) - before < 8 * MIB
        sandbox.call("sandbox_delete")


@one_mode
def test_connections_are_counted_and_leave_nothing_behind(new_instance):
    edge = Edge(new_instance({"spares": 0}))
    admin = new_token(edge, "--admin")
    descriptors = f"/proc/{edge.instance.pid('edge')}/fd"
    assert open_count(edge, admin) == 0
    before = len(os.listdir(descriptors))

    endings = [b"", frame(CLOSE), frame(3), frame(TEXT, b"{", length=9), frame(TEXT, PING_CALL)]
    with ExitStack() as stack:
        peers = [
            (stack.enter_context(Websocket(edge, admin, *target)), ending)
            for target in (("/mcp", "mcp"), ("/v1/stream", "paddock"))
            for ending in endings
        ]
        assert open_count(edge, admin) == len(peers)
        for peer, ending in peers:
            peer.write(ending)
    eventually(lambda: open_count(edge, admin) == 0, "the websockets to end")
    eventually(lambda: len(os.listdir(descriptors)) <= before, "their descriptors to close")


@one_mode
def test_losing_the_connection_cancels_nothing_but_a_last_word_counts(edge, sleeper):
    token = new_token(edge)
    with WebsocketClient(edge, token) as client:
        key = {"paddock/request_key": "once"}
        client.begin("exec", _meta=key, command=f"echo run >> runs; {sleeper}; cat runs")
        sleeper.wait_running()

    with WebsocketClient(edge, token) as client:
        again = client.begin("exec", _meta=key, command=f"echo run >> runs; {sleeper}; cat runs")
        client.call("exec", command="pkill -x sleep")
        assert again.value()["stdout"] == "run\n"

        doomed = client.begin("exec", command=str(sleeper), wait_seconds=9999)
        sleeper.wait_running()
        cancel = {"method": "notifications/cancelled", "params": {"requestId": doomed.id}}
        text = json.dumps({"jsonrpc": "2.0", **cancel}).encode()
        client.websocket.write(frame(TEXT, text) + frame(CLOSE))
        sleeper.wait_gone()


@one_mode
def test_revoking_closes_idle_connections(any_edge):
    token = any_edge.token("leaver")
    with (
        WebsocketClient(any_edge, token) as client,
        Stream(any_edge, token, open="mcp") as stream,
        WebsocketClient(any_edge, new_token(any_edge)) as other,
    ):
        revoke(any_edge, "leaver")
        for closed in (client.await_close(), stream.websocket.await_close()):
            assert closed.code == 1008 and "revoked" in closed.reason
        assert other.call("sandbox_list")["sandboxes"] == []


@one_mode
def test_revoking_closes_busy_connections_and_ends_only_a_streams_command(edge, sleeper):
    token, streamed = edge.token("busy"), Sleeper()
    with (
        WebsocketClient(edge, token) as client,
        Stream(edge, token, open="process", exec={"command": str(streamed)}) as stream,
    ):
        waiting = client.begin("exec", command=str(sleeper), wait_seconds=9999)
        sleeper.wait_running()
        streamed.wait_running()
        revoke(edge, "busy")
        assert client.await_close().code == stream.websocket.await_close().code == 1008
        assert not waiting.done()
    streamed.wait_gone()
    assert edge.get("/mcp", handshake(), token).status == 401

    with WebsocketClient(edge, edge.token("busy")) as successor:
        assert successor.call("exec", command="pkill -x sleep")["exit_code"] == 0
    sleeper.wait_gone()


@one_mode
def test_a_token_that_expires_closes_its_connection(edge):
    lifetimes = (f"{2**power}s" for power in itertools.count())

    def connect():
        """On a busy host, a token may expire before it is used."""
        try:
            return Websocket(edge, new_token(edge, "--expires", next(lifetimes)))
        except AssertionError as refusal:
            assert "HTTP/1.1 401 " in str(refusal)

    with eventually(connect, "a token to last until its handshake") as peer:
        assert peer.await_close().code == 1008


@one_mode
def test_a_call_rides_out_the_daemons_death_and_runs_once(new_instance, sleeper):
    edge = Edge(new_instance({"spares": 0}))
    with WebsocketClient(edge, new_token(edge), REVISIONS[-2]) as client:
        sandbox = Sandbox.create(client)
        waiting = sandbox.begin("exec", command=f"echo run >> runs; {sleeper}", wait_seconds=9999)
        sleeper.wait_running()

        edge.instance.kill("daemon")

        sandbox.run("pkill -x sleep")
        assert waiting.value()["status"] != "running"
        assert sandbox.run("cat runs") == "run\n"
        assert client.fail("exec", command="true").code == "invalid_argument"  # the same session


@pytest.mark.core
def test_a_process_stream_has_exact_bytes(any_edge):
    data = os.urandom(5 * MIB)
    command = {"command": "cat; exit 3"}
    with (
        Stream(any_edge, new_token(any_edge), open="process", exec=command, create={}) as stream,
        ThreadPoolExecutor(1) as pool,
    ):
        assert stream.answer["ok"]
        pool.submit(stream.write, input_frames(data))
        output, end = stream.finish()
        assert output == data and end["exit_code"] == 3
        assert stream.websocket.await_close().code == 1000


@one_mode
def test_a_command_dies_with_its_stream(edge, sleeper):
    with Stream(edge, new_token(edge), open="process", exec={"command": str(sleeper)}):
        sleeper.wait_running()
    sleeper.wait_gone()


@one_mode
def test_a_port_stream_has_exact_bytes(any_edge):
    server = (
        "import socket; s = socket.create_server(('127.0.0.1', 7000)); print('ready', flush=True)\n"
        f"c = s.accept()[0]; c.sendall(c.recv({2 * MIB}, socket.MSG_WAITALL)[::-1])"
    )
    data, token = os.urandom(2 * MIB), new_token(any_edge)
    with WebsocketClient(any_edge, token) as client:
        sandbox = Sandbox.create(client)
        started = sandbox.call("exec", argv=["python3", "-c", server], background=True)
        sandbox.expect(started["process"], "ready")

    with Stream(any_edge, new_token(any_edge), open="port", sandbox=sandbox.id, port=7000) as other:
        assert other.answer["error"]["code"] == "not_found"
    with Stream(any_edge, token, open="port", sandbox=sandbox.id, port=7000) as stream:
        stream.write(data)
        assert stream.read(len(data)) == data[::-1]
        assert stream.websocket.await_close().code == 1000


@one_mode
@pytest.mark.parametrize("what", ["shutdown", "reload", "tokens"])
def test_a_stream_has_only_its_tokens_authority(edge, what):
    with Stream(edge, new_token(edge), open=what, action="list") as stream:
        assert stream.answer["error"]["code"] == "denied"
        assert stream.websocket.await_close().code == 1000
