"""The edge's longer time limits, which take over a minute to run out."""

from contextlib import ExitStack, closing

from harness import MODES, Edge, Instance, eventually
from harness.raw_http import RawClient, head, metric, never_read, tool_head


def test_idle_deaf_and_stalled_clients_are_dropped_in_the_end():
    with closing(Instance(MODES["rootless"], {"spares": 0})) as instance, ExitStack() as stack:
        edge = Edge(instance)
        admin = edge.token("watcher", "--admin")
        idle = stack.enter_context(RawClient(edge, head()))
        assert idle.response().status == 200
        deaf = stack.enter_context(RawClient(edge))
        never_read(deaf)
        # By its rate so far, this body could take ten minutes.
        start = tool_head(admin, "Content-Length: 20000000") + b" " * 10000000
        stalled = stack.enter_context(RawClient(edge, start))

        eventually(lambda: metric(edge, admin, "paddock_edge_connections") == 1, "all to end")
        assert idle.rest() == b"" and deaf.is_over()
        assert stalled.response().status == 408
