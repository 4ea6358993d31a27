"""`paddock mcp`, `call` and `run` with --url. What takes a minute is in tests/slow."""

import json
import os
import signal
import socket
import subprocess
from contextlib import ExitStack, closing

import pytest
from harness import HANG_SECONDS, REVISIONS, Edge, Instance, RpcError, Sandbox, eventually
from harness.host import descendants, is_alive, proc_text
from harness.remote import Line, remote_env, remote_url, secure_edge

one_mode = pytest.mark.modes("system")


def as_argv(sleeper):
    """With its words apart, the client's own command line would count as the sleeper's."""
    return ["--", "sh", "-c", f"exec {sleeper}"]


class Remote:
    """An edge, and a user elsewhere who has a token for it."""

    def __init__(self, edge, owner="alice"):
        self.edge, self.instance = edge, edge.instance
        self.url = remote_url(edge)
        self.token = edge.token(owner)
        self.env = remote_env(edge, self.token)

    def run(self, command, *args, url=None, env=None, **options):
        flags = ["--url", self.url if url is None else url]
        return self.instance.run(command, *flags, *args, env={**self.env, **(env or {})}, **options)

    def connect(self, *flags, url=None, **options):
        return self.instance.connect("--url", url or self.url, *flags, env=self.env, **options)

    def failure(self, url=None, **env):
        """The message of a call that must fail."""
        done = self.run("call", "sandbox_list", url=url, env=env)
        assert (done.returncode, done.stdout) == (1, "") and self.token not in done.stderr
        return done.stderr

    def works(self, url=None, **env):
        done = self.run("call", "sandbox_list", url=url, env=env)
        assert done.returncode == 0, done.stderr
        return "sandboxes" in json.loads(done.stdout)


@pytest.fixture(scope="module")
def secure_edges():
    with ExitStack() as stack:
        yield {}, stack


@pytest.fixture
def secure(secure_edges, mode):
    made, stack = secure_edges
    if mode not in made:
        made[mode] = secure_edge(stack.enter_context(closing(Instance(mode, {"spares": 0}))))
    return Remote(made[mode])


@pytest.fixture
def remote(edge):
    remote = Remote(edge, f"user{os.urandom(4).hex()}")
    yield remote
    for entry in json.loads(remote.run("call", "sandbox_list").stdout)["sandboxes"]:
        remote.run("call", "sandbox_delete", json.dumps({"sandbox": entry["sandbox"]}))


@pytest.fixture(params=["remote", "secure"])
def either(request, mode):
    return request.getfixturevalue(request.param)


def start_counted(sandbox, sleeper):
    """A call in flight, and a function that lets it end and checks that it ran once."""
    command = f"echo run >> runs; echo before; {sleeper}; echo after"
    waiting = sandbox.begin("exec", command=command, wait_seconds=9999)
    sleeper.wait_running()

    def check():
        sandbox.run("pkill -x sleep")
        assert waiting.value()["stdout"] == "before\nafter\n"
        assert sandbox.run("cat runs; rm runs") == "run\n"

    return check


@pytest.mark.core
def test_the_bridge_serves_a_remote_paddock(either):
    client = either.connect("--tools", "core", revision=REVISIONS[0])
    assert "file_list" not in [tool["name"] for tool in client.request("tools/list")["tools"]]
    assert Sandbox.create(client).run("echo far") == "far\n"

    (helper,) = descendants(client.process.pid)
    assert "paddock-remote" in proc_text(helper, "cmdline")
    assert either.token not in proc_text(helper, "cmdline")
    assert client.close() == 0
    assert not is_alive(helper)


@one_mode
def test_paddock_links_no_tls_and_no_websockets(instance):
    libraries = subprocess.check_output(["ldd", instance.program], text=True)
    assert "libjansson" in libraries
    assert not any(name in libraries for name in ("libssl", "libcrypto", "libwebsockets"))


@one_mode
def test_run_has_exact_streams_and_the_exit_code(either):
    data = os.urandom(8 << 20)
    done = either.run("run", "sh", "-c", "cat; echo end >&2; exit 7", input=data, text=False)
    assert (done.returncode, done.stderr, done.stdout == data) == (7, b"end\n", True)

    done = either.run("run", "head", "-c", "5", input=data * 5, text=False)
    assert (done.returncode, done.stdout) == (0, data[:5])


