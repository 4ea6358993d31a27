"""What a preview carries: HTTP's forms, streams and large bodies, and apps that misbehave."""

import hashlib
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPResponse, IncompleteRead

import pytest
from harness import Sandbox, eventually
from harness.host import proc_status, proc_text, suspended
from harness.preview import Preview, read_all, read_response, read_until, saying, start_app

pytestmark = pytest.mark.modes("system")

MIB = 1 << 20
OK = "HTTP/1.1 200 OK\r\n"
CHUNKED = OK + "Transfer-Encoding: chunked\r\n\r\n"
CONNECTIONS_MAX = 256


@pytest.fixture
def preview(edge, sandbox):
    start_app(sandbox)
    return Preview(edge, sandbox)


def exchange(preview, line, *fields, body=b""):
    """The head and the body of the answer, as they come, up to the end of the connection."""
    with preview.send(line, *fields, body=body) as connection:
        return read_all(connection).decode().partition("\r\n\r\n")[::2]


def test_every_kind_of_answer_leaves_the_connection_usable(preview):
    answers = [
        ("HEAD", saying(OK + "Content-Length: 5\r\n\r\n"), 200, b""),
        ("HEAD", saying(CHUNKED), 200, b""),
        ("GET", saying("HTTP/1.1 204 None\r\n\r\n"), 204, b""),
        ("GET", saying("HTTP/1.1 304 Same\r\nContent-Length: 5\r\n\r\n"), 304, b""),
        ("GET", saying(CHUNKED + "1;x=y\r\na\r\n2\r\nbc\r\n0\r\n\r\n"), 200, b"abc"),
        ("GET", saying("HTTP/1.0 200 OK\r\n\r\nto the end", close=True), 200, b"to the end"),
        ("GET", saying("HTTP/1.0 404\r\nContent-Length: 2\r\n\r\nno", close=True), 404, b"no"),
        ("GET", saying(OK + "Content-Length: 1\r\n\r\n1" + OK + "\r\nunasked"), 200, b"1"),
        ("GET", saying(OK + "Content-Length: 1\r\n\r\n2"), 200, b"2"),
    ]
    with preview.edge.socket() as connection:
        for method, path, status, body in answers:
            connection.sendall(preview.head(f"{method} {path}"))
            answer = read_response(connection, method)
            assert (answer.status, answer.body) == (status, body), path


def test_interim_answers_and_trailers_pass_but_not_to_http_1_0(preview):
    hint = "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
    path = saying(hint + CHUNKED + "1\r\na\r\n0\r\nSum: 1\r\nSet-Cookie: a=b\r\n\r\n")
    head, rest = exchange(preview, f"GET {path}", "Connection: close")
    assert head == hint.strip() and rest.endswith("\r\n\r\n1\r\na\r\n0\r\nSum: 1\r\n\r\n")
    head, body = exchange(preview, f"GET {path} HTTP/1.0", "Connection: keep-alive")
    assert head.startswith(OK) and "Connection: close" in head and body == "a"


def test_fields_about_one_connection_stay_on_it(preview):
    hop = ["Connection: close, Hop, Content-Length", "Hop: 1", "Keep-Alive: 5", "TE: gzip"]
    inner = b"GET /smuggled HTTP/1.1\r\nHost: localhost:3000\r\n\r\n"
    fields = [*hop, "Transfer_Encoding: chunked", f"Content-Length: {len(inner)}"]
    with preview.send("POST /", *fields, body=inner) as connection:
        seen = read_response(connection).json()
    assert seen["fields"] == [["Host", "localhost:3000"], ["Content-Length", str(len(inner))]]
    assert seen["sha256"] == hashlib.sha256(inner).hexdigest()

    chunked = "Transfer-Encoding: chunked"
    for fields in ([chunked, "Content-Length: 5"], ["Connection: close" + ", a" * 20]):
        assert " 400 " in exchange(preview, "POST /smuggled", *fields)[0]
    assert " 400 " in exchange(preview, "POST /", chunked, body=b"x\r\n" + inner)[0]
    assert preview.count("GET /smuggled") == preview.count("POST /smuggled") == 0

    answer = preview.get(saying(OK + "Connection: Hop\r\nHop: 1\r\nContent-Length: 0\r\n\r\n"))
    assert "Hop" not in answer.headers and "Connection" not in answer.headers


def test_a_broken_answer_is_a_502_and_a_cut_one_never_looks_whole(preview):
    broken = [
        "",
        "SSH-2.0-OpenSSH\r\n",
        "HTTP/1.1 101 Unasked\r\nConnection: upgrade\r\nUpgrade: a\r\n\r\n",
        OK + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        OK + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        OK + "A: b\rSet-Cookie: paddock_preview=c\r\n\r\n",
        "HTTP/1.1 100 Continue\r\n\r\n" * 100 + OK + "\r\n",
    ]
    for path in ["/endless_head", *(saying(text, close=True) for text in broken)]:
        answer = preview.get(path)
        assert answer.status == 502 and "port 3000" in answer.json()["error"]["message"], path
    for text in (OK + "Content-Length: 9\r\n\r\npart", CHUNKED + "4\r\npart\r\n"):
        with pytest.raises((IncompleteRead, ConnectionResetError)):
            preview.get(saying(text, close=True))
    with pytest.raises(ConnectionResetError):
        exchange(preview, f"GET {saying(text, close=True)} HTTP/1.0")


