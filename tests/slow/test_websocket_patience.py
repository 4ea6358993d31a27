"""The time limits of websockets and of the bridge, in one test so that they run out together."""

import json
from contextlib import ExitStack, closing, suppress

import pytest
from harness import MODES, Edge, Instance, RpcError, Sandbox, Sleeper, eventually
from harness.remote import Line, remote_env
from harness.websocket_client import CONTINUATION, LOST, PONG, TEXT
from harness.websocket_client import Websocket, WebsocketClient, frame

BRIDGES_AND_IDLE = 3  # the connections that are to last: two bridges and an idle client


def test_dead_slow_and_deaf_peers_are_dropped_and_idle_ones_kept():
    with closing(Instance(MODES["rootless"], {"spares": 0})) as instance, ExitStack() as stack:
        edge = Edge(instance)
        token = edge.token("watcher", "--admin")

        def open_count():
            lines = edge.get("/metrics", token=token).text.splitlines()
            return next(int(x.split()[1]) for x in lines if x.startswith("paddock_edge_websockets"))

        def bridge(line):
            return instance.connect("--url", line.url, env=remote_env(edge, token))

        idle = stack.enter_context(WebsocketClient(edge, token))
        quiet_line, frozen_line, dead_line = (stack.enter_context(Line(edge.port)) for _ in "123")
        quiet = bridge(quiet_line)
        sandbox, sleeper = Sandbox.create(bridge(frozen_line)), Sleeper()
        stranded = bridge(dead_line)
        stranded.call("sandbox_list")

        # One line loses all without a word, and the server behind another never comes back.
        command = f"echo run >> runs; {sleeper}; cat runs"
        waiting = sandbox.begin("exec", command=command, wait_seconds=9999)
        sleeper.wait_running()
        frozen_line.freeze()
        idle.call("exec", sandbox=sandbox.id, command="pkill -x sleep")
        dead_line.answer = lambda head: b"HTTP/1.1 502 Bad Gateway\r\n\r\n"
        dead_line.freeze()
        hopeless = stranded.begin("sandbox_list")

        # These answer no ping. The slow and the deaf one keep sending, so silence can't end them.
        targets = [("/mcp", "mcp"), ("/v1/stream", "paddock")]
        silent = [stack.enter_context(Websocket(edge, token, *target)) for target in targets]
        silent[1].send(b'{"version": 1, "open": "mcp"}\n')
        slow = stack.enter_context(WebsocketClient(edge, token))
        slow.websocket.send(b"{", last=False)
        deaf = stack.enter_context(Websocket(edge, token))
        deaf.write(frame(TEXT, json.dumps(idle.prepare("tools/list").message).encode()) * 1000)

        def are_dropped():
            with suppress(OSError):
                deaf.send(b"", PONG)
            with suppress(OSError):
                if not slow.closed:
                    slow.websocket.send(b" ", CONTINUATION, last=False)
            return waiting.done() and hopeless.done() and open_count() == BRIDGES_AND_IDLE

        eventually(are_dropped, "the limits to run out")

        assert [peer.await_close().code for peer in (*silent, deaf)] == [LOST] * 3
        assert slow.await_close().code == 1008 and "too long" in slow.closed.reason
        assert waiting.value()["stdout"] == "run\n" and len(frozen_line.heads) == 2
        with pytest.raises(RpcError, match="may have taken effect.*status 502"):
            hopeless.value()
        assert idle.call("sandbox_list") == quiet.call("sandbox_list")
        assert len(quiet_line.heads) == 1
