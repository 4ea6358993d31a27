"""Malformed, oversized, slow, idle, greedy and deaf clients. Others are served meanwhile."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from harness import Edge, eventually, require
from harness.raw_http import RawClient, allow_descriptors, ask, head, make_certificate, metric
from harness.raw_http import never_read, peak_megabytes, tool_head

pytestmark = pytest.mark.modes("rootless")

MIB = 1 << 20
CHUNKED = "Transfer-Encoding: chunked"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def fresh(new_instance):
    """An Edge whose peak of memory is this test's own."""
    return Edge(new_instance({"spares": 0}))


def assert_served(edge, token):
    assert ask(edge, tool_head(token, "Content-Length: 2") + b"{}").status == 200


def assert_refused(edge, data, status):
    """One answer and then the end, so nothing in `data` was taken for a second request."""
    with RawClient(edge, data) as client:
        response = client.response()
        assert response.status == status, data[:200]
        assert response.json()["error"]["message"]
        assert (response.headers["Connection"], client.rest()) == ("close", b"")


def test_a_malformed_request_is_refused_and_ends_the_connection(edge):
    token = edge.token("alice")
    requests = [
        b"\0" * 100,
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"GET /\r\n\r\n",
        b"GET / HTTP/2.0\r\nHost: localhost\r\n\r\n",
        head(method="BREW"),
        head("/a b"),
        head("/", "A : b"),
        head("/", "A: b\0c"),
        head("/", "A: b\rc"),
        head("/", "A: b\nC: d"),
        b"GET / HTTP/1.1\r\n A: b\r\nHost: localhost\r\n\r\n",
        tool_head(token, "Content-Length: +2") + b"{}",
        tool_head(token, "Content-Length: 2", " 0") + b"{}",
        tool_head(token, CHUNKED) + b"2\n{}\n0\n\n",
        tool_head(token, CHUNKED) + b"2;a\nb\r\n{}\r\n0\r\n\r\n",
        tool_head(token, "Content-Length: -1"),
        tool_head(token, "Content-Length: 2", "Content-Length: 3"),
        tool_head(token, "Content-Length: " + "9" * 30),
        tool_head(token, "Content-Length: 5", CHUNKED) + b"0\r\n\r\n",
        tool_head(token, "Transfer-Encoding: gzip, chunked") + b"0\r\n\r\n",
        tool_head(token, CHUNKED) + b"x\r\n",
        tool_head(token, CHUNKED) + b"2\r\n{}XX0\r\n\r\n",
        tool_head(token, CHUNKED) + b"f" * 20 + b"\r\n",
    ]
    for request in requests:
        assert_refused(edge, request + head(), 400)
    for request in [head("*", method="OPTIONS"), head("localhost:1", method="CONNECT")]:
        assert ask(edge, request).status == 400
    assert ask(edge, head("/", "Host: localhost")).status == 400
    for target in ["http://evil.test/", "http://localhost@evil.test/", "ftp://localhost/", "/#a"]:
        assert ask(edge, head(target)).status == 400, target
    # The body of a refused request is never read as the next one.
    assert_refused(edge, tool_head("pdk_wrong", f"Content-Length: {len(head())}") + head(), 401)


def test_noise_harms_nothing(edge):
    token, pid, chance = edge.token("alice"), edge.instance.pid("edge"), random.Random(1)
    good = tool_head(token, CHUNKED, "Origin: http://localhost") + b"2\r\n{}\r\n0\r\n\r\n"
    for _ in range(300):
        data = bytearray(good[: chance.randrange(1, 2 * len(good))])
        data[chance.randrange(len(data))] = chance.randrange(256)
        with RawClient(edge, data):
            pass
    assert_served(edge, token)
    assert edge.instance.pid("edge") == pid


def test_what_is_oversized_is_refused_before_its_end(fresh):
    token = fresh.token("alice")
    start = head()[:-2]
    assert ask(fresh, head("/", "Cookie: " + "a" * 30000)).status == 200
    assert_refused(fresh, b"GET /" + b"a" * 40000, 414)
    assert_refused(fresh, start + b"Cookie: " + b"a" * 40000, 431)
    assert_refused(fresh, start + b"a: b\r\n" * 5000, 431)
    assert_refused(fresh, tool_head(token, f"Content-Length: {1 << 40}"), 413)
    expecting = tool_head(token, f"Content-Length: {64 * MIB}", "Expect: 100-continue")
    assert_refused(fresh, expecting, 413)
    # A client that reads only once it has sent all still gets its answer.
    assert_refused(fresh, start + b"Cookie: " + b"a" * (20 * MIB), 431)
    assert_refused(fresh, tool_head(token, f"Content-Length: {40 * MIB}") + b" " * (40 * MIB), 413)
    assert peak_megabytes(fresh.instance.pid("edge")) < 25

    assert_refused(fresh, tool_head(token, CHUNKED) + b"fffffff\r\n" + b" " * (40 * MIB), 413)
    assert peak_megabytes(fresh.instance.pid("edge")) < 70


def test_large_bodies_share_a_cap_that_small_ones_escape(fresh, stack):
    token = fresh.token("alice")
    unfinished = tool_head(token, f"Content-Length: {31 * MIB}") + b" " * (30 * MIB)
    clients = [stack.enter_context(RawClient(fresh, unfinished)) for _ in range(12)]
    refused = eventually(lambda: [client for client in clients if client.is_over()], "a refusal")
    response = refused[0].response()
    assert (response.status, response.headers["Retry-After"]) == (503, "1")
    assert_served(fresh, token)
    assert peak_megabytes(fresh.instance.pid("edge")) < 300

    stack.close()
    whole = unfinished + b" " * (MIB - 2) + b"{}"
    eventually(lambda: ask(fresh, whole).status == 200, "the room to be given back")