def test_connections_are_reused_and_only_safe_requests_are_repeated(preview):
    assert len({preview.get().json()["connection"] for _ in range(20)}) < 20
    preview.get(saying(OK + "Content-Length: 0\r\n\r\n", close=True))
    preview.get("/doom")
    assert preview.get("/read").status == 200
    preview.get("/doom")
    assert preview.request("POST", "/write").status in (200, 502)  # 200 if the pool timed out
    assert preview.count("POST /write") == 1


def test_events_arrive_as_they_are_sent(preview):
    with preview.send("GET /events") as connection:
        read_until(connection, b"data: first\n\n")
        preview.get("/release")
        read_until(connection, b"data: second\n\n\r\n0\r\n\r\n")


def test_an_upgrade_carries_bytes_both_ways_to_their_ends(preview):
    with preview.send("GET /socket", "Connection: Upgrade", "Upgrade: a/1", body=b"early") as raw:
        head = read_until(raw, b"\r\n\r\n")
        assert b"Upgrade: a/1\r\n" in head and b"Connection: Upgrade\r\n" in head
        raw.sendall(b"\0late")
        raw.shutdown(socket.SHUT_WR)
        assert read_all(raw) == b"hello\nearly\0latebye\n"
    # In HTTP/2, further requests would pass unread, with their token.
    assert preview.get("/socket", {"Connection": "Upgrade", "Upgrade": "h2c"}).status == 200


@pytest.mark.one_machine("it measures the launcher's edge")
def test_a_large_body_is_echoed_while_it_is_sent_in_bounded_memory(instance, preview):
    def peak_kb():
        return int(proc_status(edge_pid)["VmHWM"][0])

    def send(connection):
        for _ in range(count):
            connection.sendall(piece)

    edge_pid = instance.pid("edge")
    piece, count = bytes(range(256)) * (MIB // 256), 128
    before_kb = peak_kb()
    with preview.send("POST /echo", f"Content-Length: {count * MIB}") as connection:
        with ThreadPoolExecutor() as pool, HTTPResponse(connection) as answer:
            answer.begin()  # before any of the body is sent
            sending = pool.submit(send, connection)
            assert all(answer.read(MIB) == piece for _ in range(count)) and answer.read() == b""
            sending.result()
    assert peak_kb() - before_kb < 8 * 1024

    seen = preview.request("PUT", "/", iter([piece] * 8)).json()
    assert ["Transfer-Encoding", "chunked"] in seen["fields"]
    assert seen["sha256"] == hashlib.sha256(piece * 8).hexdigest()


def test_an_answer_that_comes_before_the_body_is_read_arrives(preview):
    answer = preview.request("POST", "/early", bytes(32 * MIB))
    assert (answer.status, answer.body) == (413, b"too large")
    head, body = exchange(preview, "POST /early", "Content-Length: 100")
    assert "Connection: close" in head and body == "too large"

    with preview.send("POST /echo", "Content-Length: 2", "Expect: 100-continue") as connection:
        assert read_until(connection, b"\r\n\r\n").startswith(b"HTTP/1.1 100 ")
        connection.sendall(b"go")
        assert read_response(connection).body == b"go"


@pytest.mark.namespaces("it suspends init from the host")
@pytest.mark.one_machine("it suspends the daemon")
def test_a_burst_of_connections_that_finds_the_daemon_busy_is_served(instance, preview, sleeper):
    preview.sandbox.spawn(f"exec {sleeper}")
    init, daemon = sleeper.find_init(), instance.pid("daemon")
    known = len(os.listdir(f"/proc/{daemon}/fd"))
    with ExitStack() as stack, ExitStack() as busy:
        with suspended(init):
            burst = [stack.enter_context(preview.send("GET /")) for _ in range(CONNECTIONS_MAX)]
            eventually(lambda: len(os.listdir(f"/proc/{daemon}/fd")) > known + 240, "the dials")
            for _ in range(3):  # turns of its loop, in which it passes those on to init
                preview.sandbox.client.call("catalog")
            busy.enter_context(suspended(daemon))
        eventually(lambda: proc_text(init, "net/tcp").count("\n") > 2 * 220, "the connections")
        busy.close()
        assert {read_response(connection).status for connection in burst} == {200}


def test_a_silent_app_holds_only_its_sandboxs_share_and_only_while_clients_wait(edge, preview):
    neighbour = Preview(edge, Sandbox.create(preview.sandbox.client))
    start_app(neighbour.sandbox)
    same_sandbox = Preview(edge, preview.sandbox)
    with ExitStack() as stack:
        for _ in range(CONNECTIONS_MAX - 1):
            stack.enter_context(preview.send("GET /silent"))
        eventually(lambda: preview.count("GET /silent") == CONNECTIONS_MAX - 1)
        stack.enter_context(preview.upgrade())
        answer = same_sandbox.get()
        assert answer.status == 503 and str(CONNECTIONS_MAX) in answer.text
        assert neighbour.get().status == 200
    eventually(lambda: preview.count("left") == CONNECTIONS_MAX - 1)