@one_mode
@pytest.mark.parametrize("command", ["run", "call"])
def test_ctrl_c_reaches_the_command(remote, sleeper, command):
    args = as_argv(sleeper) if command == "run" else ["exec", f'{{"command": "{sleeper}"}}']
    options = {"env": remote.env, "stdin": subprocess.DEVNULL, "start_new_session": True}
    process = remote.instance.popen(command, "--url", remote.url, *args, **options)
    sleeper.wait_running()
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(HANG_SECONDS) in (128 + signal.SIGINT, -signal.SIGINT)
    sleeper.wait_gone()


@one_mode
def test_a_killed_run_leaves_nothing(remote, sleeper):
    options = {"env": remote.env, "stdin": subprocess.DEVNULL}
    process = remote.instance.popen("run", "--url", remote.url, *as_argv(sleeper), **options)
    sleeper.wait_running()
    (helper,) = descendants(process.pid)
    process.kill()
    process.wait()
    eventually(lambda: not is_alive(helper), "paddock-remote to end")
    sleeper.wait_gone()


@one_mode
def test_a_call_survives_the_death_of_the_edge_or_the_daemon(new_instance, sleeper):
    remote = Remote(Edge(new_instance({"spares": 0})))
    client = remote.connect(revision=REVISIONS[-2])
    sandbox = Sandbox.create(client)
    for role in ("edge", "daemon"):
        check = start_counted(sandbox, sleeper)
        remote.instance.kill(role)
        check()
    assert client.fail("exec", command="true").code == "invalid_argument"  # the same session
    assert len(descendants(client.process.pid)) == 1


