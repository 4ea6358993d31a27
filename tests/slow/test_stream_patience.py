"""What /v1/stream waits for, and how much it holds meanwhile."""

import json
from contextlib import ExitStack, closing
from subprocess import DEVNULL, PIPE

from harness import MODES, Edge, Instance
from harness.raw_http import peak_megabytes
from harness.remote import remote_env
from harness.websocket_client import BINARY, Websocket

HELLO = b'{"version": 1, "open": "mcp"}\n'
PING = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}'
# So that the end of some output waits in each of the buffers on its way.
OUTPUT_SIZES = range(600_000, 2_000_000, 150_000)


def test_unread_replies_count_against_an_owners_room_in_the_daemon():
    with closing(Instance(MODES["rootless"], {"spares": 0})) as instance, ExitStack() as stack:
        edge = Edge(instance)
        token = edge.token("alice")
        for _ in range(50):  # each could hold over 8 MiB
            stream = stack.enter_context(Websocket(edge, token, "/v1/stream", "paddock"))
            stream.send(HELLO, BINARY)
            assert json.loads(stream.receive())["ok"]
            stream.send((PING.replace(b"ping", b"tools/list") + b"\n") * 1000, BINARY)
        assert edge.request("POST", "/v1/tools/sandbox_list", {}, token=token).status == 200
        assert peak_megabytes(instance.pid("daemon")) < 360


def test_a_partial_line_runs_out_of_time_and_output_in_a_pager_does_not():
    with closing(Instance(MODES["rootless"], {"spares": 0})) as instance:
        edge = Edge(instance)
        token = edge.token("alice")
        command = ("run", "--url", edge.url, "head", "/dev/zero", "-c")
        options = {"env": remote_env(edge, token), "stdin": DEVNULL, "stdout": PIPE}
        paged = [instance.popen(*command, str(size), **options) for size in OUTPUT_SIZES]

        for _ in range(2):  # which outlasts every limit on silence
            with Websocket(edge, token, "/v1/stream", "paddock") as stream:
                stream.send(HELLO, BINARY)
                assert json.loads(stream.receive())["ok"]
                stream.send(PING, BINARY)
                assert "too long" in json.loads(stream.receive())["error"]["message"]
                assert stream.await_close().code == 1000

        outcomes = [(len(each.communicate()[0]), each.returncode) for each in paged]
        assert outcomes == [(size, 0) for size in OUTPUT_SIZES]
