"""The link between a front and a runner, and what else a runner's edge does."""

import fcntl
import json
import os
import select
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from harness import BUILD, HANG_SECONDS, Edge, eventually
from harness.host import memory_holds
from harness.link import Link, make_identity, upgraded
from harness.remote import Line

KEY = "0123456789abcdef" * 2
once = pytest.mark.modes("rootless")

# Puts the descriptors where the edge wants them (mcp-server/edge/protocol.h).
START_EDGE = 'ulimit -n "$1" && exec "$0" 3<&"$2" 4<&"$3" 6<&"$4" 7<&"$5" 5<&- 8<&-'


class BareEdge:
    """A runner's real edge, with the test behind its door."""

    def __init__(self, stack, files):
        self.stack = stack
        self.door, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        stack.enter_context(self.door).settimeout(HANG_SECONDS)
        with far, socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
            self.port = listener.getsockname()[1]
            site, key = os.memfd_create("site"), os.memfd_create("key")
            os.write(site, b'{"cluster": true}')
            os.write(key, KEY.encode() + b"\n")
            given = [far.fileno(), site, key, listener.fileno()]
            fds = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 20) for fd in given]
            argv = ["bash", "-c", START_EDGE, BUILD / "paddock-edge", *map(str, [files, *fds])]
            self.process = subprocess.Popen(argv, pass_fds=fds, stderr=subprocess.PIPE, text=True)
            for fd in (site, key, *fds):
                os.close(fd)
        stack.enter_context(self.process)
        stack.callback(self.process.kill)

    def dial(self, key=KEY):
        return self.stack.enter_context(Link(self.port, key))

    def admit(self):
        """The next packet, and the daemon's end of its connection."""
        packet, fds, _, _ = socket.recv_fds(self.door, 65536, 1)
        daemon = self.stack.enter_context(socket.socket(fileno=fds[0]))
        daemon.settimeout(HANG_SECONDS)
        return json.loads(packet), daemon

    def join(self):
        link = self.dial()
        link.send(b"{}\n")
        return link, self.admit()[1]

    def assert_nobody_got_in(self):
        link = self.dial()
        link.send(b'{"first": true}\n')
        assert self.admit()[0] == {"front": {"first": True}}


@pytest.fixture
def bare(request):
    with ExitStack() as stack:
        yield BareEdge(stack, getattr(request, "param", 1024))


def read_all(connection):
    received = bytearray()
    with suppress(ConnectionResetError):
        while piece := connection.recv(1 << 20):
            received += piece
    return bytes(received)


def await_hangup(connection):
    poller = select.poll()
    poller.register(connection, 0)
    assert poller.poll(HANG_SECONDS * 1000), "it is still open"


def test_the_first_line_goes_through_the_door_and_all_behind_it_as_bytes(bare):
    said, behind = {"token": "é" + "x" * 15000}, os.urandom(100_000)
    link = bare.dial()
    link.send(json.dumps(said).encode() + b"\n" + behind)
    link.finish()
    packet, daemon = bare.admit()
    assert packet == {"front": said}
    assert read_all(daemon) == behind

    daemon.sendall(b"\0not even a greeting")
    daemon.close()
    assert link.receive_all() == b"\0not even a greeting"


def test_input_goes_on_after_the_daemons_output_has_ended(bare):
    link, daemon = bare.join()
    daemon.shutdown(socket.SHUT_WR)
    assert link.receive_all() == b""
    link.send(b"more")
    link.finish()
    assert read_all(daemon) == b"more"


def test_all_bytes_of_a_daemon_that_hangs_up_arrive_while_the_front_still_sends(bare):
    link, daemon = bare.join()
    output = os.urandom(8 << 20)

    def say_and_leave():
        with daemon:
            daemon.sendall(output)

    threading.Thread(target=say_and_leave).start()
    received = bytearray()
    while piece := link.receive():
        received += piece
        with suppress(ConnectionError):
            link.send(b"x")
    assert received == output