def test_slow_clients_run_out_of_time(edge, new_instance, stack):
    token = edge.token("alice")
    instance = new_instance()
    files, context = make_certificate(instance.work / "tls", "localhost")
    instance.write(instance.home / "config.json", {"listen": "127.0.0.1:0", "tls": files})
    secure, unwrapped = Edge(instance, context), Edge(instance)
    resting = [stack.enter_context(RawClient(each, head())) for each in (edge, secure)]

    # Where it connects, what it starts with, what it keeps sending, and the status that it gets.
    kinds = [
        (edge, b"", b"", None),
        (edge, b"", b"\r\n", None),
        (edge, b"GET / HT", b"", 408),
        (edge, head()[:-2] + b"A: ", b"a", 408),
        (edge, head()[:-2] + b"A: ", b" " * 60000, 408),
        (edge, tool_head(token, "Content-Length: 100"), b"", 408),
        (edge, tool_head(token, "Content-Length: 1000000"), b" ", 408),
        (edge, tool_head(token, CHUNKED) + b"1;", b"a" * 60000, 408),
        (unwrapped, b"", b"", None),
        (unwrapped, b"\x16\x03\x01\x3f\x00", b"\1", None),
        (secure, b"GET / HT", b"", 408),
    ]
    clients = [stack.enter_context(RawClient(where, start)) for where, start, _, _ in kinds]

    def all_are_over():
        assert_served(edge, token)
        for client, (_, _, more, _) in zip(clients, kinds):
            if more and not client.is_over():
                client.offer(more)
        return all(client.is_over() for client in clients)

    eventually(all_are_over, "the slow clients to be dropped")
    for client, (_, start, _, status) in zip(clients, kinds):
        assert status is None or client.response().status == status, start
    # Between requests, a connection has longer.
    for client in resting:
        client.send(head("/healthz"))
        assert [client.response().status for _ in range(2)] == [200, 200]


def test_pipelined_requests_are_answered_in_order(edge):
    token = edge.token("alice")
    slow = tool_head(token, "Content-Length: 2") + b"{}"
    requests = b"".join(slow + head(f"/page-{number}.") for number in range(100))
    with RawClient(edge, requests) as client:
        for number in range(100):
            assert client.response().status == 200
            assert f"/page-{number}." in client.response().text


def test_greedy_and_deaf_clients_take_little_memory_and_block_nobody(fresh, stack):
    token = fresh.token("alice")
    for _ in range(100):
        never_read(stack.enter_context(RawClient(fresh)))
    is_done = threading.Event()

    def repeat(action):
        with suppress(OSError):
            while not is_done.is_set():
                action()

    with RawClient(fresh) as greedy, ThreadPoolExecutor(2) as pool:
        pool.submit(repeat, lambda: greedy.send(head("/a") * 5000))
        pool.submit(repeat, lambda: greedy.socket.recv(MIB))
        try:
            for _ in range(20):
                assert_served(fresh, token)
            assert not greedy.is_over()
        finally:
            is_done.set()
            greedy.socket.shutdown(2)
    assert peak_megabytes(fresh.instance.pid("edge")) < 30


def test_thousands_of_idle_connections_take_little_memory(fresh, stack):
    require(allow_descriptors(8000), "8,000 descriptors", expected=True)
    admin = fresh.token("watcher", "--admin")
    for _ in range(2000):
        assert stack.enter_context(RawClient(fresh, head())).response().status == 200
    assert metric(fresh, admin, "paddock_edge_connections") >= 2001
    assert peak_megabytes(fresh.instance.pid("edge")) < 100


def test_when_it_is_full_those_who_only_wait_make_room(new_instance, stack):
    seats = 256
    require(allow_descriptors(2000), "2,000 descriptors", expected=True)
    instance = new_instance({"spares": 0})
    instance.wrapper = ["prlimit", "--nofile=1280"]
    edge = Edge(instance)
    admin = edge.token("watcher", "--admin")

    def start_call(token=admin):
        start = tool_head(token, "Content-Length: 2", "Expect: 100-continue")
        client = stack.enter_context(RawClient(edge, start))
        return client, client.response().status

    working, _ = start_call()
    for prepare in (lambda client: None, lambda client: client.send(b"GET /"), never_read):
        crowd = []
        for _ in range(seats + 20):
            crowd.append(stack.enter_context(RawClient(edge)))
            prepare(crowd[-1])
        eventually(lambda: edge.get("/healthz").status == 200, "a newcomer to be served")
        assert metric(edge, admin, "paddock_edge_connections") <= seats
        assert not crowd[-1].is_over()
        if prepare is not never_read:
            assert crowd[0].is_over()
            working.send(b"{}")
            assert working.response().status == 200
            working, _ = start_call()
    assert metric(edge, admin, "paddock_edge_evictions_total") > 2 * seats

    # Those with a token are never dropped. Once there are too many, the next is told so.
    tokens = [admin, edge.token("other")]  # one owner may not have them all
    calls = [start_call(tokens[number % 2]) for number in range(seats - 40)]
    assert {status for _, status in calls} == {100, 503}
    assert edge.get("/healthz").headers["Retry-After"] == "1"
    calls[0][0].send(b"{}")
    assert calls[0][0].response().status == 200
