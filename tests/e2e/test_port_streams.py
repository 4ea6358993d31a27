"""The binary stream to a port, on the local socket."""

import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import HANG_SECONDS

# Echoes until the end of input, and then says goodbye.
ECHO = """
import socket, sys, threading

def serve(peer):
    with peer:
        while data := peer.recv(65536):
            peer.sendall(data)
        peer.sendall(b"bye")

family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
server = socket.create_server((sys.argv[1], 7000), family=family, backlog=512)
print("ready")
while True:
    threading.Thread(target=serve, args=[server.accept()[0]]).start()
"""


def start_echo(sandbox, address="127.0.0.1"):
    started = sandbox.call("exec", argv=["python3", "-c", ECHO, address], background=True)
    sandbox.expect(started["process"], "ready")


def open_port(instance, **hello):
    """The answer, the socket, and a file that reads from it."""
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(HANG_SECONDS)
    client.connect(str(instance.socket))
    client.sendall(json.dumps({"version": 1, "open": "port", **hello}).encode() + b"\n")
    reader = client.makefile("rb")
    return json.loads(reader.readline()), client, reader


def exchange(instance, sandbox, data):
    answer, client, reader = open_port(instance, sandbox=sandbox.id, port=7000)
    assert answer == {"ok": True, "sandbox": sandbox.id}
    with client, reader, ThreadPoolExecutor(1) as pool:
        echoed = pool.submit(reader.read)
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return echoed.result()


pytestmark = pytest.mark.modes("system")


@pytest.mark.core
def test_bytes_cross_exactly_and_the_end_of_input_is_passed_on(instance, sandbox):
    start_echo(sandbox)
    data = random.Random(1).randbytes(8 << 20)
    assert exchange(instance, sandbox, data) == data + b"bye"


@pytest.mark.parametrize("address", ["0.0.0.0", "127.0.0.9", "198.18.0.2", "::1", "::"])
def test_the_server_may_listen_on_any_address(instance, sandbox, address):
    start_echo(sandbox, address)
    assert exchange(instance, sandbox, b"x") == b"xbye"


def test_connections_that_open_at_once_are_not_mixed_up(instance, sandbox):
    start_echo(sandbox)
    words = [str(number).encode() for number in range(200)]
    with ThreadPoolExecutor(100) as pool:
        echoed = list(pool.map(lambda word: exchange(instance, sandbox, word), words))
    assert echoed == [word + b"bye" for word in words]


def test_a_paused_sandbox_is_resumed(instance, sandbox):
    start_echo(sandbox)
    sandbox.control("pause")
    assert exchange(instance, sandbox, b"x") == b"xbye"


def test_a_silent_port_is_refused_with_those_that_listen(instance, sandbox):
    start_echo(sandbox)
    # The gateway has 4 and 53 in there, and neither is the sandbox's.
    for port in (7001, 4, 53):
        answer, client, reader = open_port(instance, sandbox=sandbox.id, port=port)
        with client, reader:
            assert (answer["error"]["code"], answer["ports"]) == ("not_found", [7000])
    for port in (0, 65536, "7000", None):
        answer, client, reader = open_port(instance, sandbox=sandbox.id, port=port)
        with client, reader:
            assert answer["error"]["code"] == "invalid_argument"