def test_a_link_ends_with_its_daemon_though_the_front_keeps_it_open(bare):
    link, daemon = bare.join()
    daemon.close()
    assert link.receive_all() == b""

    def is_refused():
        with suppress(ConnectionError):
            return link.send(b"x")
        return True

    eventually(is_refused, "the edge to close the link")


@pytest.mark.parametrize("ending", ["close", "reset", "finish reset"])
def test_the_daemon_sees_a_front_go(bare, ending):
    link, daemon = bare.join()
    for step in ending.split():
        getattr(link, step)()
    await_hangup(daemon)


def test_another_key_is_refused_and_logged(bare):
    with pytest.raises(ConnectionError):
        bare.dial(KEY + "\n")  # only the file's own newline is dropped
    assert "refused a link from 127.0.0.1: It has another key" in bare.process.stderr.readline()
    bare.assert_nobody_got_in()


def test_neither_junk_nor_tls_without_the_key_gets_in(bare):
    for junk in (b'{"token": "x"}\n', os.urandom(5000), b"\x16\x03\x01\xff\xff" + bytes(70000)):
        with upgraded(bare.port) as raw, suppress(ConnectionError):
            raw.sendall(junk)
            raw.shutdown(socket.SHUT_WR)
            assert read_all(raw)[:1] in (b"", b"\x15")  # at most an alert
    for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.maximum_version = version
        with upgraded(bare.port) as raw, pytest.raises(ssl.SSLError):
            context.wrap_socket(raw)
    bare.assert_nobody_got_in()


def test_a_bad_first_line_is_refused_without_being_quoted(bare):
    too_long = json.dumps({"token": "pdk_" + "x" * 16380}).encode()
    for line in (
        b"pdk_secret\n",
        b'["pdk_"]\n',
        b'{},"token":"pdk_"\n',
        too_long + b"\n",
        too_long,
    ):
        link = bare.dial()
        link.send(line)
        error = link.refusal()
        assert error["code"] == "invalid_argument" and "first line" in error["message"]
        assert "pdk_" not in error["message"]
    bare.assert_nobody_got_in()


def test_silence_ends_before_and_after_the_handshake_but_not_after_the_first_line(bare):
    working, daemon = bare.join()
    with upgraded(bare.port) as stranger:
        assert "within 10 seconds" in bare.dial().refusal()["message"]
        assert read_all(stranger) == b""
    working.send(b"still here")
    assert daemon.recv(100) == b"still here"


@pytest.mark.parametrize("bare", [512], indirect=True)  # 128 seats, of which 64 can be held
def test_strangers_make_room_for_links_and_links_leave_room_for_probes(bare):
    for _ in range(200):
        bare.stack.enter_context(upgraded(bare.port))
    links = [bare.join() for _ in range(48)]
    extra = bare.dial()
    extra.send(b"{}\n")
    assert extra.refusal()["code"] == "unavailable"

    with socket.create_connection(("127.0.0.1", bare.port), HANG_SECONDS) as probe:
        probe.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        bare.admit()[1].sendall(b'{"ok": true}\n')
        assert read_all(probe).startswith(b"HTTP/1.1 200 ")
    for link, daemon in links:
        daemon.sendall(b"x")
        assert link.receive() == b"x"


@once
def test_a_runner_serves_only_probes_and_links_under_any_host(new_cluster):
    ignored = {"tls": {"certificate": "missing.pem", "key": "missing.key"}}
    cluster = new_cluster(1, 0, config={**ignored, "public_url": "https://paddock.example.invalid"})
    edge, token = Edge(cluster.runners[0]), cluster.tokens["admin"]
    pod = {"Host": "runner-0.runners.svc:7433"}
    assert edge.get("/healthz", pod).status == 200
    assert edge.get("/metrics", pod).status == 401
    assert "paddock_edge_connections" in edge.get("/metrics", pod, token).text
    assert edge.get("/v1/link", pod, token).status == 426

    for path in ("/", "/mcp", "/v1/tools/sandbox_list", "/v1/stream", "/console/", "/files/x/y"):
        for headers in ({}, {"X-Paddock-Token": "pdl_x"}):
            response = edge.request("POST", path, {}, headers, token)
            assert response.status == 404
            assert "Use the front, at https://paddock.example.invalid." in response.text