@one_mode
def test_a_run_that_loses_its_line_fails_and_is_not_repeated(remote, sleeper):
    with Line(remote.edge.port) as line:
        options = {"env": remote.env, "stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        process = remote.instance.popen("run", "--url", line.url, *as_argv(sleeper), **options)
        sleeper.wait_running()
        line.cut()
        assert b"connection" in process.communicate(timeout=HANG_SECONDS)[1]
        assert process.returncode != 0 and len(line.heads) == 1
    sleeper.wait_gone()


@one_mode
def test_a_call_survives_a_cut_line_and_a_short_outage(remote, sleeper):
    with Line(remote.edge.port) as line:
        check = start_counted(Sandbox.create(remote.connect(url=line.url)), sleeper)
        refusals = [None, b"HTTP/1.1 502 Bad Gateway\r\n\r\n", b""]
        line.answer = lambda head: refusals.pop()
        line.cut()
        check()
        assert not refusals


@one_mode
def test_a_call_that_keeps_losing_its_line_fails_and_has_run_once(remote, sleeper):
    with Line(remote.edge.port) as line:
        sandbox = Sandbox.create(remote.connect(url=line.url))
        waiting = sandbox.begin("exec", command=f"echo run >> runs; {sleeper}", wait_seconds=9999)
        sleeper.wait_running()
        eventually(lambda: line.cut() or waiting.done(), "the bridge to give up")
        with pytest.raises(RpcError, match="may have taken effect"):
            waiting.value()
        assert sandbox.run("cat runs") == "run\n"


@one_mode
def test_the_bridge_outlives_a_server_that_is_down(remote):
    with Line(remote.edge.port, answer=lambda head: b"HTTP/1.1 503 No\r\n\r\n") as line:
        client = remote.connect(url=line.url)
        with pytest.raises(RpcError, match="status 503"):
            client.call("sandbox_list")
        line.answer = lambda head: None
        assert client.call("sandbox_list")["sandboxes"] == []


@one_mode
def test_a_refused_token_is_tried_once(edge):
    remote = Remote(edge, "revoked")
    with Line(edge.port) as line:
        client = remote.connect(url=line.url)
        client.call("sandbox_list")
        assert edge.instance.run("token", "revoke", "--owner", "revoked").returncode == 0
        with pytest.raises(RpcError, match="wrong, expired or revoked"):
            client.call("sandbox_list")
        assert len(line.heads) == 2

        done = remote.run("mcp", url=line.url)
        assert done.returncode == 1 and "paddock token create" in done.stderr
        assert len(line.heads) == 3


@one_mode
def test_urls_take_every_usual_form(remote):
    port = remote.edge.port
    for url in ("ws://127.0.0.1:%d", "HTTP://LocalHost:%d/", "http://localhost:%d/mcp/"):
        assert remote.works(url % port)
    assert remote.works(PADDOCK_TOKEN=f" {remote.token}\r\n")
    with Line(port, "/tools/paddock") as line:
        assert remote.works(line.url + "/mcp")
        assert line.heads[0].startswith(b"GET /tools/paddock/v1/stream ")

    done = remote.instance.run("run", "echo", "hi", env={**remote.env, "PADDOCK_URL": remote.url})
    assert done.stdout == "hi\n"


@one_mode
def test_slips_are_named(remote):
    host = f"localhost:{remote.edge.port}"
    for url, hint in [
        ("", "must start with"),
        (host, "must start with"),
        ("ws://", "host or port"),
        ("ws://localhost:99999", "host or port"),
        (f"ws://{host}/a b", "blank"),
        (f"ws://me:{remote.token}@{host}", "PADDOCK_TOKEN"),
        (f"ws://{host}/mcp?token={remote.token}", "PADDOCK_TOKEN"),
        (remote.url.replace("ws:", "wss:"), "use ws://"),
        (remote.url + "/else", "404"),
    ]:
        assert hint in remote.failure(url)
    assert "needs a token in PADDOCK_TOKEN" in remote.failure(PADDOCK_TOKEN="")
    assert "one token" in remote.failure(PADDOCK_TOKEN="a\r\nHost: b")
    assert "wrong, expired or revoked" in remote.failure(PADDOCK_TOKEN="wrong")

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "Connection refused" in remote.failure(f"ws://127.0.0.1:{closed.getsockname()[1]}")


@one_mode
def test_what_is_not_paddock_is_said_to_be_so_and_no_redirect_is_followed(remote):
    upgrade = b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    refusal = b'HTTP/1.1 403 No\r\n\r\n{"error": {"message": "a\\u001b[2Jb"}}'
    with Line(remote.edge.port) as real:
        for answer, hint in [
            (b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n<html>", "not Paddock"),
            (b"SSH-2.0-OpenSSH\r\n", "doesn't answer in HTTP"),
            (upgrade + b"Sec-WebSocket-Accept: wrong\r\n\r\n", "doesn't speak"),
            (f"HTTP/1.1 307 Go\r\nLocation: {real.url}\r\n\r\n".encode(), "redirects to"),
            (refusal, "a\\x1b[2Jb"),
        ]:
            with Line(answer=lambda head: answer) as line:
                assert hint in remote.failure(line.url)
                assert len(line.heads) == 1
        assert real.heads == []


@one_mode
def test_the_certificate_and_its_name_are_checked(secure):
    assert secure.works(secure.url.replace("wss:", "https:"))
    assert "SSL_CERT_FILE" in secure.failure(SSL_CERT_FILE=os.devnull)
    assert "nope.pem, which can't be read" in secure.failure(SSL_CERT_FILE="nope.pem")
    assert "not for 127.0.0.1" in secure.failure(secure.url.replace("localhost", "127.0.0.1"))
    assert "wss://" in secure.failure(secure.url.replace("wss:", "ws:"))


@one_mode
def test_only_tls_goes_through_the_proxy(remote, secure):
    with Line(secure.edge.port) as proxy:
        names = ("http_proxy", "https_proxy")
        env = dict.fromkeys(names, f"http://127.0.0.1:{proxy.port}")
        assert remote.works(**env) and secure.works(**env)
        assert proxy.heads == []  # loopback is always direct

        # The tunnel leads to the edge, whose certificate has another name.
        assert "not for paddock.test" in secure.failure("wss://paddock.test", **env)
        assert proxy.heads[0].startswith(b"CONNECT paddock.test:443 ")


@one_mode
def test_the_token_stays_on_loopback_without_tls(remote):
    def try_without_a_network(**env):
        argv = ["--net", remote.instance.program, "call", "--url", "ws://192.0.2.1", "sandbox_list"]
        return remote.instance.run(*argv, program="unshare", env={**remote.env, **env}).stderr

    assert "PADDOCK_ALLOW_CLEARTEXT=1" in try_without_a_network()
    assert "unreachable" in try_without_a_network(PADDOCK_ALLOW_CLEARTEXT="1")


@one_mode
def test_local_commands_refuse_while_a_remote_is_named(remote):
    def policies():
        return {path: path.read_bytes() for path in (remote.instance.home / "policies").iterdir()}

    pid, before = remote.instance.pid("daemon"), policies()
    for args in (
        ["secret", "set", "KEY", "--host", "api.test"],
        ["policy", "allow", "api.test"],
        ["doctor"],
    ):
        done = remote.instance.run(*args, input="value", env={"PADDOCK_URL": remote.url})
        assert done.returncode == 1 and "unset PADDOCK_URL" in done.stderr
    assert remote.instance.pid("daemon") == pid
    assert policies() == before