@pytest.mark.modes("system")
def test_a_runners_daemon_never_has_the_key(new_cluster):
    cluster = new_cluster(1, 0)
    runner = cluster.runners[0]
    for role in ("daemon", "gateway"):
        pid = runner.pid(role)
        assert not memory_holds(pid, cluster.key)
        names = [os.readlink(entry) for entry in os.scandir(f"/proc/{pid}/fd")]
        assert not [name for name in names if "cluster-key" in name]


@once
def test_a_runner_is_named_after_its_host_also_after_a_reload(new_instance):
    instance = new_instance({"archive": "shared", "cluster": {"key_file": "key"}})
    instance.write(instance.home / "key", KEY)
    port = Edge(instance).port
    for _ in range(2):
        with Link(port, KEY) as link:
            link.send(b'{}\n{"id": 1, "ask": "state"}\n')
            said = b""
            while b'"name"' not in said or not said.endswith(b"\n"):
                said += link.receive() or pytest.fail(f"it ended after {said}")
        assert json.loads(said.splitlines()[-1])["name"] == socket.gethostname()[:63]
        assert instance.run("policy", "reload").returncode == 0


@once
def test_a_runner_does_not_start_without_an_archive_or_a_good_key(new_instance):
    instance = new_instance()

    def refusal(**config):
        config = {"listen": "127.0.0.1:0", "cluster": {"key_file": "key"}, **config}
        instance.write(instance.home / "config.json", config)
        done = instance.run("serve")
        assert done.returncode == 1
        return done.stderr

    assert 'needs an "archive" that all runners share' in refusal()
    assert '"cluster.key_file" in config.json' in refusal(archive="shared")
    instance.write(instance.home / "key", KEY[1:] + "\n")
    assert "has 31 bytes, and needs at least 32" in refusal(archive="shared")


@once
def test_a_front_says_why_it_can_not_use_a_runner(new_cluster, new_instance):
    cluster = new_cluster(1, 0)
    runner = cluster.runners[0]
    other_key = str(runner.write("other.key", KEY))
    single = new_instance().status()["listen"]
    with Line(answer=lambda _: b"SSH-2.0-other\r\n") as junk:
        for settings, reason in [
            ({"key_file": other_key}, "It has another key"),
            ({"runners": [single]}, "It is no runner: it answered with HTTP status 404"),
            ({"runners": [f"127.0.0.1:{junk.port}"]}, "It is no runner: its answer is not HTTP"),
        ]:
            front = cluster.add_front(cluster=settings)
            assert front.api("sandbox_list").status == 503
            assert reason in front.log()
    assert "It has another key" in runner.log()


@once
def test_a_front_tells_nothing_to_a_server_that_has_only_a_certificate(new_cluster):
    cluster = new_cluster(0, 0)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (cluster.scratch / "identity.pem").write_text(make_identity())
    context.load_cert_chain(cluster.scratch / "identity.pem")
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(HANG_SECONDS)
        front = cluster.add_front(cluster={"runners": [f"127.0.0.1:{listener.getsockname()[1]}"]})
        asking = pool.submit(front.api, "sandbox_list")
        with listener, listener.accept()[0] as raw:
            raw.settimeout(HANG_SECONDS)
            raw.recv(4096)
            raw.sendall(b"HTTP/1.1 101 Switching Protocols\r\n\r\n")
            with context.wrap_socket(raw, server_side=True) as impostor:
                assert read_all(impostor) == b""
        assert asking.result().status == 503
